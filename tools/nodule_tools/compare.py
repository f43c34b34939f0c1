"""`nodules compare`: the change between two results."""

from __future__ import annotations

import math
from argparse import Namespace
from datetime import date
from typing import Any

from custom_nets.errors import InputError
from lungct.files import write_text
from lungct.results.folder import read_result
from lungct.results.pages import render
from lungct.tables import write_table

COLUMNS = (
    *("id", "status", "days"),
    *("volume_before_mm3", "volume_after_mm3", "volume_change_mm3", "volume_change_percent"),
    *("long_axis_before_mm", "long_axis_after_mm", "long_axis_change_mm"),
    *("mean_diameter_before_mm", "mean_diameter_after_mm", "mean_diameter_change_mm"),
    *("doubling_time_days", "note"),
)
Record = dict[str, Any]


def doubling_time_days(before_mm3: float, after_mm3: float, days: float) -> float | None:
    """There is none without growth."""
    return days * math.log(2) / math.log(after_mm3 / before_mm3) if after_mm3 > before_mm3 > 0 else None


def days_between(before: Record, after: Record) -> int:
    try:
        days = (date.fromisoformat(after["date"]) - date.fromisoformat(before["date"])).days
    except ValueError:
        raise InputError("the scans do not both have a date: give the time between them with --days") from None
    if days <= 0:
        problem = "the scans have the same date" if days == 0 else f"AFTER is {-days} days earlier than BEFORE"
        raise InputError(f"{problem}: check their order, or give the time between them with --days")
    return days


def change(name: str, before: Record | None, after: Record | None, days: float) -> Record:
    sides = {"before": before, "after": after}
    row: Record = {**dict.fromkeys(COLUMNS), "id": name, "days": days}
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
    before, after = read_result(args.before), read_result(args.after)
    days = args.days or days_between(before, after)
    rows, pictures = (
        [{row["id"]: item for row, item in zip(r["nodules"], r[part], strict=True)} for r in (before, after)]
        for part in ("nodules", "pictures")
    )
    if not rows[0].keys() & rows[1].keys():
        raise InputError(f"the results share no nodule id: they have {list(rows[0])} and {list(rows[1])}")
    changes = [change(name, rows[0].get(name), rows[1].get(name), days) for name in rows[0] | rows[1]]
    shown = [
        (
            row,
            {
                when: side[row["id"]]
                for when, side in zip(("Before", "After"), pictures, strict=True)
                if row["id"] in side
            },
        )
        for row in changes
    ]
    models = list(
        dict.fromkeys("{name} {version} (weights {weights_sha256:.12})".format(**r["model"]) for r in (before, after))
    )
    notes = ["The scans were outlined by different models, which can look like change."] if len(models) > 1 else []
    coarsest = sorted(max(record["spacing_mm"]) for record in (before, after))
    if coarsest[1] > 1.2 * coarsest[0]:
        notes.append(f"The slice spacings differ ({coarsest[0]:g} and {coarsest[1]:g} mm), which can look like change.")
    write_table(args.out / "comparison.csv", COLUMNS, changes)
    write_text(
        args.out / "comparison.html", render("comparison.html", nodules=shown, days=days, notes=notes, models=models)
    )
    for row in changes:
        line = f"{row['id']}: {row['status']}"
        if row["status"] != "unmatched":
            line += (
                f", volume {row['volume_change_percent']:+.1f}%, mean diameter {row['mean_diameter_change_mm']:+.1f} mm"
            )
            line += f", doubling time {row['doubling_time_days']} days" if row["doubling_time_days"] else ", no growth"
        print(line + (f" ({row['note']})" if row["note"] else ""))
    print(*notes, f"Report: {args.out / 'comparison.html'}", sep="\n")
