"""`nodules segment`: one scan."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

from custom_nets.prompts.prompt import Point, Prompt
from custom_nets.scan import Scan
from lungct.results.identity import Source
from lungct.results.store import ResultStore, Stored
from lungct.results.table import Cells
from nodule_tools.locations import FINDER
from nodule_tools.segmenter import Data, Segmenter


def load_segmenter(args: Namespace) -> Segmenter:
    weights = {"weights": args.weights.resolve()} if args.weights else {}
    return Segmenter(args.model, getattr(args, "finder", FINDER), **weights)


def prompts_from_clicks(clicks: Sequence[tuple[str, Point]]) -> list[Prompt]:
    prompts: list[Prompt] = []
    for flag, point in clicks:
        if flag == "--point":
            prompts.append(Prompt(point))
        else:
            prompts[-1] = prompts[-1].corrected(point, include=flag == "--include")
    return prompts


def describe(row: Cells) -> str:
    parts = [row["status"], {"import": "imported", "edit": "edited"}.get(row["made_by"]), row["decision"]]
    if row["volume_mm3"] is not None:
        parts += [f"{row['volume_mm3']:.0f} mm3", f"{row['long_axis_mm']} x {row['short_axis_mm']} mm"]
        parts += [
            row["type"],
            " ".join(filter(None, (row["side"], row["lung_third"] and f"{row['lung_third']} third"))),
        ]
    if row["score"] is not None:
        parts.append(f"score {row['score']:.2f}")
    if "dice" in row:
        parts.append(f"the model's outline has Dice {row['dice']} and {row['volume_difference_percent']:+}% volume")
    return f"{row['id']}: {', '.join(filter(None, parts))}" + (f" ({row['note']})" if row["note"] else "")


def print_result(stored: Stored) -> None:
    nothing = ["No findings. That is not a clean bill of health: the finder misses nodules."]
    lines = [describe(row) for row in stored.result.rows] or nothing * (stored.result.search is not None)
    print(*lines, f"Report: {stored.folder / 'report.html'}", sep="\n")


def read_prompted(segmenter: Segmenter, args: Namespace) -> Data:
    settings = {name: getattr(args, name) for name in ("frame", "series", "min_score")}
    return segmenter.read({"image": args.scan, "prompts": args.prompts or prompts_from_clicks(args.clicks), **settings})


def run(args: Namespace) -> None:
    segmenter = load_segmenter(args)
    data = read_prompted(segmenter, args)
    source, scan = Source(args.scan, args.series), Scan.from_tensor(data["image"])
    print_result(ResultStore(args.out).add(source, scan, segmenter.outline(data), start_over=args.start_over))
