"""The scans of a cohort, each with its prompts."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt
from lungct.files import read_json
from lungct.prompts.csv_files import (
    CENTRE,
    POINT_LAYOUTS,
    SCAN_COLUMNS,
    frame_of,
    has_point,
    prompts_with_rows,
    scan_column,
)
from lungct.prompts.detector import detection_prompts
from lungct.prompts.files import expecting_prompts
from lungct.prompts.paths import listed_path
from lungct.results.folder import RECORD
from lungct.results.identity import Source
from lungct.results.imports import MaskFile
from lungct.results.table import AGREEMENT_COLUMNS, COLUMNS
from lungct.scans.itk_files import data_file
from lungct.scans.read import ITK_SUFFIXES, NIFTI_SUFFIXES
from lungct.tables import Row, read_table

#: The columns that say where a scan's nodules are.
GIVEN = (*POINT_LAYOUTS, ("mask",))
COORDINATE = re.compile(r"(coord|cent(er|re)|pos|point|lps|ras|world|voxel)?[_.-]?[xyz]([_.-]?(mm|coord|pos|lps|ras))?")


@dataclass
class Job:
    """One scan.

    Attributes:
        listed: its path as the list gives it.
        rows: the user's own cells in each of its rows, by the row's number among them, from 1.
        prompt_rows: the number of each prompt's first row.
        finds: the list gives no points or masks, so the finder looks for the nodules.
        patient, date: if the list has both columns.
    """

    image: Path
    listed: str
    series: str = ""
    frame: str = "lps"
    prompts: list[Prompt] = field(default_factory=list)
    prompt_rows: list[int] = field(default_factory=list)
    masks: list[MaskFile] = field(default_factory=list)
    rows: dict[int, dict[str, str]] = field(default_factory=dict)
    finds: bool = False
    patient: str = ""
    date: str = ""

    @property
    def source(self) -> Source:
        return Source(self.image, self.series)

    def cells(self, row: int) -> dict[str, str]:
        """The user's cells for a nodule. One that is in no row gets those on which all of the scan's rows agree."""
        if row in self.rows:
            return self.rows[row]
        first, *others = self.rows.values() or [{}]
        return {name: text for name, text in first.items() if all(other.get(name) == text for other in others)}


def file_stamps(path: Path) -> list[tuple[str, int, int, int]]:
    """Changes whenever one of a scan's files does, even if the new file keeps the old one's size and date."""
    if not path.exists():
        return []
    files = [path]
    if path.is_dir():
        results = {record.parent for record in path.rglob(RECORD)}
        files = [file for file in sorted(path.rglob("[!.]*")) if file.parent not in results and file.suffix != ".csv"]
    elif path.suffix.lower() in ITK_SUFFIXES:
        files.append(data_file(path)[0])
    elif not path.name.lower().endswith(NIFTI_SUFFIXES):  # One slice of a DICOM series.
        files = sorted(path.parent.iterdir())
    stats = [(file.name, file.stat()) for file in files if file.is_file()]
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def read_cohort(path: Path, min_score: float | None, frame: str = "lps", structure: str = "") -> list[Job]:
    """In the order of first mention. A scan's rows need not be together."""
    min_score = 0.5 if min_score is None else min_score
    jobs = _detections(path, min_score) if path.suffix.lower() == ".json" else _table(path, frame, structure)
    if not jobs:
        raise InputError(f"{path} lists no scans")
    return jobs


def _detections(path: Path, min_score: float) -> list[Job]:
    """A detector's boxes are in LPS, whatever frame was asked for."""
    jobs: dict[Path, Job] = {}
    with expecting_prompts(path):
        for result in read_json(path):
            image = listed_path(result["image"], path)
            job = jobs.setdefault(image, Job(image, result["image"]))
            job.prompts += detection_prompts(result, min_score)
            job.prompt_rows = [0] * len(job.prompts)
    return list(jobs.values())


def _read_list(path: Path) -> list[Row]:
    """A list with a column that looks like part of a point was meant to have points, and is not given to the finder."""
    rows = read_table(path, [(scan,) for scan in SCAN_COLUMNS])
    if rows and any(COORDINATE.fullmatch(name) for name in rows[0].cells):
        return read_table(path, [(scan, *what) for scan in SCAN_COLUMNS for what in GIVEN])
    return rows


def _table(path: Path, frame: str, structure: str) -> list[Job]:
    groups: dict[tuple[Path, str], list[Row]] = defaultdict(list)
    for row in _read_list(path):
        groups[listed_path(_listed(row), path), row.text("series")].append(row)
    jobs = []
    for (image, series), rows in groups.items():
        job = Job(image, _listed(rows[0]), series, frame_of(rows, frame))
        job.rows = {number: _own_cells(row) for number, row in enumerate(rows, start=1)}
        jobs.append(job)
        if {"patient", "date"} <= rows[0].cells.keys():
            job.patient, job.date = _agreed(rows, "patient"), _agreed(rows, "date")
        # Of a patient's scans, those after the first need no point.
        blank = job.patient and not any(has_point(row) or row.text("mask") or CENTRE[0] in row.cells for row in rows)
        if blank or not any(set(layout) <= rows[0].cells.keys() for layout in GIVEN):
            job.finds = True
            continue
        numbers = {row.where: number for number, row in enumerate(rows, start=1)}
        for prompt, row in prompts_with_rows([row for row in rows if has_point(row) or "mask" not in row.cells]):
            job.prompts.append(prompt)
            job.prompt_rows.append(numbers[row.where])
        wanted: dict[tuple[Path, str], list[tuple[int, Row]]] = defaultdict(list)
        for number, row in enumerate(rows, start=1):
            if "mask" in row.cells and (row.text("mask") or not (has_point(row) or CENTRE[0] in row.cells)):
                file = listed_path(row.required("mask"), path)
                wanted[file, row.text("structure") or structure].append((number, row))
        # A mask that stands in several rows holds several nodules, which their points tell apart.
        job.masks = [
            MaskFile(*key, id="" if others else row.text("id"), list_row=0 if others else number)
            for key, ((number, row), *others) in wanted.items()
        ]
    return jobs


def _agreed(rows: list[Row], column: str) -> str:
    first = next((row for row in rows if row.text(column)), rows[0])
    if other := next((row for row in rows if row.text(column) not in ("", first.text(column))), None):
        raise InputError(f"{other.where}: the scan has another {column} than in {first.where}")
    return first.text(column)


def _listed(row: Row) -> str:
    return row.required(scan_column(row) or "image")


def _own_cells(row: Row) -> dict[str, str]:
    """What the user wrote besides the scan and the prompt. A name that the results have too gets a prefix."""
    ours = {"image", "folder", *COLUMNS, *AGREEMENT_COLUMNS}
    layout = next((layout for layout in POINT_LAYOUTS if set(layout) <= row.cells.keys()), ())
    used = {scan_column(row), "id", "click", *layout, *(ours if CENTRE[0] in row.cells else ())}
    names = [name for name in row.cells if name]
    return {
        f"list_{title}" if name in ours else title: text
        for name, (title, text) in zip(names, row.original.items(), strict=False)
        if name not in used
    }
