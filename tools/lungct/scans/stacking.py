"""Putting parallel slices on an even, orthogonal grid, where each keeps its place in the world."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from custom_nets.geometry import Grid, make_affine
from custom_nets.scan import PADDING_HU

#: Positions are often rounded, so they may be off an even stack by this share of the spacing, or of a pixel.
ROUNDING = 0.2
#: Less than this share of a voxel is not worth interpolating for.
NEGLIGIBLE = 0.01


@dataclass(frozen=True, eq=False)
class Layout:
    """A grid, and the indices on it of each slice's first pixel."""

    grid: Grid
    places: np.ndarray

    @classmethod
    def of(cls, positions_lps: np.ndarray, size: tuple[int, int], axes: np.ndarray) -> Layout:
        """`axes` has as columns the steps along a row and down a column, and the unit normal."""
        places = np.linalg.solve(axes, (positions_lps - positions_lps[0]).T).T
        step_mm, first_mm, places[:, 2] = _levels(places[:, 2])
        if np.abs(places[:, :2]).max() <= ROUNDING:
            places[:, :2] = 0
        whole = np.rint(places)
        places = np.where(np.abs(places - whole) < NEGLIGIBLE, whole, places)
        corner = np.floor(places[:, :2].min(axis=0))
        places[:, :2] -= corner
        shape = (*(np.ceil(places[:, :2].max(axis=0)) + size).astype(int).tolist(), math.floor(places[-1, 2]) + 1)
        affine = make_affine(axes * (1, 1, step_mm), positions_lps[0] + axes @ (*corner, first_mm))
        return cls(Grid(shape, affine), places)

    @property
    def gaps(self) -> list[int]:
        """The indices of the slices after which one or more are missing."""
        return [int(n) for n in np.flatnonzero(np.diff(self.places[:, 2]) > 1.5)]

    def fill(self, planes: Iterable[np.ndarray], dtype: type) -> np.ndarray:
        """The (x, y, z) voxels, from (rows, columns) slices of which only two are in memory at once."""
        voxels: np.ndarray = np.empty(self.grid.shape[::-1], dtype)
        k, below, below_k = 0, np.empty(0), -math.inf
        for plane, (i, j, plane_k) in zip(planes, self.places.tolist(), strict=True):
            plane = _slid(plane, (j, i), voxels.shape[1:])
            while k <= plane_k:
                share = (plane_k - k) / (plane_k - below_k)
                values = plane + (below - plane) * share if share else plane
                if dtype is np.int16 and (share or i or j):
                    values = np.rint(values)
                np.clip(values, -32768, 32767, out=voxels[k], casting="unsafe")
                k += 1
            below, below_k = plane, plane_k
        return voxels.T


def _levels(heights: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The grid's spacing, the height of its first slice, and where the given heights, from 0, are in it.

    The spacing is the finest that the scan keeps up, and as many slices as can be are the grid's own.
    """
    gaps = np.diff(heights)
    kept_up = np.minimum(gaps[:-1], gaps[1:])[np.abs(np.diff(gaps)) <= ROUNDING * gaps[1:]]
    finest = min([*kept_up, np.sort(gaps)[(len(gaps) - 1) // 2]])
    usual = (gaps >= finest * (1 - ROUNDING)) & (gaps <= finest * (1 + 2 * ROUNDING))
    for steps in (np.ones(len(gaps)), np.maximum(np.rint(gaps / gaps[usual].mean()), 1)):
        levels = np.append(0, np.cumsum(steps))
        step = heights[-1] / levels[-1]
        if np.abs(heights / step - levels).max() <= ROUNDING and step <= finest * (1 + 2 * ROUNDING):
            return step, 0.0, levels
    usual = np.abs(gaps - np.sort(gaps[usual])[(usual.sum() - 1) // 2]) <= ROUNDING * finest
    edges = np.flatnonzero(np.diff(np.concatenate([[0], usual, [0]]))).reshape(-1, 2)
    start, stop = edges[np.diff(edges).argmax()]
    step = (heights[stop] - heights[start]) / (stop - start)
    first = heights[start] - step * math.floor(heights[start] / step + NEGLIGIBLE)
    return step, first, (heights - first) / step


def _slid(plane: np.ndarray, shifts: tuple[float, float], shape: tuple[int, ...]) -> np.ndarray:
    """A slice moved by `shifts` pixels into a padded one of `shape`."""
    if plane.shape == shape:
        return plane
    for shift in shifts:  # Along the first axis, which is each of the two in turn.
        if share := shift % 1:
            plane = np.concatenate([plane[:1], plane[1:] + (plane[:-1] - plane[1:]) * share, plane[-1:]])
        plane = plane.T
    result, (row, column) = np.full(shape, PADDING_HU, np.float32), map(int, shifts)
    result[row : row + plane.shape[0], column : column + plane.shape[1]] = plane
    return result
