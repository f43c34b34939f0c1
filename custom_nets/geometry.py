"""Voxel grids in the world. Affines here map voxel indices to LPS millimetres."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

Region = tuple[slice, slice, slice]

#: Turns a RAS affine (NIfTI's and MONAI's) into an LPS one (DICOM's and ITK's), and back.
RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def transform_points(affine: np.ndarray, points: ArrayLike) -> np.ndarray:
    return np.asarray(points, dtype=float) @ affine[:3, :3].T + affine[:3, 3]


def make_affine(axes: ArrayLike, origin: ArrayLike) -> np.ndarray:
    """The affine whose columns are the voxel steps `axes`, with the first voxel at `origin`."""
    affine = np.eye(4)
    affine[:3, :3] = axes
    affine[:3, 3] = origin
    return affine


def make_region(start: ArrayLike, stop: ArrayLike) -> Region:
    x, y, z = (slice(int(a), int(b)) for a, b in zip(np.asarray(start), np.asarray(stop), strict=True))
    return x, y, z


def region_bounds(region: Region) -> tuple[np.ndarray, np.ndarray]:
    return np.array([s.start for s in region]), np.array([s.stop for s in region])


def joint_region(first: Region, second: Region) -> Region:
    (start, stop), (other_start, other_stop) = region_bounds(first), region_bounds(second)
    return make_region(np.minimum(start, other_start), np.maximum(stop, other_stop))


def bounding_region(mask: np.ndarray) -> Region:
    """The smallest region that holds a mask, which must not be empty."""
    filled = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    return make_region([f[0] for f in filled], [f[-1] + 1 for f in filled])


@dataclass(frozen=True, eq=False)
class Grid:
    """The shape of a voxel array, and its place in the world."""

    shape: tuple[int, ...]
    affine_lps: np.ndarray

    @classmethod
    def centred(cls, shape: tuple[int, ...], centre_lps: ArrayLike, axes: np.ndarray) -> Grid:
        return cls(shape, make_affine(axes, np.asarray(centre_lps) - axes @ ((np.array(shape) - 1) / 2)))

    @property
    def whole(self) -> Region:
        return make_region((0, 0, 0), self.shape)

    @cached_property
    def spacing_mm(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.affine_lps[:3, :3], axis=0))

    @property
    def voxel_mm3(self) -> float:
        return float(abs(np.linalg.det(self.affine_lps[:3, :3])))

    @cached_property
    def to_index(self) -> np.ndarray:
        """The affine from the world to voxel indices."""
        return np.linalg.inv(self.affine_lps)

    @property
    def corners_lps(self) -> np.ndarray:
        """The eight outer corners, half a voxel beyond the outermost voxel centres."""
        return self.to_world(list(itertools.product(*[(-0.5, n - 0.5) for n in self.shape])))

    def to_world(self, voxels: ArrayLike) -> np.ndarray:
        return transform_points(self.affine_lps, voxels)

    def to_voxels(self, points_lps: ArrayLike) -> np.ndarray:
        return transform_points(self.to_index, points_lps)

    def nearest_voxels(self, points_lps: ArrayLike) -> np.ndarray:
        """Indices on the grid, also for points beyond it."""
        return np.clip(np.rint(self.to_voxels(points_lps)).astype(int), 0, np.array(self.shape) - 1)

    def contains(self, points_lps: ArrayLike) -> np.ndarray:
        voxels = self.to_voxels(points_lps)
        return np.asarray(((voxels >= -0.5 - 1e-6) & (voxels <= np.array(self.shape) - 0.5 + 1e-6)).all(axis=-1))

    def clip(self, start: ArrayLike, stop: ArrayLike) -> Region:
        """The part of `start:stop` that is on the grid; the nearest voxel if none is."""
        first = np.clip(np.asarray(start), 0, np.array(self.shape) - 1)
        return make_region(first, np.clip(np.asarray(stop), first + 1, self.shape))

    def region_around(self, points_lps: ArrayLike) -> Region:
        """The voxels that linear interpolation reads anywhere between the points."""
        voxels = self.to_voxels(points_lps).reshape(-1, 3)
        return self.clip(np.floor(voxels.min(axis=0)), np.ceil(voxels.max(axis=0)) + 1)

    def widen(self, region: Region, margin_mm: float) -> Region:
        start, stop = region_bounds(region)
        margin = np.ceil(margin_mm / self.spacing_mm - 1e-3)
        return self.clip(start - margin, stop + margin)

    def crop(self, region: Region) -> Grid:
        """The grid of a region's voxels. Its slices may have steps."""
        x, y, z = (range(s.start, s.stop, s.step or 1) for s in region)
        axes = self.affine_lps[:3, :3] * (x.step, y.step, z.step)
        return Grid((len(x), len(y), len(z)), make_affine(axes, self.to_world((x.start, y.start, z.start))))


@dataclass(frozen=True, eq=False)
class Patch:
    """Values on a small region of a large grid, which is zero everywhere else."""

    region: Region
    values: np.ndarray

    def on(self, region: Region) -> np.ndarray:
        """The values on another region of the same grid."""
        (start, stop), (own_start, own_stop) = region_bounds(region), region_bounds(self.region)
        result = np.zeros(stop - start, dtype=self.values.dtype)
        low, high = np.maximum(start, own_start), np.minimum(stop, own_stop)
        if (low < high).all():
            result[make_region(low - start, high - start)] = self.values[make_region(low - own_start, high - own_start)]
        return result

    def union(self, other: Patch) -> Patch:
        """What is in either of two masks."""
        region = joint_region(self.region, other.region)
        return Patch(region, self.on(region) | other.on(region))

    def trimmed(self) -> Patch:
        """The same patch on the smallest region that holds its non-zero values."""
        inner = bounding_region(self.values)
        start, stop = np.array(region_bounds(inner)) + region_bounds(self.region)[0]
        return Patch(make_region(start, stop), self.values[inner])

    def voxels(self) -> np.ndarray:
        """The indices on the large grid of the non-zero values."""
        return np.argwhere(self.values) + region_bounds(self.region)[0]


def sphere_diameter_mm(volume_mm3: float) -> float:
    return float((6 * volume_mm3 / np.pi) ** (1 / 3))


def gap_mm(mask: Patch, grid: Grid, point_lps: ArrayLike) -> float:
    """The distance from a point to the nearest voxel centre of a mask."""
    return float(np.linalg.norm(grid.to_world(mask.voxels()) - np.asarray(point_lps), axis=1).min())


def lps_order(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The voxel axis nearest to each of L, P and S, and whether each of those runs the other way."""
    cosines = grid.affine_lps[:3, :3] / grid.spacing_mm
    order = max(itertools.permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum())
    return np.array(order), cosines[range(3), order] < 0


def to_lps_order(values: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """The same voxels, transposed and flipped so that the axes run left, back and up as nearly as they can."""
    order, flipped = lps_order(grid)
    values = np.flip(values.transpose(order), tuple(np.flatnonzero(flipped)))
    first = np.zeros(3)
    first[order] = flipped * (np.array(values.shape) - 1)
    axes = grid.affine_lps[:3, order] * np.where(flipped, -1, 1)
    return values, Grid(values.shape, make_affine(axes, grid.to_world(first)))


def mask_moments(points_lps: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, float]:
    """The centre of a cloud of voxels, and the length in mm of the solid ellipsoid with the same moments."""
    centre = np.average(points_lps, axis=0, weights=weights)
    covariance = np.cov(points_lps.T, aweights=weights, bias=True)
    return centre, float(2 * np.sqrt(5 * max(np.linalg.eigvalsh(covariance)[-1], 0)))
