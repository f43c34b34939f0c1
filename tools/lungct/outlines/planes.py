"""Stacking the parallel planes of a SEG or an RTSTRUCT, which have positions but often no thickness."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from custom_nets.geometry import Grid, Patch, joint_region, make_affine, make_region
from lungct.outlines.structure import Shape

#: Planes closer than this are one plane.
SAME_PLANE_MM = 0.05
#: Planes further apart than the first are not neighbours in any scan. A lone pair is, up to the second.
MAX_SLICE_MM, THICK_SLICE_MM = 10.01, 5.01


@dataclass(frozen=True, eq=False)
class Plane:
    """The share of each pixel that is filled, indexed (x, y), and where pixel (0, 0) is."""

    origin_lps: np.ndarray
    cover: np.ndarray


def unit_normal(axes: np.ndarray) -> np.ndarray:
    normal = np.cross(axes[:, 0], axes[:, 1])
    return np.asarray(normal / np.linalg.norm(normal))


def slice_step(grid: Grid, normal: np.ndarray) -> tuple[int, float]:
    """The grid's axis that goes through planes with this normal, and how far one voxel goes."""
    across = np.linalg.inv(grid.affine_lps[:3, :3])
    axis = int(np.abs(across @ normal / np.linalg.norm(across, axis=1)).argmax())
    return axis, abs(float(grid.affine_lps[:3, axis] @ normal))


def gaps_mm(heights: Sequence[float] | np.ndarray) -> np.ndarray:
    """The distances between planes that may be neighbours."""
    gaps = np.diff(np.sort(heights))
    gaps = gaps[(gaps > SAME_PLANE_MM) & (gaps < MAX_SLICE_MM)]
    return np.asarray(gaps if len(gaps) > 1 else gaps[gaps < THICK_SLICE_MM])


def thickness_mm(gaps: np.ndarray, stated: float, otherwise: float) -> float:
    """The stated spacing if the planes keep to it, and else their usual gap."""
    if stated > 0 and np.allclose(gaps / stated, np.maximum(np.rint(gaps / stated), 1), atol=0.1):
        return stated
    if not len(gaps):
        return otherwise
    usual = np.quantile(gaps, 0.5, method="lower")
    return float(gaps[np.abs(gaps - usual) < 0.1 * usual].mean())  # Positions are often rounded.


def stack(planes: Sequence[Plane], axes: np.ndarray, slices_lps: np.ndarray) -> Shape | None:
    """The solid in which each plane is a slab.

    Args:
        axes: the steps along a row, down a column and through a slab.
        slices_lps: the positions of an uneven series' slices, on which the planes may have been drawn; or none.
    """
    planes = [plane for plane in planes if plane.cover.any()]
    if not planes:
        return None
    grid = Grid((1, 1, 1), make_affine(axes, planes[0].origin_lps))
    corners = grid.to_voxels([plane.origin_lps for plane in planes])
    low, high = _slabs(corners[:, 2], np.sort(grid.to_voxels(slices_lps)[:, 2]))
    slabs = []
    for plane, (x, y), bottom, top in zip(planes, np.rint(corners[:, :2]), low, high, strict=True):
        layers = np.arange(np.floor(bottom + 0.5), np.ceil(top + 0.5))
        shares = (np.minimum(top, layers + 0.5) - np.maximum(bottom, layers - 0.5)).astype(np.float32)
        values = plane.cover[:, :, None] if shares.tolist() == [1] else plane.cover[:, :, None] * shares
        start = np.array([x, y, layers[0]])
        slabs.append(Patch(make_region(start, start + values.shape), values))
    region = functools.reduce(joint_region, [slab.region for slab in slabs])
    cover = np.zeros(grid.crop(region).shape, np.result_type(*{slab.values.dtype for slab in slabs}))
    for slab in slabs:
        x, y, z = (slice(s.start - r.start, s.stop - r.start) for s, r in zip(slab.region, region, strict=True))
        cover[x, y, z] += slab.values
    grid = grid.crop(region)
    return Shape(grid, Patch(grid.whole, cover if cover.dtype == bool else cover.clip(0, 1)).trimmed())


def _slabs(heights: np.ndarray, slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bottom and top of each. It reaches halfway to the next slice, or plane if no slice would fit between."""
    if len(slices) and np.abs(heights[:, None] - slices).min(axis=1).max() < 0.05:
        which, levels = np.abs(heights[:, None] - slices).argmin(axis=1), slices
        reach = np.pad(np.diff(levels) / 2, 1, mode="edge")
    elif np.allclose(heights, np.rint(heights), atol=0.2):
        return np.rint(heights) - 0.5, np.rint(heights) + 0.5
    else:
        levels, which = np.unique(heights.round(2), return_inverse=True)
        reach = np.pad(np.where(np.diff(levels) < 1.9, np.diff(levels) / 2, 0.5), 1, constant_values=0.5)
    return (levels - reach[:-1])[which].round(3), (levels + reach[1:])[which].round(3)
