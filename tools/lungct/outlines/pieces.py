"""Telling apart the nodules that one structure holds."""

from __future__ import annotations

import numpy as np
from scipy import ndimage, spatial

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, Patch
from lungct.outlines.label_maps import value_masks

#: Pieces whose voxel centres come this close are one nodule.
JOIN_MM = 3.01
#: So is a speck of up to this share of a piece's volume, within this distance of it.
SPECK_SHARE, SPECK_MM = 0.05, 10.0
MAX_PIECES = 5000


def group_pieces(mask: Patch, grid: Grid, join_mm: float = JOIN_MM) -> list[Patch]:
    """A mask for each group of nearby pieces."""
    numbered, count = ndimage.label(mask.values, np.ones((3, 3, 3)))
    if count == 1:
        return [mask]
    if count > MAX_PIECES:
        raise InputError(f"a mask of nodules is in {count:,} separate pieces, more than the limit of {MAX_PIECES:,}")
    pieces = value_masks(Patch(mask.region, numbered))
    points = {number: grid.to_world(piece.voxels()) for number, piece in pieces.items()}
    order = sorted(points, key=lambda n: -len(points[n]))
    low, high = (np.array([end(points[n], axis=0) for n in order]) for end in (np.min, np.max))
    group, trees = np.arange(count + 1, dtype=numbered.dtype), {}
    for rank, number in enumerate(order):
        apart = np.maximum(low[:rank] - high[rank], low[rank] - high[:rank]).max(axis=1)
        for other in (order[near] for near in np.flatnonzero(apart < max(join_mm, SPECK_MM))):
            if other not in trees:
                trees[other] = spatial.KDTree(points[other])
            is_speck = len(points[number]) <= SPECK_SHARE * len(points[other])
            reach_mm = max(join_mm, SPECK_MM * is_speck)
            if trees[other].query(points[number], distance_upper_bound=reach_mm)[0].min() < np.inf:
                group[number] = group[other]
                break
    return list(value_masks(Patch(mask.region, group[numbered])).values())
