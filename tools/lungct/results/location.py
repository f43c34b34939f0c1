"""Where in the chest a nodule lies."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import ndimage, spatial

from custom_nets.finding.lungs import AERATED_HU, lungs_of
from custom_nets.geometry import Patch, region_bounds
from custom_nets.prompts.prompt import Point, as_point
from custom_nets.scan import Scan
from custom_nets.segmentation.look import dilate
from lungct.results.measure import Measurements
from lungct.scans.dicom_info import DicomInfo

#: A narrower scan cannot show which lung is which.
BOTH_SIDES_MM = 220.0
#: A nodule this near the pleura touches it: an outline stops about a voxel short.
TOUCHING_MM = 1.0
RAY_STEP_MM, RAYS = 0.5, 200


@dataclass(frozen=True)
class Location:
    """What a scan does not show enough to tell is empty.

    Attributes:
        third: of the height of the nodule's own lung.
        pleura_mm: from the outline to the chest wall, the diaphragm or the mediastinum. Fissures do not count.
        from_apex_mm: the centre, from the top of the lungs in their midline. It is much the same in a patient's scans.
    """

    image_number: int
    side: Literal["", "left", "right"] = ""
    third: Literal["", "upper", "middle", "lower"] = ""
    pleura_mm: float | None = None
    from_apex_mm: Point | None = None


def image_number(scan: Scan, k: float) -> int:
    """DICOM's InstanceNumber or frame number. Other formats count their slices from 1."""
    if not isinstance(scan.info, DicomInfo) or not scan.info.images:
        return round(k) + 1
    image = scan.info.nearest(k)
    return image.frame or image.instance_number or scan.info.images.index(image) + 1


