"""NIfTI files, through nibabel, which accepts the slightly skewed axes that ITK refuses."""

from __future__ import annotations

import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from custom_nets.errors import InputError, one_line
from custom_nets.geometry import RAS_LPS
from custom_nets.scan import Scan, ScanInfo, check_shape
from lungct.scans.inflate import CHUNK_BYTES, InflateError, gzip_reader

MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def read_nifti(path: Path) -> Scan:
    try:
        image = nib.load(path)
        if not isinstance(image, nib.Nifti1Image):
            raise InputError(f"{path} is not a NIfTI volume")
        check_shape(image.shape, path)
        voxels = _read_voxels(path, image)
    except (OSError, EOFError, zlib.error, InflateError, ImageFileError, HeaderDataError) as error:
        raise InputError(f"cannot read {path}, which is damaged or truncated: {one_line(error)}") from error
    affine = RAS_LPS @ image.affine
    affine[:3] *= MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    return Scan(voxels, affine, ScanInfo(float(image.dataobj.slope), float(image.dataobj.inter)))  # type: ignore[attr-defined]


def _read_voxels(path: Path, image: nib.Nifti1Image) -> np.ndarray:
    """Read straight into the final array, so that the scan is in memory once."""
    dtype = image.get_data_dtype()
    if dtype.kind not in "iuf":
        raise InputError(f"{path} holds colours or complex numbers, not CT values")
    voxels = np.empty(image.shape[:3][::-1], dtype)
    buffer = voxels.reshape(-1).view(np.uint8).data
    with gzip_reader.open(path, "rb") if path.suffix.lower() == ".gz" else path.open("rb") as file:
        file.read(image.dataobj.offset)  # type: ignore[attr-defined]
        for start in range(0, len(buffer), CHUNK_BYTES):
            chunk = buffer[start : start + CHUNK_BYTES]
            if file.readinto(chunk) != len(chunk):
                raise EOFError("the file ends before its last voxel")
        file.read(1)  # Reaches gzip's checksum.
    if not dtype.isnative:
        voxels = voxels.byteswap(inplace=True).view(dtype.newbyteorder())
    return voxels.T
