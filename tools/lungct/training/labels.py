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
from lungct.training.datalist import Entry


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


def read_nodules(entry: Entry, scan: Scan) -> tuple[np.ndarray, list[Patch]]:
    """An entry's label on the scan's grid, and the nodules in it to train on. One with a lung or a heart is refused.

    There is a nodule for each value or, in a mask with one value, for each group of nearby pieces. If the entry names
    a `value`, the others are neighbours, which the crop may cut off.
    """
    label = read_label(entry["label"], scan.grid)
    masks = value_masks(Patch(scan.grid.whole, label))
    if "value" in entry:
        masks = {value: mask for value, mask in masks.items() if value == entry["value"]}
    for structure in label_drawing(masks, scan.grid).structures:
        if reason := judge(structure, scan).reason:
            raise InputError(
                f"{entry['label']} labels more than nodules: its value {structure.number} is {reason}. "
                "Pick the nodules with `nodules prepare masks --structure`"
            )
    nodules = list(masks.values())
    return label, group_pieces(nodules[0], scan.grid) if len(nodules) == 1 else nodules
