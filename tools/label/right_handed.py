"""Serving left-handed scans with their slices reversed.

3D Slicer 5.8 and later reverses such a scan's slices as it loads it, and sends clicks in that order. Earlier versions
do not, and a request does not say which it is from. No version changes a scan that is right-handed already.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.datastore.local import LocalDatastore

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, make_affine
from lungct.files import atomic_path
from lungct.results.identity import digest
from lungct.results.mask_file import write_volume
from lungct.scans.read import read_volume


@functools.cache
def _right_handed(path: Path, copy: Path) -> Path:
    """The scan itself, or else `copy`, which is written when it is first asked for."""
    if copy.exists():
        return copy
    try:
        scan = read_volume(path)
    except InputError:  # A click on it will say why.
        return path
    grid = scan.grid
    if np.linalg.det(grid.affine_lps) > 0:
        return path
    reverse = make_affine(np.diag([1, 1, -1]), (0, 0, grid.shape[2] - 1))
    slices = (scan.hu((*grid.whole[:2], slice(k, k + 1))) for k in reversed(range(grid.shape[2])))
    whole = scan.voxels.dtype == np.int16 and (scan.info.slope, scan.info.intercept) == (1, 0)
    dtype = np.dtype(np.int16 if whole else np.float32)
    with atomic_path(copy) as partial:
        write_volume(partial, Grid(grid.shape, grid.affine_lps @ reverse), dtype, (s.astype(dtype) for s in slices))
    return copy


class RightHandedDatastore(LocalDatastore):
    """The user's files stay as they are. Copies go in `copies`."""

    def __init__(self, studies: str, copies: Path, **options: Any) -> None:
        self.copies = copies
        super().__init__(studies, **options)

    def original_uri(self, image_id: str) -> str:
        return str(super().get_image_uri(image_id))

    def get_image_uri(self, image_id: str) -> str:
        path = Path(uri := self.original_uri(image_id))
        if not path.is_file():
            return uri
        version = digest(uri, path.stat().st_size, path.stat().st_mtime_ns)[:16]
        return str(_right_handed(path, self.copies / version / path.name))
