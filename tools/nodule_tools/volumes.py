"""Saving an array as NIfTI."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from custom_nets.geometry import Grid
from lungct.files import atomic_path
from lungct.results.mask_file import write_volume


def save_nifti(path: Path, voxels: np.ndarray, affine_lps: np.ndarray) -> None:
    with atomic_path(path) as partial:
        write_volume(partial, Grid(voxels.shape, affine_lps), voxels.dtype, np.moveaxis(voxels, 2, 0))
