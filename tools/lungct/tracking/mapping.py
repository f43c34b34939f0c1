"""Which point of one scan is which point of another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from custom_nets.geometry import Grid


@dataclass(frozen=True, eq=False)
class Mapping:
    """`shifts_mm` has the three LPS components on a coarse `grid` in the first scan. Beyond it, the nearest holds."""

    grid: Grid
    shifts_mm: np.ndarray

    def _shift(self, points_lps: np.ndarray) -> np.ndarray:
        voxels = self.grid.to_voxels(points_lps.reshape(-1, 3)).T
        shifts = [ndimage.map_coordinates(part, voxels, order=1, mode="nearest") for part in self.shifts_mm]
        return np.transpose(shifts).reshape(points_lps.shape)

    def forward(self, points_lps: ArrayLike) -> np.ndarray:
        points = np.asarray(points_lps, dtype=float)
        return np.asarray(points + self._shift(points))

    def backward(self, points_lps: ArrayLike) -> np.ndarray:
        points = np.asarray(points_lps, dtype=float)
        origins = points - self.shifts_mm.mean(axis=(1, 2, 3))
        for _ in range(25):
            origins += 0.6 * (points - self.forward(origins))
        return np.asarray(origins)
