"""Moving a solid from its own grid to a scan's, with its volume kept."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from custom_nets.geometry import Grid, Patch, make_region, region_bounds, transform_points
from lungct.outlines.structure import Shape

#: Where a shift by part of a voxel is rounded up. Not a half, which real shifts hit and rounding errors then decide.
ROUND_UP_AT = 0.5013
MAX_BLUR_VOXELS = 32


def _same_voxels(to_scan: np.ndarray, extent: np.ndarray) -> bool:
    """Whether the voxels are the scan's, in any order. Whole slices may be shifted, as they are by a tilted gantry."""
    steps = to_scan[:3, :3]
    for through in range(3):
        whole = np.rint(steps)
        in_plane = np.delete(whole, through, axis=1)
        slid = in_plane.any(axis=1)
        if slid.sum() == 2 and np.abs(in_plane).sum() == 2 and abs(whole[~slid, through].item()) == 1:
            whole[slid, through] = steps[slid, through]
            if in_plane.any(axis=0).all() and (np.abs(steps - whole) @ extent).max() < 0.02:
                return True
    return False


def _shifted(shape: Shape, to_scan: np.ndarray) -> Patch:
    voxels = np.floor(transform_points(to_scan, shape.cover.voxels()) + 1 - ROUND_UP_AT).astype(np.int32)
    start, stop = voxels.min(axis=0), voxels.max(axis=0) + 1
    cover = np.zeros(stop - start, shape.cover.values.dtype)
    cover[tuple((voxels - start).T)] = shape.cover.values[shape.cover.values > 0]
    return Patch(make_region(start, stop), cover)


def _interpolated(shape: Shape, grid: Grid) -> Patch:
    """Roughly the share of each of the scan's voxels that the solid fills."""
    to_own = np.linalg.inv(shape.grid.affine_lps) @ grid.affine_lps
    # Blur by as much as a scan's voxel is wider than the solid's, so that nothing falls between the samples.
    widths = np.linalg.norm(to_own[:3, :3], axis=1).clip(max=MAX_BLUR_VOXELS)
    sigmas, margin = np.sqrt(np.maximum(widths**2 - 1, 0) / 12), np.ceil(widths).astype(int)
    start, stop = region_bounds(shape.cover.region)
    padded = make_region(start - margin, stop + margin)
    blurred = ndimage.gaussian_filter(shape.cover.on(padded).astype(np.float32), sigmas, mode="constant")
    own = shape.grid.crop(padded)
    corners = grid.to_voxels(own.corners_lps)
    region = make_region(np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0)) + 1)
    target = grid.crop(region)
    matrix = np.linalg.inv(own.affine_lps) @ target.affine_lps
    return Patch(region, ndimage.affine_transform(blurred, matrix, output_shape=target.shape, order=1))


def _fullest(cover: np.ndarray, count: int) -> np.ndarray:
    """The `count` fullest voxels. Among equals, those with the fullest neighbours."""
    if np.count_nonzero(cover) <= count:
        return cover > 0
    cover = cover.astype(np.float32)
    ranks = (cover + 1e-3 * ndimage.gaussian_filter(cover, 1, mode="constant")) * (cover > 0)
    mask = np.zeros(cover.shape, bool)
    mask.flat[np.argpartition(ranks, -count, axis=None)[-count:]] = True
    return mask


def regrid(shape: Shape, grid: Grid, taken: Sequence[Patch] = ()) -> Patch:
    """The voxels that the solid fills most, as many as make its volume, and none of those in `taken`.

    The region may reach beyond the grid.
    """
    to_scan = np.linalg.inv(grid.affine_lps) @ shape.grid.affine_lps
    same = _same_voxels(to_scan, np.array(shape.cover.values.shape))
    cover = _shifted(shape, to_scan) if same else _interpolated(shape, grid)
    for other in taken:
        cover.values[other.on(cover.region)] = 0
    count = round(float(shape.cover.values.sum(dtype=float)) if same else shape.volume_mm3 / grid.voxel_mm3)
    return Patch(cover.region, _fullest(cover.values, max(count, 1)))


def within(mask: Patch, grid: Grid) -> Patch | None:
    """The part of a mask that is on the grid, trimmed."""
    region = grid.clip(*region_bounds(mask.region))
    part = Patch(region, mask.on(region))
    if not part.values.any():
        return None
    part = part.trimmed()
    return Patch(part.region, part.values.copy())
