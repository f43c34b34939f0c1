"""A scan as stored, and its passage through MONAI's `MetaTensor`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from monai.data import MetaTensor

from custom_nets.errors import InputError
from custom_nets.geometry import RAS_LPS, Grid, Region

AIR_HU = -1000.0
#: Scanners pad what is outside their field of view with values below the first of these. Readers pad with the second.
NO_DATA_BELOW_HU, PADDING_HU = -1500.0, -2048.0


@dataclass(frozen=True)
class ScanInfo:
    """What the file says besides its voxels. Hounsfield units are `stored * slope + intercept`.

    Attributes:
        notes: what the user should know of how it was read. They hold no path, name or UID.
        gaps: the places along the third axis of each two real slices that have a gap or a seam between them.
        placed: False if the file gives only a voxel size, and programs differ on where it lies.
    """

    slope: float = 1.0
    intercept: float = 0.0
    date: str = ""
    series_uid: str = ""
    notes: tuple[str, ...] = ()
    gaps: tuple[tuple[float, float], ...] = ()
    placed: bool = True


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
        values *= np.float32(self.info.slope)
        values += np.float32(self.info.intercept)
        return values

    def tissue_hu(self, region: Region) -> np.ndarray:
        """Hounsfield units of a region, with padding and NaN as air."""
        hu = self.hu(region)
        return np.asarray(np.fmin(np.fmax(hu, np.float32(AIR_HU), out=hu), np.float32(3071), out=hu))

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
