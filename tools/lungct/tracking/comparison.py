"""The table and the page of a patient's changes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from lungct.files import write_text
from lungct.own_files import OwnFile
from lungct.results.finding import Finding
from lungct.results.folder import RECORD
from lungct.results.pages import render
from lungct.results.scan_result import ScanResult
from lungct.results.table import Cells
from lungct.tables import read_table, write_table
from lungct.tracking.change import COLUMNS, change, maker
from lungct.tracking.course import FOLDER, Course, list_courses
from lungct.tracking.plot import Plot, volume_plot


@dataclass(frozen=True)
class History:
    """One nodule: its finding in each scan that has one, and a row for each interval in which it was seen."""

    id: str
    findings: Sequence[Finding | None]
    rows: list[Cells]
    plot: Plot


@dataclass(frozen=True)
class Comparison:
    course: Course
    histories: list[History]

    @classmethod
    def of(
        cls, course: Course, results: Sequence[ScanResult], nodules: Sequence[Sequence[Finding | None]]
    ) -> Comparison:
        """`nodules` has, for each, its finding in each of the results."""
        histories, days = [], [visit.day for visit in course.visits]
        for findings in nodules:
            rows, name = [], next(finding.id for finding in findings if finding)
            for a, b in itertools.pairwise(range(len(results))):
                if any(f and (f.shown_mask or not f.track) for f in (findings[a], findings[b])):
                    row = change(findings[a], findings[b], (results[a].scan, results[b].scan), days[b] - days[a])
                    folders = {"before": course.visits[a].folder, "after": course.visits[b].folder}
                    rows.append({**row, **folders, "id": name, "patient": course.patient})
            if rows:
                histories.append(History(name, findings, rows, volume_plot(days, findings)))
        return cls(course, histories)

    @classmethod
    def tracked(cls, course: Course, results: Sequence[ScanResult]) -> Comparison:
        """A nodule that was outlined after the tracking is in one scan only."""
        nodules: dict[object, list[Finding | None]] = {}
        for n, result in enumerate(results):
            for finding in result.findings:
                if finding.track or finding.shown_mask:
                    nodules.setdefault(finding.track or (n, finding.id), [None] * len(results))[n] = finding
        return cls.of(course, results, list(nodules.values()))

    @classmethod
    def load(cls, out: Path, course: Course) -> Comparison:
        return cls.tracked(course, [ScanResult.load(out / visit.folder) for visit in course.visits])

    @property
    def rows(self) -> list[Cells]:
        return [row for history in self.histories for row in history.rows]

    def page(self) -> str:
        outlined = [f for history in self.histories for f in history.findings if f and f.mask]
        makers = list(dict.fromkeys(map(maker, outlined)))
        return render("comparison.html", course=self.course, histories=self.histories, makers=makers)


class ComparisonFiles:
    """`comparison.csv` and `comparison.html` in a folder."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.table = OwnFile(out / "comparison.csv", "id,status,days,")
        self.page = OwnFile(out / "comparison.html", "<!doctype html>")

    def check(self) -> None:
        self.table.check()
        self.page.check()

    def write(self, rows: Sequence[Cells], page: str) -> None:
        self.check()
        with self.table.writing() as path:
            write_table(path, COLUMNS, rows)
        with self.page.writing() as path:
            write_text(path, page)

    def write_tracked(self, failures: Sequence[Cells] = (), changed: str = "") -> None:
        """Every patient that was tracked into the folder, as their results now are. Of several, each gets a page.

        With the name of the one result that has `changed`, the other patients' pages and errors stay as they are.
        """
        (self.out / FOLDER).mkdir(exist_ok=True)
        with FileLock(self.out / FOLDER / ".lock"):
            whole = [
                c for c in list_courses(self.out) if all((self.out / v.folder / RECORD).exists() for v in c.visits)
            ]
            if changed and self.table.path.exists():
                rows = read_table(self.table.path, [("id", "status", "days")])
                failures = [row.cells for row in rows if row.text("status") == "error"]
            if len(whole) == 1 and not failures:
                only = Comparison.load(self.out, whole[0])
                return self.write(only.rows, only.page())
            patients = []
            for course in whole:
                comparison = Comparison.load(self.out, course)
                if not changed or changed in (visit.folder for visit in course.visits):
                    write_text(self.out / FOLDER / f"{course.name}.html", comparison.page())
                patients.append((course, comparison.rows))
            table = [row for _, own in patients for row in own]
            self.write([*table, *failures], render("patients.html", patients=patients, failures=failures))
