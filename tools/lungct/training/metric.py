"""The evaluator's metric."""

from __future__ import annotations

from typing import Any

import numpy as np
from ignite.engine import Engine
from ignite.metrics import Metric

from custom_nets.segmentation.nodule import Nodule
from lungct.distributed import gather
from lungct.training.chest import Chest
from lungct.training.example import Example
from lungct.training.scores import dice


class MeanDice(Metric):
    """Mean Dice over the nodules of all processes."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        super().__init__()

    def reset(self) -> None:
        self.rows = []

    def iteration_completed(self, engine: Engine) -> None:
        output: Any = engine.state.output
        self.update((output["pred"].meta["nodules"].items[0], output["label"]))

    def update(self, output: tuple[Nodule, Example | Chest]) -> None:
        nodule, example = output
        if isinstance(example, Example):
            self.rows.append({"dice": dice(nodule.mask, example.label)})

    def compute(self) -> float:
        return float(np.mean(sorted(row["dice"] for row in gather(self.rows))))
