"""Prompts from tables: plain, LUNA16's and LNDb's."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt, as_point
from lungct.scans.read import scan_name
from lungct.tables import Row, read_table

LAYOUTS = (("x", "y", "z"), ("seriesuid", "coordX", "coordY", "coordZ"))


def prompts_from_rows(rows: Sequence[Row]) -> list[Prompt]:
    """A nodule for each row. With a `click` column, the rows that share an id are one nodule's clicks."""
    prompts: list[Prompt] = []
    first_with_id: dict[str, int] = {}
    for row in rows:
        point = as_point([row.number(axis if "x" in row.cells else f"coord{axis}") for axis in "xyz"])
        name, click = row.text("id") or _finding(row), row.text("click").casefold()
        if click not in ("", "include", "exclude"):
            raise InputError(f"{row.where}: click must be include or exclude, but is {click!r}")
        if click and name in first_with_id:
            index = first_with_id[name]
            prompts[index] = prompts[index].corrected(point, include=click == "include")
        elif click == "exclude":
            raise InputError(f"{row.where}: an exclude click must follow a row with the same id that is on the nodule")
        else:
            first_with_id.setdefault(name, len(prompts))
            prompts.append(
                Prompt(point, name, size_mm=max(row.number("diameter_mm"), 0) if row.text("diameter_mm") else 0)
            )
    return prompts


def _finding(row: Row) -> str:
    """LNDb numbers findings by reader, except in the table that joins the readers."""
    if row.text("radid") and "radfindingid" not in row.cells:
        return f"rad{row.text('radid')}-{row.text('findingid')}"
    return row.text("findingid")


def listed_path(text: str, table: Path) -> Path:
    """A path in a table is relative to the table or, if nothing is there, to the working directory."""
    beside = table.parent / Path(text).expanduser()
    return (beside if beside.exists() or not Path(text).exists() else Path(text)).resolve()


def naming_scan(listed: Sequence[str], table: Path, scan: Path | None) -> set[str]:
    """Those of the listed paths that mean this scan: by where it is or, failing that, by its name."""
    distinct = set(listed) - {""}
    if scan is None:
        matches = distinct
    else:
        resolved = scan.resolve()
        exact = {text for text in distinct if listed_path(text, table) == resolved}
        if exact:
            return exact
        matches = {text for text in distinct if scan_name(text.replace("\\", "/")) == scan_name(scan)}
    if len(matches) > 1:
        raise InputError(f"{table} lists several scans that could be this one: {', '.join(sorted(matches)[:5])}")
    return matches


def read_csv_prompts(path: Path, scan: Path | None, series_uid: str, one_of_many: bool) -> list[Prompt]:
    rows = read_table(path, LAYOUTS)
    if not rows:
        raise InputError(f"{path} has a header, but no points")
    name = "" if scan is None else scan_name(scan)
    if "image" in rows[0].cells:
        mine = naming_scan([row.required("image") for row in rows], path, scan)
        rows = [row for row in rows if row.text("image") in mine]
    elif "seriesuid" in rows[0].cells:
        rows = [row for row in rows if row.required("seriesuid").casefold() in (name.casefold(), series_uid)]
    elif "lndbid" in rows[0].cells:
        rows = [row for row in rows if f"lndb-{int(row.number('lndbid')):04d}" == name.casefold()]
    elif one_of_many:
        raise InputError(f"{path} needs an `image` column to say which scan each point belongs to")
    if not rows and not one_of_many:
        raise InputError(f"{path} has no row for the scan {name or series_uid}")
    return prompts_from_rows([row for row in rows if not _lndb_non_nodule(row)])


def _lndb_non_nodule(row: Row) -> bool:
    return "lndbid" in row.cells and bool(row.text("nodule")) and row.number("nodule") == 0
