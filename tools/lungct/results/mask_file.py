"""Writing NIfTI and NRRD files slice by slice. A mask's empty slices are compressed once."""

from __future__ import annotations

import struct
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import nibabel as nib
import numpy as np

from custom_nets.geometry import RAS_LPS, Grid, Patch
from custom_nets.segmentation.painting import paint
from lungct.scans.inflate import inflater

GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"


def filled_slices(masks: Sequence[Patch | None]) -> set[int]:
    return {k for mask in masks if mask is not None for k in range(mask.region[2].start, mask.region[2].stop)}


def _nifti_header(grid: Grid, dtype: np.dtype, placed: bool) -> bytes:
    header = nib.Nifti1Header()
    header.set_data_shape(grid.shape)
    header.set_data_dtype(dtype)
    header.set_xyzt_units("mm")
    header.set_sform(RAS_LPS @ grid.affine_lps, code=int(placed))
    # A quaternion cannot hold a shear, such as a tilted gantry's.
    cosines = grid.affine_lps[:3, :3] / grid.spacing_mm
    upright = np.allclose(cosines.T @ cosines, np.eye(3), atol=0.01)
    header.set_qform(RAS_LPS @ grid.affine_lps, code=int(placed and upright))
    header.set_slope_inter(1, 0)
    header.set_data_offset(352)
    return bytes(header.binaryblock).ljust(352, b"\0")


def _nrrd_header(grid: Grid, dtype: np.dtype) -> bytes:
    i, j, k, origin = (f"({x!r},{y!r},{z!r})" for x, y, z in grid.affine_lps[:3].T.tolist())
    kind = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    return (
        f"NRRD0004\ntype: {kind}\ndimension: 3\nspace: left-posterior-superior\n"
        f"sizes: {' '.join(map(str, grid.shape))}\nspace directions: {i} {j} {k}\nspace origin: {origin}\n"
        f"kinds: domain domain domain\nendian: {sys.byteorder}\nencoding: gzip\n\n"
    ).encode()


def write_volume(
    path: Path, grid: Grid, dtype: np.dtype, slices: Iterable[np.ndarray | None], level: int = 1, placed: bool = True
) -> None:
    """A `.nii`, `.nii.gz` or `.nrrd` file. `None` is an empty slice. `placed` is False if the scan has no position."""
    # NRRD's header stands before the compressed stream, and NIfTI's in it.
    plain = _nrrd_header(grid, dtype) if path.suffix == ".nrrd" else b""
    header = b"" if plain else _nifti_header(grid, dtype, placed)
    empty = bytes(grid.shape[0] * grid.shape[1] * dtype.itemsize)
    pieces = chain([header], (empty if values is None else values.tobytes("F") for values in slices))
    with path.open("wb") as file:
        file.write(plain)
        file.writelines(pieces if path.suffix == ".nii" else _gzipped(pieces, empty, level))


def _gzipped(pieces: Iterable[bytes], empty: bytes, level: int) -> Iterator[bytes]:
    compressor, checksum, size = zlib.compressobj(level, wbits=-15), 0, 0

    def deflate(data: bytes) -> bytes:
        # After a full flush, compressed pieces refer to nothing before them, so one can be repeated.
        return compressor.compress(data) + compressor.flush(zlib.Z_FULL_FLUSH)

    empty_deflated = deflate(empty)
    yield GZIP_HEADER
    for data in pieces:
        yield empty_deflated if data is empty else deflate(data)
        checksum, size = inflater.crc32(data, checksum), size + len(data)
    yield compressor.flush() + struct.pack("<II", checksum, size % 2**32)


def painted_slice(masks: Sequence[Patch | None], grid: Grid, k: int) -> np.ndarray:
    """Slice `k` of the label map in which mask n has the value n."""
    return paint(masks, (*grid.whole[:2], slice(k, k + 1)))[:, :, 0]


def write_mask(path: Path, masks: Sequence[Patch | None], grid: Grid, placed: bool = True) -> None:
    filled = filled_slices(masks)
    slices = (painted_slice(masks, grid, k) if k in filled else None for k in range(grid.shape[2]))
    write_volume(path, grid, painted_slice(masks, grid, 0).dtype, slices, level=6, placed=placed)
