"""One entry point for every format of outlines."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, Patch
from custom_nets.scan import Scan
from lungct.files import PathLike
from lungct.outlines.choice import choose, describe
from lungct.outlines.fit import check_inside, check_source, stands_out
from lungct.outlines.label_maps import read_label_map
from lungct.outlines.organs import judge
from lungct.outlines.pieces import JOIN_MM, group_pieces
from lungct.outlines.regrid import regrid, within
from lungct.outlines.structure import Drawing, Shape, Structure
from lungct.scans.read import VOLUME_SUFFIXES

#: A file that tells several nodules apart is believed, unless the pieces of one are further apart than this.
NUMBERED_JOIN_MM = 20.0
#: Two outlines that share more than this much of the smaller are of one nodule.
MAX_OVERLAP = 0.5


@dataclass(frozen=True, eq=False)
class Outline:
    """One nodule of a file.

    Attributes:
        name: its structure's name or else number, with "-1", "-2"... if that would not be unique.
        number: its structure's label value, segment number or ROI number.
        mask: on the scan's grid. It is not empty, and overlaps no other nodule's.
        drawn_mm3: its volume in the file, before it was moved to the scan's grid.
        doubts: reasons to review it.
    """

    name: str
    number: int
    mask: Patch
    drawn_mm3: float
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outlines:
    """A file's nodules, in the file's order, and what the user should know of the file as a whole."""

    nodules: tuple[Outline, ...]
    notes: tuple[str, ...] = ()


def _open(path: Path, scan: Scan) -> Drawing:
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a mask file" if path.is_dir() else f"{path} does not exist")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty")
    if path.name.lower().endswith(VOLUME_SUFFIXES):
        return read_label_map(path)
    from lungct.outlines.dicom import read_dicom_drawing  # A NIfTI user does not wait for pydicom.

    return read_dicom_drawing(path, scan)


def list_structures(path: PathLike, scan: Scan) -> list[str]:
    """A line for each structure: its number and name, and its volume or why it is no nodule."""
    drawing = _open(Path(path), scan)
    return [describe(structure, judge(structure, scan, drawing.ours)) for structure in drawing.structures]


def read_outlines(path: PathLike, scan: Scan, structure: str = "") -> Outlines:
    """The nodules in a NIfTI, NRRD, MetaImage, DICOM SEG or RTSTRUCT file that lies in the scan's world frame.

    Args:
        structure: a name, a number, a pattern such as `GTV*`, or several with commas. A file that holds anything
            but nodules needs it.

    Raises:
        InputError: the file is damaged, is of another scan, or holds organs. `EmptyMaskError` if it holds nothing.
    """
    drawing = _open(Path(path), scan)
    chosen = choose(drawing, scan, structure, path)
    join_mm = JOIN_MM if len(chosen) == 1 else NUMBERED_JOIN_MM
    pieces = [(one, piece) for one in chosen for piece in _pieces(one, None if drawing.ours else join_mm, path)]
    check_inside([piece for _, piece in pieces], scan.grid, path)
    nodules: list[Outline] = []
    notes = []
    for name, (one, piece) in zip(_unique([one.title for one, _ in pieces]), pieces, strict=True):
        nodule = _place(name, one, piece, scan.grid, nodules, path)
        if nodule is None:
            notes.append(f"Left out the outline {name!r}, which has no voxel of its own in the scan.")
        else:
            reason = chosen[one].reason
            nodules.append(_doubted(nodule, f"the structure is {reason}") if reason else nodule)
    seen = [stands_out(nodule.mask, scan) for nodule in nodules]
    doubts = check_source(drawing, scan, seen, path)
    unseen = "nothing in the outline stands out from lung around it: check that it was drawn on this scan"
    return Outlines(
        tuple(_doubted(n, *doubts, *([] if shown else [unseen])) for n, shown in zip(nodules, seen, strict=True)),
        tuple(notes),
    )


def read_values(path: PathLike, grid: Grid) -> dict[int, Patch]:
    """Each value of a label map on `grid`, as it is: not split into pieces, and not checked for organs."""
    shapes = {one.number: one.shape for one in read_label_map(Path(path)).structures if one.shape}
    if shapes:
        check_inside(list(shapes.values()), grid, path)
    masks: dict[int, Patch] = {}
    for value, shape in shapes.items():
        if mask := within(regrid(shape, grid, list(masks.values())), grid):
            masks[value] = mask
    return masks


def _doubted(nodule: Outline, *doubts: str) -> Outline:
    return replace(nodule, doubts=nodule.doubts + doubts)


def _pieces(structure: Structure, join_mm: float | None, path: object) -> list[Shape]:
    shape = structure.shape
    assert shape is not None
    if join_mm is None:
        return [shape]
    try:
        groups = group_pieces(Patch(shape.cover.region, shape.cover.values > 0), shape.grid, join_mm)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return [Shape(shape.grid, Patch(group.region, shape.cover.on(group.region) * group.values)) for group in groups]


def _unique(titles: list[str]) -> list[str]:
    names: list[str] = []
    for title in titles:
        name, count = title, 0
        while name in names or (name in titles and (count or titles.count(title) > 1)):
            count += 1
            name = f"{title}-{count}"
        names.append(name)
    return names


def _place(
    name: str, structure: Structure, piece: Shape, grid: Grid, earlier: list[Outline], path: object
) -> Outline | None:
    """A voxel that two outlines share goes to the earlier one."""
    mask, doubts = regrid(piece, grid), []
    whole, taken = int(mask.values.sum()), []
    for other in earlier:
        if all(a.start < b.stop and b.start < a.stop for a, b in zip(mask.region, other.mask.region, strict=True)):
            taken.append(other)
            shared = (other.mask.on(mask.region) & mask.values).sum()
            if other.number != structure.number and shared > MAX_OVERLAP * min(whole, other.mask.values.sum()):
                raise InputError(
                    f"{path} outlines one place twice, as {other.name!r} and {name!r}. Pick one with --structure"
                )
    if taken:
        mask = regrid(piece, grid, [other.mask for other in taken])
        if lost := whole - int(mask.values.sum()):
            doubts.append(f"{lost} of its voxels are counted with another outline, which has them too")
    part = within(mask, grid)
    if part is None:
        return None
    if (beyond := 1 - np.count_nonzero(part.values) / np.count_nonzero(mask.values)) > 0:
        doubts.append(f"{max(beyond, 0.01):.0%} of the outline is beyond the scan, and is not measured")
    return Outline(name, structure.number, part, piece.volume_mm3, tuple(doubts))
