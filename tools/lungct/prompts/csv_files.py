"""Prompts from a table's rows: plain, LUNA16's, LNDb's, Slicer's and our own results'."""

from __future__ import annotations

from collections.abc import Sequence

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Point, Prompt, as_point
from lungct.tables import Row

SLICER_RAS, SLICER_LPS = ("r", "a", "s"), ("l", "p", "s")
CENTRE = ("centre_x_mm", "centre_y_mm", "centre_z_mm")
#: The columns that hold a point. A table that has several of these is read by the first.
POINT_LAYOUTS = (("x", "y", "z"), ("coordx", "coordy", "coordz"), SLICER_RAS, SLICER_LPS, CENTRE)
#: The columns that hold a scan's path, likewise.
SCAN_COLUMNS = (
    "image",
    "path",
    "filename",
    "scan",
    "file",
    "file_name",
    "filepath",
    "file_path",
    "imagepath",
    "image_path",
)
SIZE_COLUMNS = ("diameter_mm", "diametermm", "diameter")
#: The columns that a prompt is made from, which need not be carried into a table of results.
PROMPT_COLUMNS = (*(name for layout in POINT_LAYOUTS for name in layout), "id", "click", *SIZE_COLUMNS)


def scan_column(row: Row) -> str | None:
    return next((name for name in SCAN_COLUMNS if name in row.cells), None)


def _layout(row: Row) -> tuple[str, ...]:
    return next((layout for layout in POINT_LAYOUTS if set(layout) <= set(row.cells)), ())


def has_point(row: Row) -> bool:
    return any(map(row.text, _layout(row)))


def frame_of(rows: Sequence[Row], frame: str) -> str:
    """The frame of these rows' prompts: LPS if their columns' names give them one, and otherwise the user's."""
    return "lps" if rows and _layout(rows[0]) in (SLICER_RAS, SLICER_LPS, CENTRE) else frame


def prompts_from_rows(rows: Sequence[Row]) -> list[Prompt]:
    return [prompt for prompt, _ in prompts_with_rows(rows)]


def prompts_with_rows(rows: Sequence[Row]) -> list[tuple[Prompt, Row]]:
    """A nodule for each row, with that row. With a `click` column, rows that share an id are one nodule's clicks."""
    found: list[tuple[Prompt, Row]] = []
    with_id: dict[str, list[int]] = {}
    corrections = []
    for row in filter(_is_nodule, rows):
        point, name, click = _point(row), _name(row), row.text("click").casefold()
        if click not in ("", "include", "exclude"):
            raise InputError(f"{row.where}: click must be include or exclude, but is {click!r}")
        if click and name in with_id:
            prompt, first = found[with_id[name][0]]
            found[with_id[name][0]] = prompt.corrected(point, include=click == "include"), first
            corrections.append((row, name, click))
        elif click == "exclude":
            raise InputError(f"{row.where}: an exclude click must follow a row with the same id that is on the nodule")
        else:
            with_id.setdefault(name, []).append(len(found))
            size_mm = next((max(row.number(column), 0) for column in SIZE_COLUMNS if row.text(column)), 0)
            found.append((Prompt(point, name, size_mm=size_mm), row))
    for row, name, click in corrections:
        if len(with_id[name] if name else found) > 1:
            fault = f"the id {name!r}, which several nodules have" if name else "no id, and there are several nodules"
            raise InputError(f"{row.where}: the {click} click has {fault}. Give it and its nodule an id of their own")
    return found


def _point(row: Row) -> Point:
    x, y, z = map(row.number, _layout(row))
    return as_point((-x, -y, z) if _layout(row) == SLICER_RAS else (x, y, z))


def _name(row: Row) -> str:
    if row.text("id"):
        return row.text("id")
    if _layout(row) in (SLICER_RAS, SLICER_LPS):
        return row.text("label")
    # LNDb numbers findings by reader, except in the table that joins the readers.
    if row.text("radid") and "radfindingid" not in row.cells:
        return f"rad{row.text('radid')}-{row.text('findingid')}"
    return row.text("findingid")


def _is_nodule(row: Row) -> bool:
    """False for LNDb's non-nodules, Slicer's unplaced points, and our own rows with no nodule or a rejected one."""
    if "lndbid" in row.cells and row.text("nodule"):
        return row.number("nodule") != 0
    if _layout(row) in (SLICER_RAS, SLICER_LPS):
        return row.text("defined").casefold() not in ("0", "false")
    return not (CENTRE[0] in row.cells and (not has_point(row) or row.text("decision") == "rejected"))
