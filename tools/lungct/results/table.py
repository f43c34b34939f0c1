"""The row that describes a nodule."""

from __future__ import annotations

from typing import Any

from custom_nets.segmentation.nodule import Nodule
from lungct.results.measure import Measurements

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
)


def nodule_row(nodule: Nodule, value: int, found: Measurements | None) -> dict[str, Any]:
    """A nodule without a mask has no figures: they are `None`, never 0."""
    row: dict[str, Any] = {
        **dict.fromkeys(COLUMNS),
        "id": nodule.prompt.id,
        "status": nodule.status,
        "note": nodule.note,
    }
    if found is not None:
        figures = {
            "volume_mm3": found.volume_mm3,
            "long_axis_mm": found.long_axis_mm,
            "short_axis_mm": found.short_axis_mm,
            "mean_diameter_mm": (found.long_axis_mm + found.short_axis_mm) / 2,
            "mean_hu": found.mean_hu,
            "solid_volume_mm3": found.solid_volume_mm3,
            **{f"centre_{axis}_mm": mm for axis, mm in zip("xyz", found.centre_lps, strict=True)},
        }
        if nodule.volume_factor > 1:
            figures["volume_low_mm3"] = found.volume_mm3 / nodule.volume_factor
            figures["volume_high_mm3"] = found.volume_mm3 * nodule.volume_factor
        row |= {name: round(figure, 1) for name, figure in figures.items()}
        row |= {"diameter_plane": "axial", "mask_value": value}
    return row
