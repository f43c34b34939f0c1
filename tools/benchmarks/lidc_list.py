"""Write the `dataset.json` that the released weights were trained and scored on.

LIDC is a folder with `nodules.csv`, `cubes/` and `native/`, as docs/accuracy.md describes.
"""

from __future__ import annotations

import argparse
import csv
import json
from pathlib import Path
from typing import Any


def make_list(lidc: Path, cube_weight: float, native: bool) -> dict[str, list[dict[str, Any]]]:
    def entry(kind: str, row: dict[str, str]) -> dict[str, Any]:
        folders = {"image": "images", "label": "labels", "readers": "readers"}
        files = {key: str(lidc.resolve() / kind / folder / f"{row['id']}.nii.gz") for key, folder in folders.items()}
        return {**files, "patient": row["patient"], "weight": cube_weight if kind == "cubes" else 1}

    splits: dict[str, list[dict[str, Any]]] = {"training": [], "validation": [], "testing": []}
    with (lidc / "nodules.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            split = {"0": "testing", "1": "validation"}.get(row["fold"], "training")
            if row["has_cube"] == "1":
                splits[split].append(entry("cubes", row))
            # A native crop ends where its nodule does, so it may teach but never score.
            if native and split == "training":
                splits[split].append({**entry("native", row), "training_only": True})
    return splits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lidc", type=Path, metavar="LIDC")
    parser.add_argument("--out", type=Path, required=True, help="folder for dataset.json")
    parser.add_argument("--native", action="store_true", help="also train on the crops on the scanner's grid")
    parser.add_argument("--cube-weight", type=float, default=5, help="how much more often a cube is drawn")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "dataset.json").write_text(json.dumps(make_list(args.lidc, args.cube_weight, args.native), indent=1))


if __name__ == "__main__":
    main()
