"""Reading a label file as separate nodules."""

from __future__ import annotations

import numpy as np
from scipy import ndimage, spatial

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, Patch, bounding_region, lps_order, make_region, region_bounds, to_lps_order
from lungct.files import PathLike
from lungct.scans.read import read_volume

#: In a binary mask, pieces whose voxel centres come this close are one nodule.
JOIN_MM = 3.01
#: So is a speck of up to this share of a piece's volume, within this distance of it.
SPECK_SHARE, SPECK_MM = 0.05, 10.0


def read_label(path: PathLike, grid: Grid) -> np.ndarray:
    """The whole numbers of a mask that must lie on `grid`, in whichever order it stores the axes."""
    label = read_volume(path)
    values, found = to_lps_order(label.voxels, label.grid)
    order, flipped = lps_order(grid)
    values = np.flip(values, tuple(np.flatnonzero(flipped))).transpose(np.argsort(order))
    wanted = to_lps_order(np.broadcast_to(0, grid.shape), grid)[1]
    if (
        found.shape != wanted.shape
        or np.abs(found.corners_lps - wanted.corners_lps).max() > 0.2 * grid.spacing_mm.min()
    ):
        raise InputError(
            f"{path} is not on its image's grid: it has {label.grid.shape} voxels of "
            f"{label.grid.spacing_mm.round(3).tolist()} mm from {label.affine_lps[:3, 3].round(2).tolist()}, the image "
            f"{grid.shape} of {grid.spacing_mm.round(3).tolist()} mm from {grid.affine_lps[:3, 3].round(2).tolist()}"
        )
    if (label.info.slope, label.info.intercept) != (1, 0):
        values = values * np.float32(label.info.slope) + np.float32(label.info.intercept)
    if values.dtype.kind == "f":
        whole = np.rint(values)
        if not np.allclose(values, whole, atol=0.01):
            raise InputError(f"{path} is not a mask: its values are not whole numbers")
        values = whole.astype(np.int32)
    if values.min() < 0:
        raise InputError(f"{path} is not a mask: it has negative values")
    return values


def split_nodules(label: np.ndarray, grid: Grid) -> list[Patch]:
    """A nodule for each value or, in a mask with one value, for each group of nearby pieces."""
    if not label.any():
        return []
    outer = bounding_region(label)
    inner, offset = label[outer], region_bounds(outer)[0]
    values = np.unique(inner[inner > 0])
    numbered = np.searchsorted(values, inner, side="right") if len(values) > 1 else _group_pieces(inner > 0, grid)
    return [
        Patch(make_region(*(np.array(region_bounds(region)) + offset)), numbered[region] == number)
        for number, region in enumerate(ndimage.find_objects(numbered), start=1)
        if region is not None
    ]


def _group_pieces(mask: np.ndarray, grid: Grid) -> np.ndarray:
    pieces, count = ndimage.label(mask, np.ones((3, 3, 3)))
    if count == 1:
        return np.asarray(pieces)
    points = {
        number: grid.to_world(Patch(region, pieces[region] == number).voxels())
        for number, region in enumerate(ndimage.find_objects(pieces), start=1)
    }
    group = np.arange(count + 1, dtype=pieces.dtype)
    larger: dict[int, spatial.KDTree] = {}
    for number in sorted(points, key=lambda n: -len(points[n])):
        for other, tree in larger.items():
            reach_mm = SPECK_MM if len(points[number]) <= SPECK_SHARE * tree.n else JOIN_MM
            if tree.query(points[number], distance_upper_bound=reach_mm)[0].min() < np.inf:
                group[number] = group[other]
                break
        larger[number] = spatial.KDTree(points[number])
    return np.asarray(group[pieces])
