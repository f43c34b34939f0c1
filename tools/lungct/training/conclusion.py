"""The end of an outlining network's run: its weights get their threshold and calibration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from custom_nets.segmentation.inferer import NoduleInferer
from lungct.distributed import gather
from lungct.training.ending import ENOUGH_PATIENTS, HEADER, STAY, Ending, Weights, outcome, paired_line
from lungct.training.evaluation import Rows, suggest
from lungct.tuning import Tuning

Row = dict[str, Any]

#: More false outlines than the starting weights', as a share of the clicks on no nodule, cost new weights their place.
MORE_FALSE = 0.02


def _nodules(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if "miss" not in row]


def _false(rows: Sequence[Row]) -> list[Row]:
    return [{**row, "false": float(row["status"] in ("ok", "review"))} for row in rows if "miss" in row]


def _mean(rows: Sequence[Row], name: str) -> float:
    return float(np.mean([row[name] for row in rows])) if rows else 0.0


def paired_table(before: Sequence[Row], after: Sequence[Row]) -> str:
    """Both are in the same order."""
    lines = [HEADER]
    measures: list[tuple[str, Callable[[Sequence[Row]], list[Row]], str, str]] = [
        ("Dice", _nodules, "dice", ".3f"),
        ("Volume bias", _nodules, "volume_error", "+.1%"),
        ("Clicks on no nodule that get an outline", _false, "false", ".1%"),
    ]
    for title, select, name, pattern in measures:
        if rows := select(before):
            old, new = ([row[name] for row in select(side)] for side in (before, after))
            lines.append(paired_line(title, old, new, [row["patient"] for row in rows], pattern))
    return "\n".join(lines)


def verdict(before: Sequence[Row], after: Sequence[Row]) -> tuple[bool, str]:
    """Whether the trained weights are to be kept, and why, in plain words."""
    if _mean(_false(after), "false") > _mean(_false(before), "false") + MORE_FALSE:
        return False, f"The trained weights outline more that is no nodule, {STAY}"
    old, new = _nodules(before), _nodules(after)
    gains = [b["dice"] - a["dice"] for a, b in zip(old, new, strict=True)]
    better = bool(np.nansum(gains) > 0)
    return better, outcome(better, gains, [row["patient"] for row in old])


class Conclusion(Ending):
    """Keeps the weights with the higher Dice.

    Args:
        inferer: the validator's, whose threshold is tried at other values.
        tuning: that of the starting weights, or the bundle's.
        settings: `Ending`'s.
    """

    def __init__(self, inferer: NoduleInferer, tuning: Tuning, **settings: Any) -> None:
        super().__init__(**settings)
        self.inferer, self.tuning = inferer, tuning

    def _score(self, network: torch.nn.Module, weights: Weights, threshold: float) -> list[Row]:
        search, metric = self.inferer.outliner.search, Rows()
        usual, search.threshold = search.threshold, threshold
        self.validate(network, weights, metric)
        search.threshold = usual
        return sorted(gather(metric.rows), key=lambda row: (row["patient"], row["id"]))

    def choose(self, network: torch.nn.Module, initial: Weights, trained: Weights) -> tuple[Weights, Tuning, str]:
        outliner = self.inferer.outliner
        used = {"threshold": outliner.search.threshold, **vars(outliner.calibration)}
        start = {name: float(used.get(name, value)) for name, value in self.tuning.items()}
        before = self._score(network, initial, start["threshold"]) if initial else []
        after, tuning = self._score(network, trained, start["threshold"]), start
        if len({row["patient"] for row in _nodules(after)}) >= ENOUGH_PATIENTS:
            threshold = suggest(_nodules(after))["threshold"]
            moved = self._score(network, trained, threshold) if threshold != start["threshold"] else after
            if _mean(_nodules(moved), "dice") <= _mean(_nodules(after), "dice"):
                moved, threshold = after, start["threshold"]
            after, tuning = moved, start | suggest(_nodules(moved)) | {"threshold": threshold}
        if not before:
            return trained, tuning, f"model.pt carries the threshold {tuning['threshold']:g}."
        better, said = verdict(before, after)
        weights, tuning = (trained, tuning) if better else (initial, start)
        text = f"{paired_table(before, after)}\n\n{said} It carries the threshold {tuning['threshold']:g}."
        return weights, tuning, text
