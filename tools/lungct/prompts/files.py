"""One entry point for every kind of prompts file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt
from lungct.files import read_json
from lungct.prompts.csv_files import POINT_LAYOUTS, frame_of, prompts_from_rows, scan_column
from lungct.prompts.detector import detection_prompts
from lungct.prompts.paths import ListedPaths
from lungct.prompts.slicer import is_fcsv, markup_prompts, read_fcsv
from lungct.scans.read import scan_name
from lungct.tables import Row, read_table

UID_COLUMNS = ("seriesuid", "series_uid", "seriesinstanceuid")
PATIENT_COLUMNS = tuple(f"{who}{suffix}" for who in ("patient", "case", "subject") for suffix in ("", "id", "_id"))


@dataclass(frozen=True)
class Query:
    """The scan whose prompts are wanted.

    Attributes:
        series: the UID, number and label of its DICOM series.
        frame: that of points whose file does not give one.
        one_of_many: whether the file serves a folder of scans, some of which it may leave out.
    """

    scan: Path | None
    series: tuple[str, ...] = ()
    frame: str = "lps"
    min_score: float = 0.5
    one_of_many: bool = False


class PromptsFile(Protocol):
    """A file that has been read once, and answers for any number of scans."""

    def __call__(self, query: Query) -> tuple[list[Prompt], str]:
        """The scan's prompts, and the frame that they are in."""


def read_prompts(path: Path) -> PromptsFile:
    if path.suffix.lower() == ".json":
        content = read_json(path)
        with expecting_prompts(path):
            return (
                Detections(path, content) if isinstance(content, list) else Markups(path, markup_prompts(content, path))
            )
    return Markups(path, read_fcsv(path)) if is_fcsv(path) else Table(path)


@contextmanager
def expecting_prompts(path: Path) -> Iterator[None]:
    """Report JSON of the wrong shape as a fault in the file."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is neither Slicer markups nor a detector's result: {error!r}") from error


def _not_listed(path: Path, what: str, query: Query, listed: ListedPaths | None) -> InputError:
    others = sorted(listed.namesakes(query.scan))[:5] if listed and query.scan else []
    hint = f": it lists {', '.join(others)}, of the same name but elsewhere" if others else ""
    return InputError(f"{path} has no {what} for the scan {scan_name(query.scan) if query.scan else 'given'}{hint}")


@dataclass(frozen=True)
class Markups:
    path: Path
    prompts: Sequence[Prompt]

    def __call__(self, query: Query) -> tuple[list[Prompt], str]:
        if query.one_of_many:
            raise InputError(f"{self.path} does not say which scan it belongs to: pass --image")
        if not self.prompts:
            raise InputError(f"{self.path} holds no placed points or boxes")
        return list(self.prompts), "lps"


class Detections:
    def __init__(self, path: Path, results: Sequence[dict[str, Any]]) -> None:
        self.path, self.results = path, results
        self.listed = ListedPaths((str(result["image"]) for result in results), path)

    def __call__(self, query: Query) -> tuple[list[Prompt], str]:
        mine = self.listed.naming(query.scan)
        if not mine and not query.one_of_many:
            raise _not_listed(self.path, "detections", query, self.listed)
        with expecting_prompts(self.path):
            results = [result for result in self.results if str(result["image"]) in mine]
            return [prompt for result in results for prompt in detection_prompts(result, query.min_score)], "lps"


class Table:
    def __init__(self, path: Path) -> None:
        self.path, self.rows = path, read_table(path, POINT_LAYOUTS)
        if not self.rows:
            raise InputError(f"{path} has a header, but no points")
        known = ("image", *UID_COLUMNS, "lndbid", scan_column(self.rows[0]))
        self.column = next((name for name in known if name in self.rows[0].cells), None)
        if self.column is None and "coordx" in self.rows[0].cells and "x" not in self.rows[0].cells:
            raise InputError(f"{path} has LUNA16's columns, but no seriesuid to say which scan each point belongs to")
        self.by_scan: dict[str, list[int]] = defaultdict(list)
        for number, row in enumerate(self.rows):
            self.by_scan[self._scan_of(row)].append(number)
        self.listed = None if self.column in (*UID_COLUMNS, "lndbid", None) else ListedPaths(self.by_scan, path)

    def _scan_of(self, row: Row) -> str:
        if self.column == "lndbid":
            return f"lndb-{int(row.number('lndbid')):04d}"
        text = row.required(self.column) if self.column else ""
        return text.casefold() if self.column in UID_COLUMNS else text

    def __call__(self, query: Query) -> tuple[list[Prompt], str]:
        if self.listed:
            mine = self.listed.naming(query.scan)
        elif self.column:
            mine = {scan_name(query.scan).casefold() if query.scan else "", *query.series[:1]}
        elif query.one_of_many:
            raise InputError(f"{self.path} needs an `image` column to say which scan each point belongs to")
        else:
            mine = {""}
        rows = [self.rows[n] for n in sorted(n for text in mine for n in self.by_scan.get(text, ()))]
        if query.series:
            rows = [row for row in rows if row.text("series").casefold() in ("", *query.series)]
        rows = self._of_one_patient(rows, query.scan)
        if not rows and not query.one_of_many:
            raise _not_listed(self.path, "row", query, None if mine else self.listed)
        return prompts_from_rows(rows), frame_of(rows, query.frame)

    def _of_one_patient(self, rows: list[Row], scan: Path | None) -> list[Row]:
        """Rows that are still several patients' belong to the one that the scan's path names."""
        for column in PATIENT_COLUMNS:
            patients = {row.text(column).casefold() for row in rows} - {""}
            if len(patients) > 1:
                names = {name.casefold() for name in (scan_name(scan), *scan.absolute().parts)} if scan else set()
                if len(patients & names) != 1:
                    raise InputError(
                        f"{self.path} has points of several patients in its column {column}: add an `image` column "
                        "with each scan's path"
                    )
                return [row for row in rows if row.text(column).casefold() in ("", *names)]
        return rows
