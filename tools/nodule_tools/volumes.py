"""Saving an array as NIfTI."""

from __future__ import annotations

from pathlib import Path

import nibabel as nib
import numpy as np

from custom_nets.geometry import RAS_LPS
from lungct.files import atomic_path


def save_nifti(path: Path, voxels: np.ndarray, affine_lps: np.ndarray) -> None:
    image = nib.Nifti1Image(voxels, RAS_LPS @ affine_lps)
    image.header.set_xyzt_units("mm")
    with atomic_path(path) as partial:
        nib.save(image, partial)
