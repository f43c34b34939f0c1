"""Matching and verdicts on simulated follow-up scans."""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import numpy as np

from benchmarks.follow_ups import Motion, Planted, plant, rescan, still
from benchmarks.tables import share, table
from benchmarks.trials import Row
from custom_nets.scan import Scan
from lungct.files import write_json
from lungct.results.finding import Finding
from lungct.results.identity import Source
from lungct.results.store import ResultStore
from lungct.tracking.comparison import Comparison
from lungct.tracking.landmarks import anatomy_likeness
from lungct.tracking.registration import register
from lungct.training.datalist import load_split
from lungct.training.dataset import NoduleDataset
from lungct.training.example import Example
from nodule_tools.segmenter import Segmenter
from nodule_tools.tracker import SAME_PERSON, Appointment, Tracker
from nodule_tools.volumes import save_nifti

SLICES_MM = ((1.25, 1.25), (1.25, 2.5), (1.0, 1.25), (2.5, 1.25), (2.5, 2.5), (1.0, 1.0))


def _is_on(finding: Finding | None, one: Planted, point_lps: np.ndarray) -> bool:
    found = finding and finding.measurements
    return bool(found and np.linalg.norm(found.centre_lps - point_lps) <= max(one.donor.length_mm / 2, 3.5))


def try_pair(model: Segmenter, chest: Scan, donors: Sequence[Example], seed: int, out: Path) -> list[Row]:
    """The first scan's nodules are given as points. A new one has to be found."""
    random = np.random.RandomState(seed)
    motion = Motion.random(chest, random, random.choice([-1, 1]) * random.uniform(15, 45))
    planted, slices_mm = plant(chest, donors, random, 28), SLICES_MM[seed % len(SLICES_MM)]
    shutil.rmtree(out, ignore_errors=True)
    for visit, moved in enumerate((still(motion), motion)):
        scan = rescan(chest, moved, planted, visit, slices_mm[visit], random)
        save_nifti(out / f"{visit}.nii", scan.voxels, scan.affine_lps)
    points = {"prompts": [one.point_lps.tolist() for one in planted if one.volumes[0]]}
    visits = [Appointment(Source(out / f"{n}.nii"), date(2025 + n, 1, 1), None if n else points) for n in (0, 1)]
    histories = Comparison.load(out, Tracker(model, ResultStore(out))(visits)).histories
    rows = []
    for one in planted:
        places, seen = (one.point_lps, motion.later(one.point_lps)), int(not one.volumes[0])
        own = next((h for h in histories if _is_on(h.findings[seen], one, places[seen])), None)
        row = {"seed": seed, "volumes": one.volumes, "crowded": one.crowded, "slices_mm": slices_mm, "verdict": ""}
        if own:
            other = own.findings[1 - seen]
            right = bool(one.volumes[1 - seen]) and _is_on(other, one, places[1 - seen])
            row |= {**own.rows[0], "matched": right, "wrong": bool(other and other.mask) and not right}
        rows.append(row)
    return rows


def figures(rows: list[Row]) -> dict[str, str]:
    seen = [row for row in rows if row["verdict"]]
    same, grown, gone, new = ([r for r in seen if r["volumes"] == fate] for fate in ((1, 1), (1, 1.5), (1, 0), (0, 1)))
    return {
        "Given points that were outlined": share([bool(row["verdict"]) for row in rows if row["volumes"][0]]),
        "Nodules matched": share([row["matched"] for row in same + grown]),
        "With a neighbour 10 mm away": share([row["matched"] for row in same + grown if row["crowded"]]),
        "Matched to the wrong thing": share([row["wrong"] for row in seen]),
        'And without "review"': share([row["wrong"] and row["status"] == "ok" for row in seen]),
        "Unchanged, called grown or shrunk": share([row["verdict"] in ("grown", "shrunk") for row in same]),
        "50% larger, called grown": share([row["verdict"] == "grown" for row in grown]),
        "The same, from 80 mm³": share([r["verdict"] == "grown" for r in grown if r["volume_before_mm3"] >= 80]),
        "Removed, called gone": share([row["verdict"] == "gone" for row in gone]),
        "Still there, called gone": share([row["verdict"] == "gone" for row in same + grown]),
        "Added, and found": share([bool(row["verdict"]) for row in rows if not row["volumes"][0]]),
        "Of those, called new": share([row["verdict"] == "new" for row in new]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a training folder with whole chests and cubes")
    parser.add_argument("--split", nargs="+", default=["validation"])
    parser.add_argument("--pairs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0, help="of the first pair")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    dataset = NoduleDataset(
        [entry for split in args.split for entry in load_split(args.data, split)], args.out / "cache"
    )
    examples = [dataset.example(n) for n, record in enumerate(dataset.data) if "chest" not in record]
    donors, chests = [one for one in examples if 4.5 <= one.length_mm <= 22], [chest.scan for chest in dataset.chests]
    model, rows = Segmenter(), []
    for seed in range(args.seed, args.seed + args.pairs):
        rows += try_pair(model, chests[(seed + seed // len(SLICES_MM)) % len(chests)], donors, seed, args.out / "pair")
        write_json(args.out / "tracking.json", rows)
    strangers = zip(chests, [*chests[1:], chests[0]], strict=True)
    others = [(anatomy_likeness(a, b, register(a, b).forward) or 1) < SAME_PERSON for a, b in strangers]
    found = figures(rows) | {"Pairs of two people refused": share(others)}
    print(table(["", " and ".join(args.split)], list(found.items())))


if __name__ == "__main__":
    main()
