"""Simulated pairs of scans: a real chest breathes, moves and is scanned anew, with real nodules set into it.

The motion is a formula of its own. It has nothing in common with the registration's grid of control points.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

from custom_nets.finding.lungs import lungs_of
from custom_nets.geometry import Grid, make_affine
from custom_nets.scan import Scan
from custom_nets.segmentation.look import dilate
from custom_nets.segmentation.view import resample, sample
from lungct.training.example import Example

PIXEL_MM = 0.85


@dataclass(frozen=True, eq=False)
class Motion:
    """Where each point of the later scan was in the earlier one."""

    top: np.ndarray
    height_mm: float
    breath_mm: float
    turn: np.ndarray
    table_mm: np.ndarray
    bumps: np.ndarray
    bump_mm: np.ndarray

    @classmethod
    def random(cls, scan: Scan, random: np.random.RandomState, breath_mm: float) -> Motion:
        lungs = lungs_of(scan)
        points = lungs.grid.to_world(np.argwhere(lungs.air))
        top = np.array([*points.mean(axis=0)[:2], points[:, 2].max()])
        turn = Rotation.from_rotvec(random.normal(0, 3, 3), degrees=True).as_matrix()
        bumps = points[random.randint(len(points), size=14)]
        table_mm = random.uniform(-1, 1, 3) * (40, 150, 600)
        return cls(top, np.ptp(points[:, 2]), breath_mm, turn, table_mm, bumps, random.normal(0, 3.5, (14, 3)))

    def earlier(self, later_lps: np.ndarray) -> np.ndarray:
        """The diaphragm moves most, at the back more than at the front, and the chest widens with it."""
        offsets = (later_lps - self.table_mm - self.top) @ self.turn
        depth = np.clip(-offsets[..., 2] / self.height_mm, 0, 1.15)
        breath = np.stack(
            [-offsets[..., 0] / 900 * depth, (100 - offsets[..., 1]) / 700, depth**1.6 * (1 + offsets[..., 1] / 350)],
            -1,
        )
        points = self.top + offsets + self.breath_mm * breath
        nearness = np.exp(-np.square(points[..., None, :] - self.bumps).sum(axis=-1) / (2 * 32.0**2))
        return np.asarray(points + nearness @ self.bump_mm)

    def later(self, earlier_lps: np.ndarray) -> np.ndarray:
        return np.asarray(optimize.fsolve(lambda p: self.earlier(p) - earlier_lps, earlier_lps + self.table_mm))


@dataclass(frozen=True, eq=False)
class Planted:
    """`volumes` are its size in the two scans, as multiples of the donor's. It is absent at 0."""

    donor: Example
    point_lps: np.ndarray
    volumes: tuple[float, float]
    crowded: bool = False


def plant(scan: Scan, donors: Sequence[Example], random: np.random.RandomState, count: int) -> list[Planted]:
    """Unchanged, grown, gone and new nodules. Some have a neighbour 10 mm from their centre."""
    lungs, planted = lungs_of(scan), list[Planted]()
    points = lungs.grid.to_world(np.argwhere(~dilate(~lungs.filled) & (ndimage.uniform_filter(lungs.hu, 3) < -680)))
    midline = (points[:, 0].min() + points[:, 0].max()) / 2
    points = points[np.abs(points[:, 0] - midline) > 22]  # Not in the trachea or a main bronchus.
    small = [donor for donor in donors if donor.length_mm < 8]
    fates = [(1, 1), (1, 1.5), (1, 1), (1, 1.5), (1, 0), (1, 1), (0, 1)]
    for point in points[random.permutation(len(points))[:2000]] + random.uniform(-2, 2, 3):
        if len(planted) < count and all(np.linalg.norm(point - other.point_lps) > 36 for other in planted):
            direction = random.normal(size=3)
            beside = point + 10 * direction / np.linalg.norm(direction)
            crowded = bool(random.rand() < 0.25 and np.linalg.norm(points - beside, axis=1).min() < 4)
            for place in (point, beside)[: 1 + crowded]:
                choice = small if crowded else donors
                fate = fates[random.randint(len(fates))]
                planted.append(Planted(choice[random.randint(len(choice))], place, fate, crowded))
    return planted


