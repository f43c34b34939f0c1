"""Results as Markdown, ready for the docs."""

from __future__ import annotations

from collections.abc import Sequence

from lungct.training.scores import mean_with_interval, with_interval


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def share(flags: Sequence[bool]) -> str:
    return f"{sum(flags) / len(flags):.0%} ({sum(flags)} of {len(flags)})" if flags else "none"


def interval(values: Sequence[float], patients: Sequence[str], pattern: str = ".3f") -> str:
    """The mean and its 95% interval over patients."""
    return with_interval(mean_with_interval(values, patients), pattern)
