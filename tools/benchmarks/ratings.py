"""Each LIDC reader's own rating of a nodule's texture and calcification."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from lungct.tables import Row, read_table
from nodule_tools.prepare.case import Faults
from nodule_tools.prepare.lidc_xml import Annotation, read_annotations

TYPES = {"1": "ground glass", "2": "ground glass", "3": "part solid", "4": "solid", "5": "solid"}


def _readings(row: Row, annotations: list[Annotation]) -> list[Annotation]:
    """The table has no pixel positions, so its nodule is known by its level, its readers and its median texture."""
    level = [
        one
        for one in annotations
        if one.ratings.get("texture") in TYPES
        and min(c.z_mm for c in one.contours) - 2 <= row.number("lps_z") <= max(c.z_mm for c in one.contours) + 2
    ]
    centres = [np.concatenate([c.pixels for c in one.contours]).mean(axis=0) * row.number("pixel_mm") for one in level]
    reach_mm = max(row.number("equivalent_diameter_mm") / 2, 3)
    groups = {tuple(np.flatnonzero(np.linalg.norm(np.subtract(centres, c), axis=1) < reach_mm)) for c in centres}
    fitting = [
        [level[n] for n in group]
        for group in groups
        if len(group) == row.number("readers")
        and np.median([int(level[n].ratings["texture"]) for n in group]) == row.number("texture")
    ]
    return fitting[0] if len(fitting) == 1 else []


def read_ratings(lidc: Path) -> dict[str, list[tuple[str, bool]]]:
    """For each nodule of three or four readers that can be told apart: each one's type, and whether it is calcified."""
    series = read_annotations(lidc / "tables" / "lidc_xml.tar.xz", Faults())
    ratings = {}
    for row in read_table(lidc / "nodules.csv", [("id", "texture")]):
        if row.text("has_cube") == "1" and (found := _readings(row, series[row.text("series_uid")].annotations)):
            ratings[row.text("id")] = [(TYPES[r.ratings["texture"]], r.ratings["calcification"] != "6") for r in found]
    return ratings
