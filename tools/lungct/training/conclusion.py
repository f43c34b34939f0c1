"""The end of a run: its weights get their threshold, and are compared with those that it started from."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.engines import Evaluator, SupervisedTrainer

from custom_nets.segmentation.inferer import NoduleInferer
from lungct.distributed import gather, rank
from lungct.files import PathLike, write_text
from lungct.training.evaluation import Rows, suggest
from lungct.training.scores import mean_with_interval, with_interval
from lungct.tuning import Tuning
from lungct.weights import read_checkpoint, save_weights, set_weights, unwrap

logger = logging.getLogger(__name__)

Row = dict[str, Any]
Weights = dict[str, torch.Tensor]

#: With fewer validation patients, a difference says little and a threshold would only fit their noise.
ENOUGH_PATIENTS = 8
#: More false outlines than the starting weights', as a share of the clicks on no nodule, cost new weights their place.
MORE_FALSE = 0.02
TABLE = "before_and_after.md"


def _nodules(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if "miss" not in row]


def _false(rows: Sequence[Row]) -> list[Row]:
    return [{**row, "false": float(row["status"] in ("ok", "review"))} for row in rows if "miss" in row]


def _mean(rows: Sequence[Row], name: str) -> float:
    return float(np.mean([row[name] for row in rows])) if rows else 0.0


def paired_table(before: Sequence[Row], after: Sequence[Row]) -> str:
    """Both are in the same order. Intervals are 95%, from resampling patients."""
    lines = ["| On validation | Before | After | Difference |", "| --- | --- | --- | --- |"]
    measures: list[tuple[str, Callable[[Sequence[Row]], list[Row]], str, str]] = [
        ("Dice", _nodules, "dice", ".3f"),
        ("Volume bias", _nodules, "volume_error", "+.1%"),
        ("Clicks on no nodule that get an outline", _false, "false", ".1%"),
    ]
    for title, select, name, pattern in measures:
        if rows := select(before):
            old, new = (np.array([row[name] for row in select(side)]) for side in (before, after))
            patients = [row["patient"] for row in rows]
            columns = ((old, pattern), (new, pattern), (new - old, "+" + pattern.removeprefix("+")))
            cells = [with_interval(mean_with_interval(values.tolist(), patients), own) for values, own in columns]
            lines.append(f"| {title}, n = {len(rows)} | {' | '.join(cells)} |")
    return "\n".join(lines)


def verdict(before: Sequence[Row], after: Sequence[Row]) -> tuple[bool, str]:
    """Whether the trained weights are to be kept, and why, in plain words."""
    old, new = _nodules(before), _nodules(after)
    patients = [row["patient"] for row in old]
    gain = mean_with_interval([b["dice"] - a["dice"] for a, b in zip(old, new, strict=True)], patients)
    stay = "so model.pt holds the starting weights."
    if _mean(_false(after), "false") > _mean(_false(before), "false") + MORE_FALSE:
        return False, f"The trained weights outline more that is no nodule, {stay}"
    better, count = (gain["mean"] or 0) > 0, len(set(patients))
    said = "The trained weights scored higher, and are in model.pt." if better else f"Training did not help, {stay}"
    if count < ENOUGH_PATIENTS:
        said += f" There are too few validation patients ({count}) to tell whether that holds for others."
    elif better and (gain["low"] or 0) <= 0:
        said += " The gain is within the noise between patients."
    return better, said


class Conclusion:
    """A trainer's handler, after `Checkpoints`.

    Args:
        inferer: the validator's, whose threshold is tried at other values.
        tuning: that of the starting weights, or the bundle's.
        initial_weights: they stay the result unless the trained ones beat them.
    """

    def __init__(
        self,
        validator: Evaluator,
        inferer: NoduleInferer,
        output_dir: PathLike,
        tuning: Tuning,
        initial_weights: PathLike = "",
    ) -> None:
        self.validator, self.inferer, self.folder = validator, inferer, Path(str(output_dir))
        self.tuning, self.initial_weights = tuning, initial_weights

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.COMPLETED, self)

    def _score(self, network: torch.nn.Module, weights: Weights, threshold: float) -> list[Row]:
        set_weights(network, weights, self.folder)
        search, metric = self.inferer.outliner.search, Rows()
        usual, search.threshold = search.threshold, threshold
        with self.validator.add_event_handler(Events.ITERATION_COMPLETED, metric.iteration_completed):
            self.validator.run()
        search.threshold = usual
        return sorted(gather(metric.rows), key=lambda row: (row["patient"], row["id"]))

    def __call__(self, engine: SupervisedTrainer) -> None:
        network, path = unwrap(engine.network), self.folder / "model.pt"
        checkpoint = self.folder / "checkpoint.pt"
        if not path.exists() or gather([path.stat().st_mtime_ns > checkpoint.stat().st_mtime_ns])[0]:
            return  # The run was concluded before.
        trained, initial = read_checkpoint(path), read_checkpoint(self.initial_weights) if self.initial_weights else {}
        if initial and all(value.equal(initial[name]) for name, value in trained.items()):
            trained = read_checkpoint(checkpoint)["weights"]  # No epoch was better. The table shows the last.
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
        text = f"model.pt carries the threshold {tuning['threshold']:g}."
        if before:
            better, said = verdict(before, after)
            if not better:
                set_weights(network, initial, self.initial_weights)
                tuning = start
            text = f"{paired_table(before, after)}\n\n{said} It carries the threshold {tuning['threshold']:g}."
        if rank() == 0:
            save_weights(network, path, tuning)
            if before:
                write_text(self.folder / TABLE, text + "\n")
            logger.info("\n%s", text)
