"""`nodules segment`: one scan."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

from custom_nets.prompts.prompt import Point, Prompt
from custom_nets.scan import Scan
from lungct.results.identity import Source
from lungct.results.store import ResultStore, Stored
from lungct.results.table import Cells
from nodule_tools.segmenter import Data, Segmenter


def load_segmenter(args: Namespace) -> Segmenter:
    weights = {"weights": args.weights.resolve()} if args.weights else {}
    return Segmenter(args.model, **weights)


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
    if "dice" in row:
        parts.append(f"the model's outline has Dice {row['dice']} and {row['volume_difference_percent']:+}% volume")
    return f"{row['id']}: {', '.join(filter(None, parts))}" + (f" ({row['note']})" if row["note"] else "")


def print_result(stored: Stored) -> None:
    print(*map(describe, stored.result.rows), f"Report: {stored.folder / 'report.html'}", sep="\n")


def read_prompted(segmenter: Segmenter, args: Namespace) -> Data:
    settings = {name: getattr(args, name) for name in ("frame", "series", "min_score")}
    return segmenter.read({"image": args.scan, "prompts": args.prompts or prompts_from_clicks(args.clicks), **settings})


def run(args: Namespace) -> None:
    segmenter = load_segmenter(args)
    data = read_prompted(segmenter, args)
    source, scan = Source(args.scan, args.series), Scan.from_tensor(data["image"])
    print_result(ResultStore(args.out).add(source, scan, segmenter.outline(data), start_over=args.start_over))
