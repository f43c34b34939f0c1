"""The small cube of a scan that a network sees. Training and inference both make it here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from custom_nets.geometry import Grid, Region, lps_order, make_affine, region_bounds
from custom_nets.networks import channels
from custom_nets.prompts.prompt import Point, Prompt
from custom_nets.scan import Scan

WINDOW_HU = (-1000.0, 400.0)
SEED_DECAY_MM = 6.0
CORRECTION_DECAY_MM = 3.0
#: In views coarser than this, clicks fade as if they had it, so that they still cover a few voxels.
COARSEST_ENCODED_MM = 1.5


def windowed(hu: np.ndarray) -> np.ndarray:
    return np.asarray(np.clip((hu - WINDOW_HU[0]) / (WINDOW_HU[1] - WINDOW_HU[0]), 0, 1))


@dataclass(frozen=True)
class Framing:
    """How large a view is, and how it is zoomed.

    Args:
        size: voxels along x, y and z.
        spacing_mm: voxel size while the nodule's size is unknown.
        zoom: whether a view of a nodule of known size is zoomed to fit it.
        context_mm: how much wider than the nodule a zoomed view is.
        fill: the most of a zoomed view's width that the nodule takes.
        scale_channel: whether the network reads the voxel size, as the scout does.
    """

    size: Sequence[int] = (32, 32, 32)
    spacing_mm: float = 1.1
    zoom: bool = True
    context_mm: float = 14.0
    fill: float = 0.75
    scale_channel: bool = False

    def fitted_spacing_mm(self, length_mm: float) -> float:
        """The voxel size for a view centred on a nodule of this length."""
        if not self.zoom:
            return self.spacing_mm
        return max((length_mm + self.context_mm) / (min(self.size) - 2), length_mm / (self.fill * min(self.size)))

    def encode(
        self, hu: np.ndarray, outside: np.ndarray, view: Grid, prompt: Prompt, magnification: float = 1.0
    ) -> np.ndarray:
        """The network's input channels. `magnification` presents the view as coarser than it is."""
        true_mm = float(view.spacing_mm[0]) * magnification
        voxel_mm = min(true_mm, COARSEST_ENCODED_MM)
        x = np.zeros((channels.IN_CHANNELS + self.scale_channel, *view.shape), dtype=np.float32)
        x[channels.IMAGE] = windowed(hu) * ~outside
        x[channels.OUTSIDE] = outside
        x[channels.SCALE :] = np.log(true_mm) / 2
        for channel, points, decay_mm in (
            (channels.SEED, (prompt.point_lps,), SEED_DECAY_MM),
            (channels.INCLUDE, prompt.include_lps, CORRECTION_DECAY_MM),
            (channels.EXCLUDE, prompt.exclude_lps, CORRECTION_DECAY_MM),
        ):
            for point in points:
                np.maximum(x[channel], np.exp(distances(view, point) * (-voxel_mm / decay_mm)), out=x[channel])
        return x


def region_for(grid: Grid, view: Grid) -> Region:
    """The voxels to read for a view. A coarse view skips some, so that it costs no more than a fine one."""
    steps = np.maximum(np.rint(view.spacing_mm.min() / (1.5 * grid.spacing_mm)), 1).astype(int)
    start, stop = region_bounds(grid.region_around(view.corners_lps))
    x, y, z = map(
        slice, (start // steps * steps).tolist(), np.minimum(stop + steps - 1, grid.shape).tolist(), steps.tolist()
    )
    return x, y, z


def _index_field(matrix: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """`matrix` applied to every index of a grid, as (3, X, Y, Z)."""
    m = matrix.astype(np.float32)[:3, :, None, None, None]
    i, j, k = (np.arange(n, dtype=np.float32) for n in shape)
    return np.asarray(m[:, 0] * i[:, None, None] + m[:, 3] + m[:, 1] * j[:, None] + m[:, 2] * k)


def _resample_aligned(
    values: torch.Tensor, matrix: np.ndarray, shape: Sequence[int], mirror: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Between grids with parallel axes, each axis is one matrix product, which is many times faster."""
    order = np.abs(matrix[:3, :3]).argmax(axis=0)
    values, outside = values.permute(0, *(order + 1)), []
    for axis, count in enumerate(shape):
        size, place = values.shape[1], matrix[order[axis], axis] * np.arange(count) + matrix[order[axis], 3]
        folded = np.abs((place - 1) % 4 - 2) - 1 if mirror else place
        index = np.clip((folded + 1) * size / 2 - 0.5, 0, size - 1)
        weights = np.maximum(1 - np.abs(np.arange(size)[:, None] - index), 0).astype(np.float32)
        values = torch.tensordot(values, torch.from_numpy(weights), ([1], [0]))
        outside.append(np.abs(place) > 1 + 1e-6)
    return values.numpy(), outside[0][:, None, None] | outside[1][:, None] | outside[2]


def resample(values: np.ndarray, source: Grid, target: Grid, mirror: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate (C, X, Y, Z) values linearly. Also returns where `target` is outside `source`.

    There, the edge is repeated, or the source is seen in a `mirror`.
    """
    size = np.array(source.shape)
    to_unit_cube = make_affine(np.diag(2 / size), 1 / size - 1) @ source.to_index @ target.affine_lps
    values = np.ascontiguousarray(values, dtype=np.float32)
    if np.count_nonzero(np.abs(to_unit_cube[:3, :3]) > 1e-9) == 3:
        return _resample_aligned(torch.from_numpy(values), to_unit_cube, target.shape, mirror)
    field = _index_field(to_unit_cube[[2, 1, 0, 3]], target.shape)
    result = F.grid_sample(
        torch.from_numpy(values)[None],
        torch.from_numpy(field).permute(1, 2, 3, 0)[None],
        padding_mode="reflection" if mirror else "border",
        align_corners=False,
    )
    return result[0].numpy(), np.abs(field).max(axis=0) > 1


def sample(scan: Scan, view: Grid, mirror: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """A view's Hounsfield units, and where it is outside the scan."""
    region = region_for(scan.grid, view)
    # Head to foot first, as most scans lie in memory, which is several times faster for a large view.
    order = lps_order(scan.grid)[0][::-1]
    part = Scan(scan.voxels[region].transpose(order), scan.grid.crop(region).affine_lps[:, [*order, 3]], scan.info)
    hu, outside = resample(part.tissue_hu(part.grid.whole)[None], part.grid, view, mirror)
    return hu[0], outside


def distances(view: Grid, point_lps: Point) -> np.ndarray:
    """Each voxel's distance from a point, in voxels."""
    x, y, z = (
        (np.arange(n, dtype=np.float32) - np.float32(c)) ** 2
        for n, c in zip(view.shape, view.to_voxels(point_lps), strict=True)
    )
    return np.asarray(np.sqrt(x[:, None, None] + y[:, None] + z))


def presence_weights(inputs: np.ndarray) -> np.ndarray:
    """How much each voxel's presence logit counts: those at the seed most, and none beyond 4 mm."""
    return np.asarray(np.square(np.maximum(inputs[channels.SEED] - 0.5, 0)))
