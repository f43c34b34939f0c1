"""`nodules compare`: the change between two results."""

from __future__ import annotations

from argparse import Namespace
from datetime import date
from itertools import pairwise

from custom_nets.errors import InputError
from lungct.results.scan_result import ScanResult
from lungct.results.table import Cells
from lungct.tracking.comparison import Comparison, ComparisonFiles
from lungct.tracking.course import Course, Visit
from lungct.tracking.pairing import pair_up


def days_between(before: ScanResult, after: ScanResult) -> int:
    try:
        days = (date.fromisoformat(after.scan.date) - date.fromisoformat(before.scan.date)).days
    except ValueError:
        raise InputError("the scans do not both have a date: give the time between them with --days") from None
    if days <= 0:
        problem = "the scans have the same date" if days == 0 else f"AFTER is {-days} days earlier than BEFORE"
        raise InputError(f"{problem}: check their order, or give the time between them with --days")
    return days


def describe(row: Cells) -> str:
    parts = [row["verdict"]]
    if row["volume_change_percent"] is not None:
        parts.append(
            "{volume_before_mm3:.0f} to {volume_after_mm3:.0f} mm3 ({volume_change_percent:+.1f}%)".format(**row)
        )
    elif volume := row["volume_before_mm3"] or row["volume_after_mm3"]:
        parts.append(f"{volume:.0f} mm3")
    if row["doubling_time_days"]:
        times = (row[f"doubling_time{end}_days"] for end in ("", "_low", "_high"))
        parts.append("doubling time {:.0f} days ({:.0f} to {:.0f})".format(*times))
    parts += ["review"] * (row["status"] == "review")
    return f"{row['id']}: {', '.join(parts)}" + (f" ({row['note']})" if row["note"] else "")


def print_comparison(comparison: Comparison, files: ComparisonFiles) -> None:
    visits = comparison.course.visits
    for before, after in pairwise(visits):
        print(f"{before.folder} to {after.folder}, {after.day - before.day:g} days")
        rows = [row for row in comparison.rows if (row["before"], row["after"]) == (before.folder, after.folder)]
        print(*[*map(describe, rows)] or ["No findings. That is not a clean bill of health."], sep="\n")
    print(*comparison.course.notes, f"Report: {files.page.path}", sep="\n")


def run(args: Namespace) -> None:
    results = before, after = ScanResult.load(args.before), ScanResult.load(args.after)
    notes = ["The scans were not registered: nodules are paired by their tracks, chosen ids or positions."]
    if len({result.scan.protocol.patient for result in results} - {""}) > 1:
        if not args.same_patient:
            raise InputError("the scans have different patient ids. If they are one person's, pass --same-patient")
        notes.append("The scans have different patient ids. They were compared because --same-patient was given.")
    days, pairs = args.days or days_between(before, after), pair_up(before.findings, after.findings)
    if not any(first and second for first, second in pairs):
        raise InputError(
            "no nodule of one result has the id or the position of one in the other. "
            "Use `nodules track` on the scans, or give the same nodule the same name in both"
        )
    visits = Visit(args.before.resolve().name, 0), Visit(args.after.resolve().name, days)
    comparison, files = Comparison.of(Course(visits, notes=tuple(notes)), results, pairs), ComparisonFiles(args.out)
    files.write(comparison.rows, comparison.page())
    print_comparison(comparison, files)
