"""Where the aerated lung is, on a coarse copy of a scan."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage

from custom_nets.geometry import Grid, bounding_region, make_region, to_lps_order
from custom_nets.scan import Scan
from custom_nets.segmentation.look import dilate

CELL_MM = 4.5
#: Lung is darker than the first. Gas, in the room or the bowel, is darker than the second.
AERATED_HU, GAS_HU = -400.0, -965.0
#: A scan that is narrower than this is a crop, in which anything as dense as lung is taken for it.
CROP_MM = 130.0
SMALLEST_ML = 5.0
NEIGHBOURS = np.abs(np.indices((3, 3, 3)) - 1).sum(axis=0) == 1
IN_PLANE = ndimage.generate_binary_structure(3, 1) & (np.arange(3) == 1)


@dataclass(frozen=True, eq=False)
class Lungs:
    """`air` leaves out nodules and the larger vessels. The axes of `grid` run left, back and up."""

    grid: Grid
    hu: np.ndarray
    air: np.ndarray

    @property
    def volume_ml(self) -> float:
        return int(self.air.sum()) * self.grid.voxel_mm3 / 1000

    @cached_property
    def filled(self) -> np.ndarray:
        """With the vessels and nodules that have lung around them."""
        closed = ~dilate(~dilate(self.air))
        around, _ = ndimage.label(np.pad(~closed, ((1, 1), (1, 1), (0, 0)), constant_values=True), IN_PLANE)
        return np.asarray(around[1:-1, 1:-1] != around[0, 0])

    def box(self, spacing_mm: float, margin_mm: float, multiple: int = 1) -> Grid:
        """A grid over the lungs, along the scan's own axes, with a multiple of `multiple` voxels on each."""
        part = self.grid.crop(self.grid.widen(bounding_region(self.air), margin_mm))
        shape = np.ceil(part.spacing_mm * part.shape / spacing_mm / multiple).astype(int) * multiple
        axes = part.affine_lps[:3, :3] / part.spacing_mm * spacing_mm
        return Grid.centred(tuple(shape.tolist()), part.corners_lps.mean(axis=0), axes)

    def within(self, point_lps: np.ndarray, reach_mm: float) -> bool:
        region = self.grid.widen(self.grid.region_around(point_lps), reach_mm)
        points = self.grid.crop(region).to_world(np.argwhere(self.air[region]))
        return bool((np.linalg.norm(points - point_lps, axis=1) <= reach_mm).any())


_KNOWN: WeakKeyDictionary[Scan, Lungs] = WeakKeyDictionary()


def lungs_of(scan: Scan) -> Lungs:
    """Worked out once for each `Scan`. If it shows no lung, `air` is empty."""
    if scan not in _KNOWN:
        hu, grid = _coarse_copy(scan)
        _KNOWN[scan] = Lungs(grid, hu, _aerated(hu, grid))
    return _KNOWN[scan]


def _coarse_copy(scan: Scan) -> tuple[np.ndarray, Grid]:
    """Single voxels, whose noise tells air from a scanner's padding. Any order of axes gives the same ones."""
    voxels, grid = to_lps_order(scan.voxels, scan.grid)
    steps = np.maximum(np.rint(CELL_MM / grid.spacing_mm), 1).astype(int)
    steps = np.minimum(steps, np.maximum(np.array(grid.shape) // 4, 1))
    first = make_region((np.array(grid.shape) - 1) % steps // 2, grid.shape)
    x, y, z = (slice(part.start, part.stop, int(step)) for part, step in zip(first, steps, strict=True))
    hu = Scan(voxels, grid.affine_lps, scan.info).hu((x, y, z))
    return np.fmin(np.fmax(hu, np.float32(-1100)), np.float32(300)), grid.crop((x, y, z))


def _aerated(hu: np.ndarray, grid: Grid) -> np.ndarray:
    flat = np.zeros(hu.shape, dtype=bool)
    flat[1:, 1:] = (hu[1:, 1:] <= -1000) & (hu[1:, 1:] == hu[:-1, 1:]) & (hu[1:, 1:] == hu[1:, :-1])
    padding = dilate(~dilate(~flat), 2) & (hu <= -1000)
    air, smooth = (hu < AERATED_HU) & ~padding, ndimage.uniform_filter(hu, 3)
    if (grid.spacing_mm * grid.shape)[:2].max() < CROP_MM:
        return np.asarray(air & (((smooth < AERATED_HU) & (smooth > GAS_HU)).mean() > 0.01))
    around = ndimage.maximum_filter(hu, footprint=NEIGHBOURS)
    vessels = (around < -500) & (hu > np.maximum(around, -1000) + 200)
    core = ~dilate(~(air | vessels))
    lung = _lung_pieces(core, hu, vessels, grid)
    # An open mouth, or a field of view that cuts a lung, can join the lungs to the room.
    if (vessels & core & ~lung).sum() > 50:
        lung |= _lung_pieces(core & (smooth > GAS_HU), hu, vessels, grid)
    for _ in range(5):
        lung = dilate(lung) & (air | vessels)
    return np.asarray(lung & air)


def _lung_pieces(core: np.ndarray, hu: np.ndarray, vessels: np.ndarray, grid: Grid) -> np.ndarray:
    """Lung has vessels in it, which the room, a mattress, the bowel and the sinuses have not."""
    pieces, count = ndimage.label(core)
    cells, specks, plain = (
        np.bincount(pieces[kind & core], minlength=count + 1) for kind in (core, vessels, (hu > -900) & (hu < -600))
    )
    ml = cells * grid.voxel_mm3 / 1000
    # Lung in which no vessel shows, as in a phantom, needs the right density and tissue around it.
    enclosed = ~np.isin(np.arange(count + 1), np.concatenate([pieces[[0, -1]].ravel(), pieces[:, [0, -1]].ravel()]))
    featureless = (plain > 0.7 * cells) & (ml > 100) & (enclosed | (cells > 0.2 * core.size))
    lung = ((specks >= np.maximum(0.003 * cells, 3)) & (ml > SMALLEST_ML)) | featureless
    return np.asarray((lung & (cells > 0.02 * cells[lung].max(initial=0)))[pieces])
