"""A nodule's solid part, its type, and whether it is calcified."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from custom_nets.geometry import Grid, Patch
from custom_nets.scan import Scan

Type = Literal["solid", "part solid", "ground glass"]

#: Scholten et al., European Radiology 25, 2015.
SOLID_HU = -300.0
LUNG_HU, CALCIUM_HU = -850.0, 350.0
#: A scanner's blur has a part in mm, and a part in voxels.
BLUR_MM, BLUR_VOXELS = 0.7, 0.4
#: A nodule is solid from this share of its volume, and ground glass up to that, unless one solid piece is this large.
SOLID_FROM, GROUND_GLASS_TO, SOLID_PIECE_MM3 = 0.6, 0.1, 60.0
SMALL_MM3 = 500.0


@dataclass(frozen=True, eq=False)
class Density:
    """`solid` and its `largest` piece are on the mask's region."""

    solid: np.ndarray
    largest: np.ndarray
    type: Type
    calcified: bool


def _blurred(values: np.ndarray, grid: Grid, times: float = 1.0) -> np.ndarray:
    sigma = times * np.hypot(BLUR_MM / grid.spacing_mm, BLUR_VOXELS)
    return np.asarray(ndimage.gaussian_filter(values.astype(np.float32), sigma, mode="constant", truncate=3))


def density(mask: Patch, scan: Scan) -> Density:
    """Blur mixes lung into the rim, and into all of a small nodule, so a plain threshold reads it as ground glass.

    The core is therefore corrected for the lung that it must hold, and the rim follows the core beside it.
    """
    hu, filled = scan.tissue_hu(mask.region), _blurred(mask.values, scan.grid)
    core = mask.values & (filled >= min(0.92, 0.95 * filled[mask.values].max()))
    solid = mask.values & (hu - LUNG_HU >= (SOLID_HU - LUNG_HU) * filled)
    if solid[core].all() or not solid[core].any():
        solid = mask.values & solid[core].all()
    else:
        vote = _blurred(core * np.where(solid, 1, -1), scan.grid, 1.5)
        solid = np.where(core | (vote == 0), solid, mask.values & (vote > 0))
    pieces, count = ndimage.label(solid)
    largest = pieces == np.bincount(pieces[solid]).argmax() if count > 1 else solid
    share, piece_mm3 = solid.sum() / mask.values.sum(), largest.sum() * scan.grid.voxel_mm3
    mixed: Type = "part solid" if share > GROUND_GLASS_TO or piece_mm3 >= SOLID_PIECE_MM3 else "ground glass"
    calcified = bool(np.percentile(hu[core], 90) >= CALCIUM_HU)
    return Density(solid, largest, "solid" if share >= SOLID_FROM else mixed, calcified)


def tissue_mm3(mask: Patch, scan: Scan) -> float | None:
    """The solid tissue that would give the density in and around a small nodule, above that of the lung.

    Blur spreads density but keeps its sum, so this depends less on the slices, and on the outline, than a volume does.
    """
    if mask.values.sum() * scan.grid.voxel_mm3 > SMALL_MM3:
        return None
    region = scan.grid.widen(mask.region, 7)
    hu, sigma = scan.tissue_hu(region), np.maximum(2 / scan.grid.spacing_mm, 0.4)
    near = ndimage.gaussian_filter(mask.on(region).astype(np.float32), sigma, mode="constant", truncate=3)
    near = np.minimum(4 * near / near.max(), 1)
    lung = hu[(near < 0.5) & (hu < -600)]
    if lung.size < 0.3 * hu.size:
        return None
    lung_hu = np.median(lung)
    return float(((hu - lung_hu) * near).sum() * scan.grid.voxel_mm3 / (40 - lung_hu))
