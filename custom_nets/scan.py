"""A scan as stored, and its passage through MONAI's `MetaTensor`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from monai.data import MetaTensor

from custom_nets.errors import InputError
from custom_nets.geometry import RAS_LPS, Grid, Region

AIR_HU = -1000.0
MAX_VOXELS = 8 * 1024**3


@dataclass(frozen=True)
class ScanInfo:
    """What the file says besides its voxels. Hounsfield units are `stored * slope + intercept`."""

    slope: float = 1.0
    intercept: float = 0.0
    date: str = ""
    series_uid: str = ""
    notes: tuple[str, ...] = ()
    dicom_files: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Scan:
    """Stored voxels, indexed (x, y, z). Only the regions that are asked for are converted."""

    voxels: np.ndarray
    affine_lps: np.ndarray
    info: ScanInfo = ScanInfo()

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.voxels.shape, self.affine_lps)

    def hu(self, region: Region) -> np.ndarray:
        """Hounsfield units of a region, as stored."""
        values = self.voxels[region].astype(np.float32, order="C")
        return values * np.float32(self.info.slope) + np.float32(self.info.intercept)

    def tissue_hu(self, region: Region) -> np.ndarray:
        """Hounsfield units of a region, with padding and NaN as air."""
        return np.asarray(np.fmin(np.fmax(self.hu(region), np.float32(AIR_HU)), np.float32(3071)))

    def to_tensor(self) -> MetaTensor:
        """A channel-first tensor that shares the voxels' memory."""
        return MetaTensor(
            torch.from_numpy(self.voxels)[None],
            affine=torch.from_numpy(RAS_LPS @ self.affine_lps),
            meta={"scan_info": self.info},
        )

    @classmethod
    def from_tensor(cls, image: torch.Tensor) -> Scan:
        """The scan in a `MetaTensor`, with or without batch and channel axes."""
        if not isinstance(image, MetaTensor):
            raise InputError("the image must be a MetaTensor, whose affine gives its voxel size and position")
        if image.ndim < 3 or math.prod(image.shape[:-3]) != 1:
            raise InputError(f"expected one 3D scan, but the image has shape {tuple(image.shape)}")
        voxels = image.as_tensor().detach().cpu().numpy().reshape(image.shape[-3:])
        affine = RAS_LPS @ image.affine.cpu().numpy().reshape(4, 4)
        return cls(voxels, affine, image.meta.get("scan_info", ScanInfo()))


def check_shape(shape: Sequence[int], name: object) -> None:
    """Refuse a header before its voxels are read."""
    size = " x ".join(map(str, shape))
    if len(shape) < 3 or any(n != 1 for n in shape[3:]) or min(shape) < 1:
        raise InputError(f"{name} is not one 3D scan: its size is {size}")
    if math.prod(int(n) for n in shape) > MAX_VOXELS:
        raise InputError(f"{name} claims {size} voxels, more than the limit of {MAX_VOXELS:,}")


def check_ct(scan: Scan, name: object) -> None:
    """Refuse a scan whose geometry or values cannot be a CT of the lungs in mm and Hounsfield units."""
    spacing = scan.grid.spacing_mm
    if not np.isfinite(scan.affine_lps).all() or scan.grid.voxel_mm3 < 0.1 * spacing.prod() or spacing.min() == 0:
        raise InputError(f"{name} has no usable geometry: its affine is {scan.affine_lps[:3].round(4).tolist()}")
    if spacing.min() < 0.04 or spacing.max() > 20:
        raise InputError(f"{name} has voxels of {spacing.round(5).tolist()} mm, outside the limits of 0.04 to 20 mm")
    x, y, z = (slice(None, None, max(1, n // 40)) for n in scan.voxels.shape)
    sample = scan.hu((x, y, z))
    sample = sample[np.isfinite(sample)]
    if sample.size == 0:
        raise InputError(f"{name} is not in Hounsfield units (HU): its values are NaN")
    # With padding, a shifted scan has negative values too. Its soft tissue is near 1,024, and it has no lung.
    shifted = ((sample > 900) & (sample < 1150)).mean() > 0.1 and ((sample > -950) & (sample < -300)).mean() < 0.01
    if sample.min() > -300 or shifted:
        raise InputError(
            f"{name} is not in Hounsfield units (HU): its values run from {sample.min():g} to {sample.max():g}, "
            "where air should be -1000 and water 0. Use the CT as it was before any scaling or shift"
        )
