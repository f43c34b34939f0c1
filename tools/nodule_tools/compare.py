"""`nodules compare`: the change between two results."""

from __future__ import annotations

import math
from argparse import Namespace
from dataclasses import replace
from datetime import date

from custom_nets.errors import InputError
from lungct.files import write_text
from lungct.own_files import OwnFile
from lungct.results.finding import Finding
from lungct.results.pages import render
from lungct.results.scan_result import ScanResult
from lungct.results.table import Cells, nodule_row
from lungct.tables import write_table

COLUMNS = (
    *("id", "status", "days"),
    *("volume_before_mm3", "volume_after_mm3", "volume_change_mm3", "volume_change_percent"),
    *("long_axis_before_mm", "long_axis_after_mm", "long_axis_change_mm"),
    *("mean_diameter_before_mm", "mean_diameter_after_mm", "mean_diameter_change_mm"),
    *("doubling_time_days", "note"),
)
STALE = "the mask was edited after it was measured: run `nodules measure` on it"


def doubling_time_days(before_mm3: float, after_mm3: float, days: float) -> float | None:
    """There is none without growth."""
    return days * math.log(2) / math.log(after_mm3 / before_mm3) if after_mm3 > before_mm3 > 0 else None


def days_between(before: ScanResult, after: ScanResult) -> int:
    try:
        days = (date.fromisoformat(after.scan.date) - date.fromisoformat(before.scan.date)).days
    except ValueError:
        raise InputError("the scans do not both have a date: give the time between them with --days") from None
    if days <= 0:
        problem = "the scans have the same date" if days == 0 else f"AFTER is {-days} days earlier than BEFORE"
        raise InputError(f"{problem}: check their order, or give the time between them with --days")
    return days


def _side(finding: Finding | None) -> Cells | None:
    """Figures that are out of date, or were rejected, are not compared."""
    if finding is None:
        return None
    if finding.stale or finding.decision == "rejected":
        note = STALE if finding.stale else "it was rejected"
        finding = replace(finding, status="review", note=note, measurements=None)
    return nodule_row(finding)


def change(name: str, before: Finding | None, after: Finding | None, days: float) -> Cells:
    sides = {"before": _side(before), "after": _side(after)}
    row: Cells = {**dict.fromkeys(COLUMNS), "id": name, "days": days}
    notes = []
    for when, side in sides.items():
        if side is None or side["status"] != "ok":
            notes.append(f"{when}: " + ("no nodule has this id" if side is None else side["note"] or side["status"]))
    for quantity, unit in (("volume", "mm3"), ("long_axis", "mm"), ("mean_diameter", "mm")):
        first, second = (side and side[f"{quantity}_{unit}"] for side in sides.values())
        row |= {f"{quantity}_before_{unit}": first, f"{quantity}_after_{unit}": second}
        if first and second:
            row[f"{quantity}_change_{unit}"] = round(second - first, 1)
    if row["volume_change_mm3"] is None:
        return {**row, "status": "unmatched", "note": "; ".join(notes)}
    first, second = row["volume_before_mm3"], row["volume_after_mm3"]
    doubling = doubling_time_days(first, second, days)
    return {
        **row,
        "status": "review" if notes else "ok",
        "volume_change_percent": round(100 * (second / first - 1), 1),
        "doubling_time_days": doubling and round(doubling, 1),
        "note": "; ".join(notes),
    }


def run(args: Namespace) -> None:
    results = before, after = ScanResult.load(args.before), ScanResult.load(args.after)
    days = args.days or days_between(before, after)
    first, second = ({finding.id: finding for finding in result.findings} for result in results)
    if not first.keys() & second.keys():
        raise InputError(f"the results share no nodule id: they have {list(first)} and {list(second)}")
    changes, shown = [], []
    for name in first | second:
        sides = {"Before": first.get(name), "After": second.get(name)}
        changes.append(change(name, sides["Before"], sides["After"], days))
        shown.append((changes[-1], {when: side.picture for when, side in sides.items() if side and side.picture}))
    findings = before.findings + after.findings
    makers = list(
        dict.fromkeys(str(f.model) if f.made_by == "model" else "a person or another program" for f in findings)
    )
    notes = ["The outlines have different makers, which can look like change."] if len(makers) > 1 else []
    coarsest = sorted(round(float(result.scan.grid.spacing_mm.max()), 4) for result in results)
    if coarsest[1] > 1.2 * coarsest[0]:
        notes.append(f"The slice spacings differ ({coarsest[0]:g} and {coarsest[1]:g} mm), which can look like change.")
    table = OwnFile(args.out / "comparison.csv", "id,status,days,")
    page = OwnFile(args.out / "comparison.html", "<!doctype html>")
    page.check()
    with table.writing() as path:
        write_table(path, COLUMNS, changes)
    with page.writing() as path:
        write_text(path, render("comparison.html", nodules=shown, days=days, notes=notes, makers=makers))
    for row in changes:
        line = f"{row['id']}: {row['status']}"
        if row["status"] != "unmatched":
            line += (
                f", volume {row['volume_change_percent']:+.1f}%, mean diameter {row['mean_diameter_change_mm']:+.1f} mm"
            )
            line += f", doubling time {row['doubling_time_days']} days" if row["doubling_time_days"] else ", no growth"
        print(line + (f" ({row['note']})" if row["note"] else ""))
    print(*notes, f"Report: {args.out / 'comparison.html'}", sep="\n")