def _moved(scan: Scan, motion: Motion, slice_mm: float) -> tuple[np.ndarray, Grid]:
    centre = scan.grid.corners_lps.mean(axis=0)
    steps = np.array([PIXEL_MM, PIXEL_MM, slice_mm])
    shape = tuple((np.ptp(scan.grid.corners_lps, axis=0) / steps).astype(int).tolist())
    grid = Grid.centred(shape, motion.later(centre), np.diag(steps))
    knots = np.stack(np.meshgrid(*(np.linspace(0, n - 1, 40) for n in shape), indexing="ij"), axis=-1)
    unit = (2 * scan.grid.to_voxels(motion.earlier(grid.to_world(knots))) + 1) / scan.grid.shape - 1
    field = torch.from_numpy(unit[..., ::-1].astype(np.float32)).permute(3, 0, 1, 2)[None]
    field = F.interpolate(field, shape, mode="trilinear", align_corners=True).permute(0, 2, 3, 4, 1)
    hu = scan.tissue_hu(scan.grid.whole)
    hu = ndimage.uniform_filter1d(hu, max(round(slice_mm / scan.grid.spacing_mm[2]), 1), axis=2)
    moved = F.grid_sample(torch.from_numpy(hu)[None, None], field, padding_mode="border", align_corners=False)
    return moved[0, 0].numpy(), grid


def _set_in(hu: np.ndarray, grid: Grid, donor: Example, point: np.ndarray, volume: float, turn: np.ndarray) -> None:
    """Each slice is the mean of four planes in it."""
    scale = volume ** (1 / 3)
    region = grid.widen(grid.region_around(point), 0.7 * scale * donor.length_mm + 4)
    part = grid.crop(region)
    planes = part.affine_lps @ make_affine(np.diag([1, 1, 0.25]), (0, 0, -0.375))
    to_donor = make_affine(turn / scale, donor.centre_lps - turn @ point / scale)
    view = Grid((*part.shape[:2], 4 * part.shape[2]), to_donor @ planes)
    near = np.minimum(3 * ndimage.gaussian_filter(donor.label.values.astype(np.float32), 1.0), 1)
    cover = resample(near[None], donor.scan.grid.crop(donor.label.region), view)[0][0]
    added = cover * np.maximum(sample(donor.scan, view)[0] - hu[region].repeat(4, axis=2), 0)
    hu[region] += added.reshape(*part.shape, 4).mean(axis=-1)


def rescan(
    scan: Scan, motion: Motion, planted: Sequence[Planted], visit: int, slice_mm: float, random: np.random.RandomState
) -> Scan:
    """The lung thins as it fills. The kernel, the noise and the contrast agent are drawn at random."""
    hu, grid = _moved(scan, motion, slice_mm)
    lung = np.clip((-300 - hu) / 400, 0, 1)
    hu += lung * (hu + 1000) * (1 / (1 + 1.3 * motion.breath_mm / motion.height_mm) - 1)
    hu += random.choice([0, 120]) * np.clip(1 - np.abs(hu - 40) / 150, 0, 1)
    for one in planted:
        if one.volumes[visit]:
            _set_in(hu, grid, one.donor, motion.later(one.point_lps), one.volumes[visit], motion.turn.T)
    hu += random.uniform(-0.3, 0.8) * (hu - ndimage.uniform_filter(hu, (3, 3, 1)))
    noise = np.random.default_rng(random.randint(2**31)).standard_normal(hu.shape, dtype=np.float32)
    hu += random.uniform(15, 45) / np.sqrt(slice_mm) * noise
    return Scan(np.asfortranarray(np.rint(hu).astype(np.int16)), grid.affine_lps)


def still(motion: Motion) -> Motion:
    return Motion(motion.top, motion.height_mm, 0, np.eye(3), np.zeros(3), motion.bumps, 0 * motion.bump_mm)
