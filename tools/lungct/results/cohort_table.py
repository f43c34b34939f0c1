"""Keeping a cohort's table in step with a result that a person has changed."""

from __future__ import annotations

import csv
from pathlib import Path

from filelock import FileLock

from lungct.files import atomic_path
from lungct.own_files import OwnFile
from lungct.results.scan_result import ScanResult
from lungct.results.table import AGREEMENT_COLUMNS, COLUMNS, Cells
from lungct.tables import as_cell, as_text

START = "image,folder,id,status,"


def cohort_table(out: Path) -> OwnFile:
    return OwnFile(out / "nodules.csv", START)


def _read(out: Path) -> list[Cells]:
    """The cells exactly as they stand. There are none unless `batch` wrote the table."""
    path = cohort_table(out).path
    if not (path.is_file() and path.read_bytes().startswith(START.encode())):
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, restval=""))


def listed_cell(folder: Path, column: str) -> str:
    """What the cohort's table says of a result's scan, such as its `image` as the list gave it."""
    rows = (row for row in _read(folder.parent) if row["folder"] == as_cell(folder.name))
    return next((as_text(text) for row in rows for name, text in row.items() if str(name).casefold() == column), "")


def follow_result(folder: Path, result: ScanResult) -> None:
    """Replace the result's rows. Each keeps the user's own cells, and a new one gets those that all of them share."""
    if not cohort_table(folder.parent).path.exists():
        return
    with FileLock(folder.parent / ".nodules.csv.lock"):
        rows = _read(folder.parent)
        own = [row for row in rows if row["folder"] == as_cell(folder.name)]
        if not own:
            return
        ours = {*COLUMNS, *AGREEMENT_COLUMNS}
        shared = {name: text for name, text in own[0].items() if all(row[name] == text for row in own)}
        fresh = []
        for row in result.rows or [{"status": "no nodule", "note": "no findings are left"}]:
            cells = {name: "" if value is None else str(as_cell(value)) for name, value in row.items()}
            keys = (("centre_x_mm", "centre_y_mm", "centre_z_mm"), ("id",), ("mask_value",))
            old = next((r for key in keys for r in own if all(cells.get(k) and r[k] == cells[k] for k in key)), shared)
            fresh.append({name: text for name, text in old.items() if name not in ours} | cells)
        at = rows.index(own[0])
        rows = [*rows[:at], *fresh, *(row for row in rows[at:] if row["folder"] != own[0]["folder"])]
        table = cohort_table(folder.parent)
        with (
            table.writing() as path,
            atomic_path(path) as partial,
            partial.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.DictWriter(file, list(dict.fromkeys([*own[0], *fresh[0]])), extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
