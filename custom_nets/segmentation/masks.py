"""From a view's probabilities to a mask on the scan's grid."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from custom_nets.geometry import Grid, Patch, bounding_region, joint_region
from custom_nets.prompts.prompt import Point, Prompt
from custom_nets.segmentation.look import Look


def probability_on(grid: Grid, look: Look) -> Patch:
    region = grid.region_around(
        look.view.crop(bounding_region(look.probability > 0.009 * look.probability.max())).corners_lps
    )
    return Patch(region, look.on(grid.crop(region)))


def cut_mask(probability: Patch, grid: Grid, volume_mm3: float, box: Grid | None) -> Patch | None:
    """The likeliest voxels, as many as make the volume, in one piece.

    A threshold would make a small nodule's volume depend on where the slices happen to fall.
    """
    values = probability.values
    count = min(max(round(volume_mm3 / grid.voxel_mm3), 1), values.size)
    mask = values >= max(np.partition(values, -count, axis=None)[-count], 0.1 * values.max(), 1e-9)
    if box is not None:
        mask[mask] = box.contains(grid.to_world(Patch(probability.region, mask).voxels()))
    return _without_islands(Patch(probability.region, mask).trimmed()) if mask.any() else None


def _without_islands(mask: Patch) -> Patch:
    """A thin bridge can fall between thick slices, so only pieces much smaller than the largest go."""
    pieces, count = ndimage.label(mask.values, np.ones((3, 3, 3)))
    if count < 2:
        return mask
    sizes = np.bincount(pieces[mask.values])
    return Patch(mask.region, (sizes >= 0.2 * sizes.max())[pieces]).trimmed()


def _joined(mask: Patch, grid: Grid, point_lps: Point) -> Patch:
    """The mask with the point's voxel, and with those on the shortest way there."""
    voxels, end = mask.voxels(), grid.nearest_voxels(point_lps)
    start = voxels[np.linalg.norm((voxels - end) * grid.spacing_mm, axis=1).argmin()]
    way = np.rint(np.linspace(start, end, 2 * np.abs(end - start).max() + 1)).astype(int)
    region = joint_region(mask.region, grid.clip(end, end + 1))
    values = mask.on(region)
    values[*(way - [part.start for part in region]).T] = True
    return Patch(region, values)


def obey_clicks(mask: Patch, grid: Grid, prompt: Prompt) -> Patch | None:
    """The network decides how far a correction reaches, but never about the clicked voxel itself."""
    for point in prompt.include_lps:
        mask = _joined(mask, grid, point)
    for point in prompt.exclude_lps:
        voxel = grid.nearest_voxels(point)
        clicked = Patch(grid.clip(voxel, voxel + 1), np.ones((1, 1, 1), dtype=bool))
        mask = Patch(mask.region, mask.values & ~clicked.on(mask.region))
    return mask.trimmed() if mask.values.any() else None