class Locator:
    """Reads the whole chest once, on its coarse copy, and then only the voxels around each nodule."""

    def __init__(self, scan: Scan) -> None:
        self.scan, self.lungs = scan, lungs_of(scan)

    def __call__(self, mask: Patch, found: Measurements) -> Location:
        number = image_number(self.scan, self.scan.grid.to_voxels(np.mean(found.long_axis, axis=0))[2])
        grid, air = self.lungs.grid, self.lungs.air
        if not air.any():
            return Location(number)
        pleura_mm, cell = self._pleura_mm(mask), grid.to_voxels(found.centre_lps)
        if grid.shape[0] * grid.spacing_mm[0] < BOTH_SIDES_MM:
            return Location(number, pleura_mm=pleura_mm)
        cells, on_left = self._sides
        left = on_left[np.square((cells - cell) * grid.spacing_mm).sum(axis=1).argmin()]
        # The trachea rises above the lungs, near the midline.
        lateral = (np.arange(grid.shape[0]) - self._midline) * grid.spacing_mm[0] * (1 if left else -1) > 22
        levels = np.flatnonzero(air[lateral].any(axis=(0, 1)))
        side: Literal["left", "right"] = "left" if left else "right"
        if not levels.size or levels[0] == 0 or levels[-1] == grid.shape[2] - 1:
            return Location(number, side, pleura_mm=pleura_mm)
        height = (cell[2] - levels[0] + 0.5) / (levels[-1] - levels[0] + 1)
        apex = grid.to_world((self._midline, cells[:, 1].mean(), float(levels[-1])))
        third: Literal["upper", "middle", "lower"] = "upper" if height > 2 / 3 else "middle"
        return Location(
            number, side, third if height > 1 / 3 else "lower", pleura_mm, as_point(found.centre_lps - apex)
        )

    @cached_property
    def _midline(self) -> float:
        """The trunk's, which is right even with one lung."""
        levels = self.lungs.air.any(axis=(0, 1))
        trunk = ((self.lungs.hu[:, :, levels] > AERATED_HU) | self.lungs.air[:, :, levels]).sum(axis=(1, 2))
        columns = np.flatnonzero(self.lungs.air.any(axis=(1, 2)))
        if (columns[-1] - columns[0]) * self.lungs.grid.spacing_mm[0] > 190:
            return float(columns[0] + columns[-1]) / 2
        return float(np.average(np.arange(len(trunk)), weights=trunk**2.0))

    @cached_property
    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """Cells deep in the lungs, and which are the left lung's. A lung that crosses the midline stays one lung."""
        core = ~dilate(~self.lungs.filled)
        core = core if core.any() else self.lungs.air
        pieces, cells = ndimage.label(core)[0][core], np.argwhere(core)
        left = cells[:, 0] > self._midline
        share = (np.bincount(pieces, left) / np.maximum(np.bincount(pieces), 1))[pieces]
        return cells[::3], np.where((share > 0.2) & (share < 0.8), left, share > 0.5)[::3]

    @cached_property
    def _wall_lps(self) -> np.ndarray:
        """Dense cells just outside the lungs."""
        filled = self.lungs.filled
        return self.lungs.grid.to_world(np.argwhere(dilate(filled) & ~filled & (self.lungs.hu > AERATED_HU)))

    def _pleura_mm(self, mask: Patch) -> float | None:
        """Rays go from the outline to the wall's nearest cells. The scan's own voxels say where they reach it."""
        grid, wall = self.scan.grid, self._wall_lps
        if not len(wall):
            return None
        padded = np.pad(mask.values, 1)
        surface = grid.to_world(Patch(mask.region, (padded & dilate(~padded))[1:-1, 1:-1, 1:-1]).voxels())
        to_centre = np.linalg.norm(wall - surface.mean(axis=0), axis=1)
        wall = wall[to_centre < to_centre.min() + np.ptp(surface, axis=0).max() + 10]
        lengths, nearest = spatial.KDTree(surface).query(wall)
        # A cell inside the nodule, or at its edge, is no wall.
        outside = np.flatnonzero((lengths > grid.spacing_mm.max()) & ~self._inside(mask, wall))
        chosen = outside[np.argsort(lengths[outside])[:RAYS]]
        if not chosen.size:
            return None
        starts, lengths = surface[nearest[chosen]], lengths[chosen]
        steps = np.arange(0, lengths.max() + 6, RAY_STEP_MM)
        points = starts[:, None] + (wall[chosen] - starts)[:, None] / lengths[:, None, None] * steps[:, None]
        region = grid.region_around(points)
        voxels = grid.crop(region).to_voxels(points).transpose(2, 0, 1)
        dense = ndimage.map_coordinates(self.scan.tissue_hu(region), voxels, order=1, mode="nearest") > AERATED_HU
        free = ~dense & ~self._inside(mask, points)
        # The wall is thick: a ray that comes out into lung again has only met a vessel.
        through = ~(free & (steps >= lengths[:, None]) & (steps <= lengths[:, None] + 6)).any(axis=1)
        before = free & (steps < lengths[:, None])
        leaves = (self._inside(mask, points) * (steps + RAY_STEP_MM / 2)).max(axis=1)
        gaps = np.maximum((before * (steps + RAY_STEP_MM / 2)).max(axis=1) - leaves, 0)[through]
        gap = float(gaps.min()) if gaps.size else float(lengths.min())
        # The scan may end nearer than that, with the wall just beyond.
        edges = np.minimum(grid.to_voxels(surface).min(axis=0), grid.shape - grid.to_voxels(surface).max(axis=0))
        if gap > (edges * grid.spacing_mm).min() + TOUCHING_MM:
            return None
        return gap * (gap > TOUCHING_MM)

    def _inside(self, mask: Patch, points_lps: np.ndarray) -> np.ndarray:
        voxels = np.rint(self.scan.grid.to_voxels(points_lps)).astype(int) - region_bounds(mask.region)[0] + 1
        padded = np.pad(mask.values, 1)
        return np.asarray(padded[*np.moveaxis(np.clip(voxels, 0, np.array(padded.shape) - 1), -1, 0)])
