"""`nodules segment`: one scan."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from custom_nets.prompts.prompt import Point, Prompt
from nodule_tools.segmenter import Segmenter


def load_segmenter(args: Namespace) -> Segmenter:
    weights = {"weights": args.weights.resolve()} if args.weights else {}
    segmenter = Segmenter(args.model, **weights)
    segmenter.saver.output_dir = args.out
    return segmenter


def prompts_from_clicks(clicks: Sequence[tuple[str, Point]]) -> list[Prompt]:
    prompts: list[Prompt] = []
    for flag, point in clicks:
        if flag == "--point":
            prompts.append(Prompt(point))
        else:
            prompts[-1] = prompts[-1].corrected(point, include=flag == "--include")
    return prompts


def describe(row: dict[str, Any]) -> str:
    size = ""
    if row["volume_mm3"] is not None:
        size = f", {row['volume_mm3']:.0f} mm3, {row['long_axis_mm']} x {row['short_axis_mm']} mm"
    return f"{row['id']}: {row['status']}{size}" + (f" ({row['note']})" if row["note"] else "")


def run(args: Namespace) -> None:
    segmenter = load_segmenter(args)
    request = {
        "image": args.scan,
        "prompts": args.prompts or prompts_from_clicks(args.clicks),
        **{name: getattr(args, name) for name in ("frame", "series", "min_score")},
    }
    data = segmenter.infer(segmenter.read(request))
    folder = segmenter.save(data)
    for row in data["result"]["nodules"]:
        print(describe(row))
    print(f"Report: {folder / 'report.html'}")
