"""Volume, diameters and density of a mask."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

from custom_nets.geometry import Grid, Patch, to_lps_order
from custom_nets.prompts.prompt import Point, as_point
from custom_nets.scan import Scan
from lungct.results.density import Type, density, tissue_mm3

#: The short axis is searched for in steps of this share of the long one.
CHORD_STEP = 1 / 200


@dataclass(frozen=True)
class Measurements:
    """The two axes lie in the axial slice with the longest diameter.

    `long_axis` and `short_axis` are their ends in LPS mm, which a result of format 1 does not have. Formats 1 and 2
    lack the fields after them.
    """

    volume_mm3: float
    solid_volume_mm3: float
    mean_hu: float
    centre_lps: Point
    long_axis_mm: float
    short_axis_mm: float
    mean_diameter_mm: float
    long_axis: tuple[Point, ...] = ()
    short_axis: tuple[Point, ...] = ()
    longest_mm: float | None = None
    solid_diameter_mm: float | None = None
    type: Type | None = None
    calcified: bool | None = None
    tissue_mm3: float | None = None


def measure(mask: Patch, scan: Scan) -> Measurements:
    hu, grid = np.fmin(np.fmax(scan.hu(mask.region)[mask.values], -1024), 32767), scan.grid
    part, dense = grid.crop(mask.region), density(mask, scan)
    long_axis, short_axis = axial_diameters(*to_lps_order(mask.values, part))
    long_mm, short_mm = (float(np.linalg.norm(ends[1] - ends[0])) for ends in (long_axis, short_axis))
    longest_mm = longest_diameter_mm(mask.values, part)
    return Measurements(
        volume_mm3=hu.size * grid.voxel_mm3,
        solid_volume_mm3=int(dense.solid.sum()) * grid.voxel_mm3,
        mean_hu=float(hu.mean(dtype=float)),
        centre_lps=as_point(grid.to_world(mask.voxels().mean(axis=0))),
        long_axis_mm=long_mm,
        short_axis_mm=short_mm,
        mean_diameter_mm=(long_mm + short_mm) / 2,
        long_axis=tuple(map(as_point, long_axis)),
        short_axis=tuple(map(as_point, short_axis)),
        longest_mm=longest_mm,
        solid_diameter_mm=longest_mm if dense.largest.sum() == hu.size else longest_diameter_mm(dense.largest, part),
        type=dense.type,
        calcified=dense.calcified,
        tissue_mm3=tissue_mm3(mask, scan),
    )


def longest_diameter_mm(mask: np.ndarray, grid: Grid) -> float:
    """In any direction, between points halfway from a voxel inside to its neighbour outside."""
    if not mask.any():
        return 0.0
    padded = np.pad(mask, 1)
    faces = np.concatenate([np.argwhere(np.diff(padded, axis=axis)) + np.eye(3)[axis] / 2 for axis in range(3)])
    return float(spatial.distance.pdist(grid.to_world(faces[spatial.ConvexHull(faces).vertices])).max())


def axial_diameters(mask: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the longest diameter in any slice along the last axis, and of the longest one across it."""
    slices = np.flatnonzero(mask.any(axis=(0, 1))).tolist()
    candidates = [(_longest(mask[:, :, k], k, grid), k) for k in slices]
    # Equal lengths are common on a grid. The larger cross-section wins.
    ends, k = max(
        candidates, key=lambda c: (round(float(np.linalg.norm(c[0][1] - c[0][0])), 3), mask[:, :, c[1]].sum())
    )
    return ends, _longest_across(mask[:, :, k], ends, grid)


def _longest(pixels: np.ndarray, k: int, grid: Grid) -> np.ndarray:
    """The outline passes halfway between each pixel inside and its neighbours outside."""
    padded = np.pad(pixels, 1)
    outline = np.concatenate([np.argwhere(np.diff(padded, axis=axis)) - 1 + np.eye(2)[axis] / 2 for axis in (0, 1)])
    corners = outline[np.sort(spatial.ConvexHull(outline).vertices)]
    points = grid.to_world(np.column_stack([corners, np.full(len(corners), k)]))
    lengths = spatial.distance.cdist(points, points).round(3)
    return np.asarray(points[list(np.unravel_index(lengths.argmax(), lengths.shape))])


def _longest_across(pixels: np.ndarray, ends: np.ndarray, grid: Grid) -> np.ndarray:
    along = ends[1] - ends[0]
    normal = np.cross(grid.affine_lps[:3, 0], grid.affine_lps[:3, 1])
    across = np.cross(normal / np.linalg.norm(normal), along)
    starts = ends[0] + np.arange(0, 1 + CHORD_STEP / 2, CHORD_STEP)[:, None] * along
    offsets = np.arange(-1, 1 + CHORD_STEP / 2, CHORD_STEP)
    first, step = grid.to_voxels(starts)[:, :2], (grid.to_voxels(ends[0] + across) - grid.to_voxels(ends[0]))[:2]
    positions = first.T[:, :, None] + step[:, None, None] * offsets
    level = ndimage.map_coordinates(np.pad(pixels, 1).astype(np.float32), positions + 1, order=1)
    inside = level >= 0.5
    low, high = inside.argmax(axis=1), len(offsets) - 1 - inside[:, ::-1].argmax(axis=1)
    widths = np.where(inside.any(axis=1), high - low, -1)
    widest = np.flatnonzero(widths == widths.max())
    best = widest[len(widest) // 2]
    chord = np.array([offsets[low[best]] - CHORD_STEP / 2, offsets[high[best]] + CHORD_STEP / 2])
    chord /= max(chord[1] - chord[0], 1)  # The search's step must not make it the longer of the two.
    return np.asarray(starts[best] + chord[:, None] * across)
