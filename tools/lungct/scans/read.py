"""One entry point for every format."""

from __future__ import annotations

from importlib.metadata import version
from pathlib import Path

from custom_nets.errors import InputError
from custom_nets.scan import Scan
from lungct.files import PathLike
from lungct.scans.checks import check_ct
from lungct.scans.itk_files import read_itk
from lungct.scans.nifti import read_nifti

NIFTI_SUFFIXES = (".nii.gz", ".nii")
ITK_SUFFIXES = (".mhd", ".mha", ".nrrd", ".nhdr")
VOLUME_SUFFIXES = NIFTI_SUFFIXES + ITK_SUFFIXES


def scan_name(path: PathLike) -> str:
    """The folder's name, or the file's without its format suffix."""
    path = Path(path)
    name = path.name if path.name not in ("", "..") else path.resolve().name
    suffix = next((s for s in (*VOLUME_SUFFIXES, ".dcm") if name.lower().endswith(s)), "")
    stem = name[: len(name) - len(suffix)]
    return name if path.is_dir() or not stem.strip(".") else stem


def read_volume(path: PathLike, series: str = "") -> Scan:
    """Read a scan or a mask. `series` picks one from a DICOM folder, by UID or by number."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path} is empty")
    name = path.name.lower() if path.is_file() else ""
    if name.endswith(NIFTI_SUFFIXES):
        return read_nifti(path)
    if name.endswith(ITK_SUFFIXES):
        return read_itk(path)
    if version("pydicom").startswith("2."):  # As in MONAI Label's environment, which cannot have a newer one.
        raise InputError(f"{path} is not a NIfTI, MHD, MHA or NRRD file, and reading DICOM needs pydicom 3")
    from lungct.scans.dicom import read_dicom

    return read_dicom(path, series)


def read_scan(path: PathLike, series: str = "") -> Scan:
    """Read a CT, and check that it is one."""
    scan = read_volume(path, series)
    check_ct(scan, path)
    return scan
