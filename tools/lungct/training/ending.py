"""The end of any run: its weights are compared with those that it started from, and the better ones kept."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from ignite.engine import Engine, Events
from ignite.metrics import Metric
from monai.engines import Evaluator, SupervisedTrainer

from lungct.distributed import gather, rank
from lungct.files import PathLike, write_text
from lungct.training.scores import mean_with_interval, with_interval
from lungct.tuning import Tuning
from lungct.weights import read_checkpoint, save_weights, set_weights, unwrap

logger = logging.getLogger(__name__)

Weights = dict[str, torch.Tensor]

#: With fewer validation patients, a difference says little and a threshold would only fit their noise.
ENOUGH_PATIENTS = 8
TABLE = "before_and_after.md"
HEADER = "| On validation | Before | After | Difference |\n| --- | --- | --- | --- |"
STAY = "so model.pt holds the starting weights."


def paired_line(title: str, old: Sequence[float], new: Sequence[float], patients: Sequence[str], pattern: str) -> str:
    """A row under `HEADER`. Intervals are 95%, from resampling patients."""
    columns = ((old, pattern), (new, pattern), (np.subtract(new, old).tolist(), "+" + pattern.removeprefix("+")))
    cells = [with_interval(mean_with_interval(values, patients), own) for values, own in columns]
    return f"| {title}, n = {len(old)} | {' | '.join(cells)} |"


def outcome(better: bool, gains: Sequence[float], patients: Sequence[str]) -> str:
    """In plain words, with how far the gain on each nodule can be trusted."""
    said = "The trained weights scored higher, and are in model.pt." if better else f"Training did not help, {STAY}"
    if (count := len(set(patients))) < ENOUGH_PATIENTS:
        return f"{said} There are too few validation patients ({count}) to tell whether that holds for others."
    if better and (mean_with_interval(gains, patients)["low"] or 0) <= 0:
        return f"{said} The gain is within the noise between patients."
    return said


class Ending(ABC):
    """A trainer's handler, after `Checkpoints`. The `initial_weights` stay the result unless the trained beat them."""

    def __init__(self, validator: Evaluator, output_dir: PathLike, initial_weights: PathLike = "") -> None:
        self.validator, self.folder, self.initial_weights = validator, Path(str(output_dir)), initial_weights

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.COMPLETED, self)

    @abstractmethod
    def choose(self, network: torch.nn.Module, initial: Weights, trained: Weights) -> tuple[Weights, Tuning, str]:
        """The weights to keep, what they carry, and what to tell the user. `initial` may be empty."""

    def validate(self, network: torch.nn.Module, weights: Weights, metric: Metric) -> None:
        set_weights(network, weights, self.folder)
        with self.validator.add_event_handler(Events.ITERATION_COMPLETED, metric.iteration_completed):
            self.validator.run()

    def __call__(self, engine: SupervisedTrainer) -> None:
        network, path = unwrap(engine.network), self.folder / "model.pt"
        checkpoint = self.folder / "checkpoint.pt"
        if not path.exists() or gather([path.stat().st_mtime_ns > checkpoint.stat().st_mtime_ns])[0]:
            return  # The run was concluded before.
        trained, initial = read_checkpoint(path), read_checkpoint(self.initial_weights) if self.initial_weights else {}
        if initial and all(value.equal(initial[name]) for name, value in trained.items()):
            trained = read_checkpoint(checkpoint)["weights"]  # No epoch was better. The table shows the last.
        weights, tuning, text = self.choose(network, initial, trained)
        set_weights(network, weights, self.folder)
        if rank() == 0:
            save_weights(network, path, tuning)
            if initial:
                write_text(self.folder / TABLE, text + "\n")
            logger.info("\n%s", text)
