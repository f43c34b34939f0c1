"""A scan as the page sees it: with axes that run left, back and up, whatever their order in the file."""

from __future__ import annotations

from typing import Any

import numpy as np

from custom_nets.errors import InputError
from custom_nets.geometry import Patch, lps_order, make_region, to_lps_order
from custom_nets.prompts.prompt import Point, as_point
from custom_nets.scan import Scan
from lungct.results.location import image_number

MAX_SLAB_MM = 40.0


class Planes:
    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.voxels, self.grid = to_lps_order(scan.voxels, scan.grid)

    def geometry(self) -> dict[str, Any]:
        order, flipped = lps_order(self.scan.grid)
        axis = int(np.flatnonzero(order == 2)[0])
        numbers = [image_number(self.scan, k) for k in range(self.scan.grid.shape[2])]
        return {
            "shape": self.grid.shape,
            "spacing": self.grid.spacing_mm.tolist(),
            "affine": self.grid.affine_lps[:3].tolist(),
            "imageAxis": axis,
            "imageNumbers": numbers[::-1] if flipped[axis] else numbers,
        }

    def _slab(self, axis: int, index: int, slab_mm: float) -> range:
        if axis not in range(3) or index not in range(self.grid.shape[axis]) or not 0 <= slab_mm <= MAX_SLAB_MM:
            raise InputError("there is no such slice")
        reach = round(slab_mm / 2 / self.grid.spacing_mm[axis])
        return range(max(index - reach, 0), min(index + reach + 1, self.grid.shape[axis]))

    def slice(self, axis: int, index: int, slab_mm: float, step: int) -> bytes:
        """Every `step`th pixel in HU, as little-endian 16-bit numbers. The lower of its axes runs fastest."""
        slab, info = self._slab(axis, index, slab_mm), self.scan.info
        stored = np.moveaxis(self.voxels, axis, 0)[slab.start : slab.stop, :: max(step, 1), :: max(step, 1)]
        plane = stored[0] if len(slab) == 1 else (np.fmax if info.slope > 0 else np.fmin).reduce(stored)
        hu = plane.T.astype(np.float32, order="C") * np.float32(info.slope) + np.float32(info.intercept)
        return np.rint(np.fmin(np.fmax(hu, -32768), 32767)).astype("<i2").tobytes()

    def point(self, voxel: Point, axis: int = 2, slab_mm: float = 0) -> Point:
        """In LPS mm. A click on a slab goes to the depth of the voxel that was seen."""
        place = np.array(voxel)
        if not self.grid.contains(self.grid.to_world(place)):
            raise InputError("that point is outside the scan")
        nearest = np.clip(np.rint(place).astype(int), 0, np.array(self.grid.shape) - 1)
        if len(slab := self._slab(axis, nearest[axis], slab_mm)) > 1:
            start, stop = nearest.copy(), nearest + 1
            start[axis], stop[axis] = slab.start, slab.stop
            column = Scan(self.voxels, self.grid.affine_lps, self.scan.info).tissue_hu(make_region(start, stop))
            bright = np.flatnonzero(column.ravel() >= column.max() - 150)
            place[axis] = slab.start + bright[len(bright) // 2]
        return as_point(self.grid.to_world(place))

    def voxel(self, points_lps: Any) -> Any:
        return self.grid.to_voxels(points_lps).round(2).tolist() if len(points_lps) else []

    def runs(self, mask: Patch) -> dict[str, Any]:
        """A mask as the places, with the first axis running fastest, at which it turns on or off."""
        values, part = to_lps_order(mask.values, self.scan.grid.crop(mask.region))
        return {
            "start": np.rint(self.grid.to_voxels(part.to_world((0, 0, 0)))).astype(int).tolist(),
            "shape": values.shape,
            "turns": np.flatnonzero(np.diff(values.ravel("F"), prepend=False, append=False)).tolist(),
        }

    def stroke(self, voxels: list[Point], axis: int, radius_mm: float) -> Patch:
        """On the scan's own grid: the voxels of one slice that a round brush passes over."""
        path = np.array(voxels)
        self._slab(axis, index := round(path[0, axis]), 0)
        path[:, axis], reach = index, radius_mm / self.grid.spacing_mm * (np.arange(3) != axis)
        region = self.grid.clip(np.floor(path.min(axis=0) - reach), np.ceil(path.max(axis=0) + reach) + 1)
        cells = np.mgrid[region].reshape(3, -1).T
        painted = np.zeros(len(cells), dtype=bool)
        for start, stop in zip(path, [*path[1:], path[-1]], strict=True):
            along, offsets = (stop - start) * self.grid.spacing_mm, (cells - start) * self.grid.spacing_mm
            share = np.clip(offsets @ along / max(along @ along, 1e-9), 0, 1)
            painted |= np.linalg.norm(offsets - share[:, None] * along, axis=1) <= radius_mm
            painted |= (cells == np.rint(start)).all(axis=1)
        if not painted.any():
            raise InputError("that stroke is outside the scan")
        own = np.rint(self.scan.grid.to_voxels(self.grid.to_world(cells[painted]))).astype(int)
        values = np.zeros(np.ptp(own, axis=0) + 1, dtype=bool)
        values[*(own - own.min(axis=0)).T] = True
        return Patch(make_region(own.min(axis=0), own.max(axis=0) + 1), values)
