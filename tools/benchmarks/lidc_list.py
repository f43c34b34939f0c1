"""Write the `dataset.json` that the released weights were trained and scored on.

LIDC and CHESTS are the folders that docs/accuracy.md describes.
"""

from __future__ import annotations

import argparse
import csv
import json
from collections import defaultdict
from math import dist
from pathlib import Path
from typing import Any

LUNA16, LUNA16_AXES = "tables/luna16_annotations.csv", ("coordX", "coordY", "coordZ")
#: How often each kind of nodule is drawn. There are only four tumours to train on.
WEIGHTS = {"native": 1, "cubes": 10, "nodule in a chest": 10, "tumour": 80}
#: Lesions that are seen in the chests but that nobody outlined: x, y, z and radius in LPS mm.
UNLABELLED: dict[str, list[list[float]]] = {
    "LIDC-IDRI-0295": [[-88, 47, -202, 28]],
    "QIN-LSC-0064": [[-42, -140, 315, 45]],
    "QIN-LUNG-01-0013": [[-75, -155, 265, 50]],
}


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _place(row: dict[str, str], axes: tuple[str, str, str], diameter: str) -> list[float]:
    return [*(round(float(row[axis]), 1) for axis in axes), round(max(float(row[diameter]), 3) / 2, 1)]


def luna16_places(table: Path) -> dict[str, list[list[float]]]:
    """By series. LUNA16's own scoring gives a diameter of 10 mm to a mark that has none."""
    places = defaultdict(list)
    for row in _rows(table):
        size = {"diameter_mm": "10"} if float(row["diameter_mm"]) < 0 else {}
        places[row["seriesuid"]].append(_place(row | size, LUNA16_AXES, "diameter_mm"))
    return places


def make_list(lidc: Path, chests: Path) -> dict[str, list[dict[str, Any]]]:
    nodules, marks = defaultdict(list), defaultdict(list)
    excluded, wanted = luna16_places(chests / "luna16_annotations_excluded.csv"), luna16_places(lidc / LUNA16)
    for row in _rows(chests / "luna16_annotations_excluded.csv"):
        marks[row["seriesuid"]].append(_place(row, LUNA16_AXES, "diameter_mm"))
    rows = _rows(lidc / "nodules.csv")
    for row in rows:
        nodules[row["series_uid"]].append(_place(row, ("lps_x", "lps_y", "lps_z"), "equivalent_diameter_mm"))

    def crop(kind: str, row: dict[str, str]) -> dict[str, Any]:
        folders = {"image": "images", "label": "labels", "readers": "readers"}
        files = {key: str(lidc.resolve() / kind / folder / f"{row['id']}.nii.gz") for key, folder in folders.items()}
        return {**files, "patient": row["patient"], "weight": WEIGHTS[kind]}

    splits: dict[str, list[dict[str, Any]]] = {"training": [], "validation": [], "testing": []}
    for row in rows:
        split = {"0": "testing", "1": "validation"}.get(row["fold"], "training")
        if row["has_cube"] == "1":
            own = _place(row, ("lps_x", "lps_y", "lps_z"), "equivalent_diameter_mm")
            others = nodules[row["series_uid"]] + marks[row["series_uid"]] * (row["scanner_frame"] == "1")
            splits[split].append({**crop("cubes", row), "ignore": [p for p in others if 0 < dist(p[:3], own[:3]) < 45]})
        # A native crop ends where its nodule does, so it may teach but never score.
        if split == "training":
            splits[split].append({**crop("native", row), "training_only": True})
    for split, entries in json.loads((chests / "dataset.json").read_text()).items():
        for entry in entries:
            files = {key: str(chests.resolve() / entry[key]) for key in ("image", "label")}
            weight = WEIGHTS["nodule in a chest" if entry["patient"].startswith("LIDC") else "tumour"]
            ignore = marks[entry["series_uid"]] + UNLABELLED.get(entry["patient"], [])
            chest = {**files, "patient": entry["patient"], "weight": weight, "chest": True, "ignore": ignore}
            if entry["patient"].startswith("LIDC"):
                neither = excluded[entry["series_uid"]] + UNLABELLED.get(entry["patient"], [])
                chest |= {"nodules": wanted[entry["series_uid"]], "excluded": neither}
            splits[split].append(chest)
    return splits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lidc", type=Path, metavar="LIDC")
    parser.add_argument("chests", type=Path, metavar="CHESTS")
    parser.add_argument("--out", type=Path, required=True, help="folder for dataset.json")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "dataset.json").write_text(json.dumps(make_list(args.lidc, args.chests), indent=1))


if __name__ == "__main__":
    main()
