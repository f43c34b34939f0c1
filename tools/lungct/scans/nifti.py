"""NIfTI files, through nibabel, which accepts the slightly skewed axes that ITK refuses."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from custom_nets.errors import InputError, one_line
from custom_nets.geometry import RAS_LPS
from custom_nets.scan import Scan, ScanInfo
from lungct.scans.checks import check_shape
from lungct.scans.inflate import STREAM_ERRORS, gzip_reader, read_voxels

#: By the low three bits of `xyzt_units`: metres and microns. Anything else is mm.
MM_PER_UNIT = {1: 1000.0, 3: 0.001}
SCANNER_CODE = 1


def read_nifti(path: Path) -> Scan:
    try:
        image: Any = nib.load(path)
        if not isinstance(image, nib.Nifti1Image):
            raise InputError(f"{path} is not a NIfTI volume")
        check_shape(image.shape, path)
        if image.get_data_dtype().kind not in "iuf":
            raise InputError(f"{path} holds colours or complex numbers, not CT values")
        affine, notes = _affine_lps(image.header, path)
        stored: Any = image.dataobj
        with gzip_reader.open(path, "rb") if path.suffix.lower() == ".gz" else path.open("rb") as file:
            file.read(stored.offset)
            voxels = read_voxels(file, image.shape[:3], image.get_data_dtype())
    except InputError:
        raise
    except (*STREAM_ERRORS, ImageFileError, HeaderDataError, ValueError) as error:
        raise InputError(f"cannot read {path}, which is damaged or truncated: {one_line(error)}") from error
    placed = bool(image.header["qform_code"] or image.header["sform_code"])
    return Scan(voxels, affine, ScanInfo(float(stored.slope), float(stored.inter), notes=notes, placed=placed))


def _affine_lps(header: Any, path: Path) -> tuple[np.ndarray, tuple[str, ...]]:
    to_mm = np.diag([*[MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)] * 3, 1])
    forms = {"qform": _qform(header), "sform": header.get_sform(coded=True)[0]}
    forms = {name: to_mm @ RAS_LPS @ form for name, form in forms.items() if form is not None}
    if not forms:
        note = "The file has no orientation. It was read as ITK and 3D Slicer read it: left and right may be swapped."
        return to_mm @ np.diag([*header.get_zooms()[:3], 1]), (note,)
    if len(forms) == 1 or _agree(forms["qform"], forms["sform"]):
        return forms["sform" if "sform" in forms else "qform"], ()
    reasons = _preferences(header)
    if len(reasons) != 1:
        qform, sform = ((form[:3].round(3) + 0).tolist() for form in forms.values())
        raise InputError(
            f"{path} has a qform and an sform that differ, so programs place it differently. As LPS affines, the qform "
            f"is {qform} and the sform {sform}. Set the code of the wrong one to 0"
        )
    ((name, reason),) = reasons.items()
    return forms[name], (f"The file's qform and sform differ. The {name} was used, because {reason}.",)


def _qform(header: Any) -> np.ndarray | None:
    """One whose quaternion is no rotation does not count against an sform."""
    try:
        return header.get_qform(coded=True)[0]
    except (ValueError, HeaderDataError):
        if not header["sform_code"]:
            raise
        return None


def _agree(qform: np.ndarray, sform: np.ndarray) -> bool:
    """As far as a quaternion can: it holds no shear, and loses precision near half a turn."""
    spacing = np.linalg.norm(sform[:3, :3], axis=0)
    if not spacing.min() > 0:
        return False
    cosines = sform[:3, :3] / spacing
    shear = np.abs(cosines.T @ cosines - np.eye(3)).max()
    axes_agree = np.abs(qform[:3, :3] / spacing - cosines).max() <= 2e-3 + min(2 * shear, 0.6)
    return bool(axes_agree and np.abs(qform[:3, 3] - sform[:3, 3]).max() <= 0.1 * spacing.min())


def _preferences(header: Any) -> dict[str, str]:
    """The forms that the rest of the header speaks for, and why."""
    reasons, pixdim = {}, np.array(header.get_zooms()[:3])
    if not np.allclose(np.linalg.norm(header.get_sform()[:3, :3], axis=0), pixdim, rtol=2e-3):
        if (pixdim == 1).all() and not header.get_qform()[:3, 3].any():
            return {"sform": "the qform and pixdim were never filled in"}
        reasons["qform"] = "the sform does not have the voxel size in pixdim"
    from_scanner = [name for name in ("qform", "sform") if header[f"{name}_code"] == SCANNER_CODE]
    if len(from_scanner) == 1:
        reasons[from_scanner[0]] = "its code says that it is the scanner's"
    return reasons
