"""The row that describes a nodule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from lungct.results.finding import Agreement, Finding

Cells = dict[str, Any]

COLUMNS = (
    "id",
    "status",
    "volume_mm3",
    "volume_low_mm3",
    "volume_high_mm3",
    "long_axis_mm",
    "short_axis_mm",
    "mean_diameter_mm",
    "diameter_plane",
    "mean_hu",
    "solid_volume_mm3",
    "centre_x_mm",
    "centre_y_mm",
    "centre_z_mm",
    "mask_value",
    "note",
    "made_by",
    "decision",
    "score",
    "type",
    "calcified",
    "solid_diameter_mm",
    "longest_mm",
    "side",
    "lung_third",
    "pleura_mm",
    "image_number",
)
UNITS = ("_mm3", "_mm", "_hu")
AGREEMENT_COLUMNS = tuple(field.name for field in fields(Agreement))


def columns_for(rows: Iterable[Mapping[str, Any]]) -> tuple[str, ...]:
    return COLUMNS + AGREEMENT_COLUMNS if any(AGREEMENT_COLUMNS[0] in row for row in rows) else COLUMNS


def nodule_row(finding: Finding) -> Cells:
    """A nodule without a mask has no figures: they are `None`, never 0."""
    row = dict.fromkeys(COLUMNS) | {
        name: getattr(finding, name) for name in ("id", "status", "note", "made_by", "decision")
    }
    if found := finding.measurements:
        figures = {name: value for name, value in vars(found).items() if name in COLUMNS and name.endswith(UNITS)}
        figures |= {f"centre_{axis}_mm": mm for axis, mm in zip("xyz", found.centre_lps, strict=True)}
        figures |= zip(("volume_low_mm3", "volume_high_mm3"), finding.volume_interval_mm3 or (), strict=False)
        row |= {name: figure and round(figure, 1) for name, figure in figures.items()}
        row |= {"type": found.type, "calcified": {True: "yes", False: "no", None: None}[found.calcified]}
        row |= {"diameter_plane": "axial", "mask_value": None if finding.decision == "rejected" else finding.value}
        if where := finding.location:
            row |= {"side": where.side or None, "lung_third": where.third or None, "image_number": where.image_number}
            row["pleura_mm"] = None if where.pleura_mm is None else round(where.pleura_mm)
    if finding.prompt and finding.prompt.score is not None:
        row["score"] = round(finding.prompt.score, 3)
    if finding.agreement:
        digits = {"dice": 3, "surface_distance_mm": 2}
        row |= {name: value and round(value, digits.get(name, 1)) for name, value in vars(finding.agreement).items()}
    return row
