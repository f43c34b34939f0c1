"""Reading a label file as separate nodules."""

from __future__ import annotations

import numpy as np

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, Patch, lps_order, to_lps_order
from custom_nets.scan import Scan
from lungct.files import PathLike
from lungct.outlines.label_maps import label_drawing, value_masks, whole_numbers
from lungct.outlines.organs import judge
from lungct.outlines.pieces import group_pieces
from lungct.scans.read import read_volume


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
    return whole_numbers(values, label, path)


def read_nodule_label(path: PathLike, scan: Scan) -> np.ndarray:
    """A label on the scan's grid, in which every value is a nodule. One that holds a lung or a heart is refused."""
    label = read_label(path, scan.grid)
    for structure in label_drawing(value_masks(Patch(scan.grid.whole, label)), scan.grid).structures:
        if reason := judge(structure, scan).reason:
            raise InputError(
                f"{path} labels more than nodules: its value {structure.number} is {reason}. "
                "Pick the nodules with `nodules prepare masks --structure`"
            )
    return label


def split_nodules(label: np.ndarray, grid: Grid) -> list[Patch]:
    """A nodule for each value or, in a mask with one value, for each group of nearby pieces."""
    masks = list(value_masks(Patch(grid.whole, label)).values())
    return group_pieces(masks[0], grid) if len(masks) == 1 else masks
