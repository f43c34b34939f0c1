"""Writing a mostly empty mask as `.nii.gz` or `.nrrd`, without compressing the empty slices one by one."""

from __future__ import annotations

import struct
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

import nibabel as nib
import numpy as np

from custom_nets.geometry import RAS_LPS, Grid, Patch

GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"


def paint(masks: Sequence[Patch | None], grid: Grid, k: int) -> np.ndarray:
    """Slice `k` of the label map in which mask n has the value n."""
    labels = np.zeros(grid.shape[:2], dtype=np.uint8 if len(masks) < 256 else np.int16, order="F")
    for value, mask in enumerate(masks, start=1):
        if mask is not None and mask.region[2].start <= k < mask.region[2].stop:
            labels[mask.region[:2]][mask.values[:, :, k - mask.region[2].start]] = value
    return labels


def filled_slices(masks: Sequence[Patch | None]) -> set[int]:
    return {k for mask in masks if mask is not None for k in range(mask.region[2].start, mask.region[2].stop)}


def _nifti_header(grid: Grid, dtype: np.dtype) -> bytes:
    header = nib.Nifti1Header()
    header.set_data_shape(grid.shape)
    header.set_data_dtype(dtype)
    header.set_xyzt_units("mm")
    header.set_sform(RAS_LPS @ grid.affine_lps, code="scanner")
    # A quaternion cannot hold a shear, such as a tilted gantry's.
    cosines = grid.affine_lps[:3, :3] / grid.spacing_mm
    header.set_qform(RAS_LPS @ grid.affine_lps, code=int(np.allclose(cosines.T @ cosines, np.eye(3), atol=0.01)))
    header.set_slope_inter(1, 0)
    header.set_data_offset(352)
    return bytes(header.binaryblock).ljust(352, b"\0")


def _nrrd_header(grid: Grid, dtype: np.dtype) -> bytes:
    i, j, k, origin = (f"({x!r},{y!r},{z!r})" for x, y, z in grid.affine_lps[:3].T.tolist())
    return (
        f"NRRD0004\ntype: {dtype.name}\ndimension: 3\nspace: left-posterior-superior\n"
        f"sizes: {' '.join(map(str, grid.shape))}\nspace directions: {i} {j} {k}\nspace origin: {origin}\n"
        f"kinds: domain domain domain\nendian: {sys.byteorder}\nencoding: gzip\n\n"
    ).encode()


def write_mask(path: Path, masks: Sequence[Patch | None], grid: Grid) -> None:
    compressor = zlib.compressobj(6, wbits=-15)

    def deflate(data: bytes) -> bytes:
        # After a full flush, compressed pieces refer to nothing before them, so one can be repeated.
        return compressor.compress(data) + compressor.flush(zlib.Z_FULL_FLUSH)

    nothing, filled = paint(masks, grid, -1), filled_slices(masks)
    # NRRD's header stands before the compressed stream, and NIfTI's in it.
    plain = _nrrd_header(grid, nothing.dtype) if path.suffix == ".nrrd" else b""
    header, empty = b"" if plain else _nifti_header(grid, nothing.dtype), nothing.tobytes()
    empty_deflated, checksum = deflate(empty), zlib.crc32(header)
    with path.open("wb") as file:
        file.write(plain + GZIP_HEADER + deflate(header))
        for k in range(grid.shape[2]):
            data = paint(masks, grid, k).tobytes("F") if k in filled else empty
            file.write(deflate(data) if k in filled else empty_deflated)
            checksum = zlib.crc32(data, checksum)
        size = len(header) + len(empty) * grid.shape[2]
        file.write(compressor.flush() + struct.pack("<II", checksum, size % 2**32))
