"""A synthetic chest CT with nodules of known size. No part of it comes from a patient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from custom_nets.geometry import Grid
from custom_nets.prompts.prompt import Point
from custom_nets.scan import Scan

LUNG_HU, TISSUE_HU = -860.0, 30.0


@dataclass(frozen=True)
class Lesion:
    """An ellipsoid whose axes run along L, P and S."""

    name: str
    centre_lps: Point
    diameters_mm: Point
    hu: float = TISSUE_HU

    @property
    def volume_mm3(self) -> float:
        return float(np.pi / 6 * np.prod(self.diameters_mm))


LESIONS = (
    Lesion("solid", (-62.0, 12.0, 6.0), (18.0, 14.0, 15.0)),
    Lesion("small", (58.0, -24.0, -14.0), (8.0, 8.0, 8.0)),
    Lesion("ground glass", (70.0, 30.0, 18.0), (14.0, 12.0, 12.0), hu=-520.0),
)


def blend(hu: np.ndarray, grid: Grid, centre_lps: Sequence[float], diameters_mm: Sequence[float], value: float) -> None:
    """Put an ellipsoid into `hu`. Its edge is about a voxel wide, and half-way at its true surface."""
    radii = np.array(diameters_mm) / 2
    reach = radii + 2 * grid.spacing_mm.max()
    region = grid.region_around(Grid.centred((1, 1, 1), centre_lps, np.diag(2 * reach)).corners_lps)
    part = grid.crop(region)
    offsets = (part.to_world(np.moveaxis(np.indices(part.shape), 0, -1)) - centre_lps) / radii
    level = np.linalg.norm(offsets, axis=-1) + 1e-9
    depth_mm = (1 - level) * level / (np.linalg.norm(offsets / radii, axis=-1) + 1e-12)
    hu[region] += np.clip(0.5 + depth_mm / grid.spacing_mm.mean(), 0, 1) * (value - hu[region])


def finish(hu: np.ndarray, grid: Grid, random: np.random.Generator) -> Scan:
    """Add a scanner's blur and noise."""
    hu = ndimage.gaussian_filter(hu + 35 * random.standard_normal(hu.shape, dtype=np.float32), 0.4 / grid.spacing_mm)
    return Scan(np.rint(hu).astype(np.int16), grid.affine_lps)


def crop() -> Scan:
    """One nodule in plain lung, around the origin."""
    grid = Grid.centred((40, 40, 40), (0, 0, 0), np.eye(3))
    hu = np.full(grid.shape, LUNG_HU, dtype=np.float32)
    blend(hu, grid, (0, 0, 0), (9, 9, 9), TISSUE_HU)
    return finish(hu, grid, np.random.default_rng(0))


def chest(lesions: Sequence[Lesion] = LESIONS, seed: int = 0) -> Scan:
    grid, random = Grid.centred((400, 280, 80), (0, 0, 0), np.diag([0.75, 0.75, 1.25])), np.random.default_rng(seed)
    x, y, _ = grid.to_world(np.moveaxis(np.indices((*grid.shape[:2], 1)), 0, -1)).transpose(3, 0, 1, 2)
    lungs = np.hypot((np.abs(x) - 68) / 54, y / 72) < 1
    section = np.where(np.hypot(x / 144, y / 100) < 1, TISSUE_HU, -1000.0)
    section[lungs], section[np.hypot(x, y - 62) < 17] = LUNG_HU, 350
    hu = np.repeat(section.astype(np.float32), grid.shape[2], axis=2)
    for side in (-1, 1):
        for _ in range(45):  # Vessels taper away from the hilum, and stop short of the lesions.
            point, heading = (
                np.array([side * 24.0, 0, 0]) + random.normal(0, [2, 14, 22]),
                random.normal([side, 0, 0], 0.6),
            )
            for width_mm in np.linspace(3.2, 1.0, 70):
                if any(np.linalg.norm(point - one.centre_lps) < max(one.diameters_mm) / 2 + 3 for one in lesions):
                    break
                blend(hu, grid, point.tolist(), [width_mm] * 3, TISSUE_HU - 130 * (3.2 - width_mm))
                heading = heading / np.linalg.norm(heading) + random.normal(0, 0.06, 3)
                point = point + heading
    hu = np.where(lungs, hu, section.astype(np.float32))
    for lesion in lesions:
        blend(hu, grid, lesion.centre_lps, lesion.diameters_mm, lesion.hu)
    return finish(hu, grid, random)
