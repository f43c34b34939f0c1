"""A synthetic chest CT with nodules of known size. No part of it comes from a patient."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from custom_nets.geometry import Grid
from custom_nets.prompts.prompt import Point
from custom_nets.scan import Scan

LUNG_HU, TISSUE_HU = -860.0, 30.0

#: A vessel's two ends and its width.
Branch = tuple[np.ndarray, np.ndarray, float]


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
    Lesion("solid", (-80.0, 22.0, 30.0), (18.0, 14.0, 15.0)),
    Lesion("small", (95.0, -24.0, -14.0), (8.0, 8.0, 8.0)),
    Lesion("ground glass", (75.0, 35.0, 45.0), (14.0, 12.0, 12.0), hu=-520.0),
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


def _branches(start: np.ndarray, goals: np.ndarray, random: np.random.Generator) -> Iterator[Branch]:
    """A tree that fills the goals' space: each branch runs part of the way to their middle, and splits them in two."""
    middle = goals.mean(axis=0)
    end = start + (middle - start) * (1 if len(goals) == 1 else 0.4 if len(goals) < 100 else 0.15)
    yield start, end, 1.1 * len(goals) ** 0.3
    if len(goals) > 1:
        side = (goals - middle) @ np.cov(goals.T) @ random.normal(size=3) > 0
        yield from _branches(end, goals[side], random)
        yield from _branches(end, goals[~side], random)


def _vessels(grid: Grid, lungs: np.ndarray, lesions: Sequence[Lesion], random: np.random.Generator) -> np.ndarray:
    """How much of each voxel is vessel. They taper away from each hilum, and do not run through a lesion."""
    filled, inside = np.zeros(grid.shape, dtype=np.float32), grid.to_world(np.argwhere(lungs[::3, ::3, ::3]) * 3)
    for side in (-1, 1):
        goals = random.choice(inside[side * inside[:, 0] > 0], 420, replace=False)
        for start, end, width_mm in _branches(random.normal([side * 5, 8, 15], [0, 10, 20]), goals, random):
            region = grid.widen(grid.region_around([start, end]), width_mm)
            points = grid.to_world(np.moveaxis(np.mgrid[region], 0, -1))
            along = np.clip((points - start) @ (end - start) / np.square(end - start).sum(), 0, 1)
            away = np.linalg.norm(points - start - along[..., None] * (end - start), axis=-1)
            # One that is thinner than a slice is drawn wide and faint, or it would fall into beads.
            tapered_mm = width_mm * (1 - 0.2 * along)
            share = np.clip(0.5 + (np.maximum(tapered_mm, 1.8) / 2 - away) / 1.6, 0, 1)
            np.maximum(filled[region], share * np.minimum(tapered_mm / 1.8, 1) ** 2, out=filled[region])
    for lesion in lesions:
        blend(filled, grid, lesion.centre_lps, np.add(lesion.diameters_mm, 2).tolist(), 0)
    return filled


def chest(lesions: Sequence[Lesion] = LESIONS, seed: int = 0) -> Scan:
    """Two lungs with their vessels, around a heart, a trachea and a spine. Each seed is another person."""
    grid, random = Grid.centred((352, 248, 168), (0, 0, 0), np.diag([0.9, 0.9, 1.5])), np.random.default_rng(seed)
    x, y, z = (
        ((index - (n - 1) / 2) * mm).astype(np.float32)
        for index, n, mm in zip(np.indices(grid.shape, sparse=True), grid.shape, grid.spacing_mm, strict=True)
    )

    def within(centre: Point, radii: Point) -> np.ndarray:
        """An ellipsoid on either side of the midline."""
        return np.asarray(sum(((at - c) / r) ** 2 for at, c, r in zip((abs(x), y, z), centre, radii, strict=True)) < 1)

    heart = ((x - 16) / 52) ** 2 + ((y + 30) / 46) ** 2 + ((z + 48) / 62) ** 2 < 1
    lungs = within((70, 2, -60), (58, 80, 170)) & ~within((55, -15, -150), (105, 120, 82)) & ~heart & (abs(x) > 24)
    hu = np.broadcast_to(np.where(np.hypot(x / 152, y / 104) < 1, TISSUE_HU, -1000), grid.shape).astype(np.float32)
    hu[
        within((70, 2, -60), (66, 88, 182))
        & ~within((70, 2, -60), (61, 83, 175))
        & (abs(x) > 45)
        & ((z - y / 3) % 24 < 9)
    ] = 450
    hu[(np.hypot(x, y - 66) < 16) & (z % 24 > 4)], hu[(np.hypot(x, y - 8) < 8) & (z > 35)] = 300, -1000
    hu[lungs] = (LUNG_HU + (TISSUE_HU - LUNG_HU) * _vessels(grid, lungs, lesions, random))[lungs]
    for lesion in lesions:
        blend(hu, grid, lesion.centre_lps, lesion.diameters_mm, lesion.hu)
    return finish(hu, grid, random)
