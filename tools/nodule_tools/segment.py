"""`nodules segment`: one scan."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

from custom_nets.prompts.prompt import Point, Prompt
from custom_nets.scan import Scan
from lungct.results.identity import Source
from lungct.results.store import ResultStore, Stored
from lungct.results.table import Cells
from nodule_tools.segmenter import Segmenter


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


def run(args: Namespace) -> None:
    segmenter = load_segmenter(args)
    request = {
        "image": args.scan,
        "prompts": args.prompts or prompts_from_clicks(args.clicks),
        **{name: getattr(args, name) for name in ("frame", "series", "min_score")},
    }
    data = segmenter.read(request)
    source, scan = Source(args.scan, args.series), Scan.from_tensor(data["image"])
    print_result(ResultStore(args.out).add(source, scan, segmenter.outline(data), start_over=args.start_over))
