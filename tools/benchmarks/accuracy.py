"""The figures of the model cards: accuracy, repeatability, refusals, review flags and corrections."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from benchmarks.chests import chest_figures, try_chests
from benchmarks.peer import Peer
from benchmarks.stability import stability_figures, try_rescans
from benchmarks.tables import interval, share, table
from benchmarks.trials import Row, try_nodule
from lungct.files import write_json, write_text
from lungct.tables import read_table
from lungct.training.datalist import load_split
from lungct.training.dataset import NoduleDataset
from nodule_tools.crossval import parse_settings
from nodule_tools.segmenter import Segmenter

GROUPS: dict[str, Callable[[Row], bool]] = {
    "Under 6 mm": lambda row: row["diameter_mm"] < 6,
    "6 to 10 mm": lambda row: 6 <= row["diameter_mm"] < 10,
    "10 mm and over": lambda row: row["diameter_mm"] >= 10,
    "Ground glass (texture under 2.5)": lambda row: row["texture"] < 2.5,
    "Part solid (2.5 to under 4.5)": lambda row: 2.5 <= row["texture"] < 4.5,
    "Solid (4.5 and over)": lambda row: row["texture"] >= 4.5,
    "Slices up to 1.25 mm": lambda row: row["slice_mm"] <= 1.25,
    "Thicker slices": lambda row: row["slice_mm"] > 1.25,
}


def _mean(rows: list[Row], value: Callable[[Row], float], pattern: str = ".3f") -> str:
    return interval([value(row) for row in rows], [row["patient"] for row in rows], pattern)


def figures(rows: list[Row]) -> dict[str, str]:
    errors = np.array([row["volume_error"] for row in rows])
    found = {
        "Mean Dice": _mean(rows, lambda row: row["dice"]),
        "Dice against three readers": _mean(rows, lambda row: row["model_vs_three"]),
        "The fourth reader's": _mean(rows, lambda row: row["reader_vs_three"]),
        "Difference": _mean(rows, lambda row: row["model_vs_three"] - row["reader_vs_three"], "+.3f"),
        "Nodules under Dice 0.5": share([row["dice"] < 0.5 for row in rows]),
        "Median volume error": f"{np.median(np.abs(errors)):.1%}",
        "A reader's, against the other three": f"{np.median([e for r in rows for e in r['reader_volume_errors']]):.1%}",
        "Volume bias (median signed error)": f"{np.median(errors):+.1%}",
        "Two clicks' volumes apart, 95th percentile": f"{np.percentile([r['click_difference'] for r in rows], 95):.1%}",
    }
    if "corrected_dice" in rows[0]:
        outlined = [row for row in rows if row["status"] != "no nodule"]
        worst = sorted(rows, key=lambda row: row["dice"])[: max(len(rows) // 5, 1)]
        found |= {
            'Clicks on lung given "no nodule"': share([r["lung_refused"] for r in rows if "lung_refused" in r]),
            'Clicks on a vessel given "no nodule"': share([r["vessel_refused"] for r in rows if "vessel_refused" in r]),
            'Nodules given "no nodule"': share([row["status"] == "no nodule" for row in rows]),
            'Results marked "review"': share([row["status"] == "review" for row in rows]),
            'Outlines under Dice 0.6 marked "review"': share(
                [r["status"] == "review" for r in outlined if r["dice"] < 0.6]
            ),
            "Volumes whose 90% interval holds the label's": share([row["covered"] for row in outlined]),
            "Dice gained by one correction, worst fifth": _mean(
                worst, lambda r: r["corrected_dice"] - r["dice"], "+.3f"
            ),
        }
    for name, belongs in GROUPS.items():
        group = list(filter(belongs, rows))
        bias = np.median([row["volume_error"] for row in group])
        found[f"Dice, volume bias: {name[0].lower()}{name[1:]}"] = (
            f"{np.mean([row['dice'] for row in group]):.3f}, {bias:+.0%}, n = {len(group)}"
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a training folder whose entries have `readers`")
    parser.add_argument("--ratings", type=Path, required=True, help="a table of id, texture and slice_mm")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--model", default="dig_cs_vnet")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of inference.json")
    parser.add_argument("--peer", type=Path, metavar="WEIGHTS", help="score the stock pipeline instead")
    parser.add_argument("--clicks", type=int, default=200, help="on no nodule, in each whole chest")
    parser.add_argument("--masses", type=int, default=40, help="simulated in each whole chest")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()

    model = Peer(args.peer) if args.peer else Segmenter(args.model, **parse_settings(args.set))
    dataset = NoduleDataset(load_split(args.data, args.split), args.out / "cache")
    ratings = {row.text("id"): row for row in read_table(args.ratings, [("id", "texture", "slice_mm")])}
    examples = [dataset.example(index, whole=True) for index in range(len(dataset))]
    rows = []
    for example in tqdm([example for example in examples if example.name in ratings], disable=None):
        row = try_nodule(model, example) | {key: ratings[example.name].number(key) for key in ("texture", "slice_mm")}
        rows.append(
            row | try_rescans(model, example) if isinstance(model, Segmenter) and row["slice_mm"] <= 1.25 else row
        )
    found, clicks = figures(rows), []
    if isinstance(model, Segmenter):
        clicks = try_chests(model, dataset.chests, examples, args.clicks, args.masses)
        found |= stability_figures([row for row in rows if "thin_mm3" in row]) | (
            chest_figures(clicks) if clicks else {}
        )
    stem = args.out / f"{'peer' if args.peer else Path(args.model).name}_{args.split}"
    text = table(["", args.split], list(found.items()))
    write_json(f"{stem}.json", {"cubes": rows, "chests": clicks})
    write_text(f"{stem}.md", text)
    print(text)


if __name__ == "__main__":
    main()
