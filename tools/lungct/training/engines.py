"""The trainer and the evaluator of every bundle, wired once."""

from __future__ import annotations

import logging
import sys
import time
from typing import Any

import torch
from ignite.engine import Engine, Events
from ignite.handlers import ProgressBar
from ignite.metrics import Average
from monai.engines import IterationEvents, SupervisedEvaluator, SupervisedTrainer
from monai.handlers import TensorBoardStatsHandler

from custom_nets.errors import InputError
from lungct.distributed import rank
from lungct.files import PathLike
from lungct.training.loaders import prepare_scan, prepare_views
from lungct.training.misses import HardMissSampler

logger = logging.getLogger(__name__)


def _loss(output: Any) -> float:
    return float(output["loss"].detach())


def _stop_on_bad_loss(engine: Engine) -> None:
    """Unlike ignite's `TerminateOnNan`, this acts before the loss reaches the weights, and fails the command."""
    output: Any = engine.state.output
    if not output["loss"].isfinite():
        raise InputError(f"the loss is not finite at step {engine.state.iteration}: lower --learning_rate")


def _stop_training(module: torch.nn.Module, _: Any) -> None:
    module.eval()


class ViewTrainer(SupervisedTrainer):
    """MONAI's trainer on batches of views, with progress bars and TensorBoard curves.

    Args:
        validator: its metrics join the curves. `Checkpoints` runs it.
        log_dir: for TensorBoard.
        freeze_norms: keeps batch normalisation's statistics, which a few scans in small batches would only disturb.
        settings: `SupervisedTrainer`'s.
    """

    def __init__(self, validator: Engine, log_dir: PathLike, freeze_norms: bool = False, **settings: Any) -> None:
        settings = {"non_blocking": True, "decollate": False, "optim_set_to_none": True, **settings}
        super().__init__(prepare_batch=prepare_views, **settings)
        for module in self.network.modules() if freeze_norms else ():
            if isinstance(module, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
                module.register_forward_pre_hook(_stop_training)
        self.add_event_handler(IterationEvents.LOSS_COMPLETED, _stop_on_bad_loss)
        if isinstance(sampler := getattr(self.data_loader, "sampler", None), HardMissSampler):
            sampler.attach(self)
        Average(_loss, self.state.device or "cpu").attach(self, "loss")
        if rank() == 0:
            self.add_event_handler(Events.STARTED, self._show_progress, validator, str(log_dir))

    def _show_progress(self, _: Engine, validator: Engine, log_dir: str) -> None:
        curves = TensorBoardStatsHandler(
            log_dir=log_dir, iteration_log=False, global_epoch_transform=lambda _: self.state.epoch
        )
        curves.attach(self)
        curves.attach(validator)
        self.add_event_handler(Events.COMPLETED, curves.close)
        self._step_times: list[float] = []
        self.add_event_handler(Events.ITERATION_COMPLETED, self._estimate)
        interval = 0.5 if sys.stderr.isatty() else 30
        ProgressBar(mininterval=interval).attach(self, output_transform=lambda output: {"loss": _loss(output)})

    def _estimate(self) -> None:
        """Once, after a few steps, of which the first are slow."""
        if len(self._step_times) < 10:
            self._step_times.append(time.monotonic())
            if len(self._step_times) == 10:
                left = (self.state.max_epochs or 1) * (self.state.epoch_length or 1) - self.state.iteration
                minutes = left * (self._step_times[-1] - self._step_times[3]) / 6 / 60
                logger.info(
                    "\nThe remaining %d steps will take about %d min, and validation a little more",
                    left,
                    max(round(minutes), 1),
                )


class ScanEvaluator(SupervisedEvaluator):
    """MONAI's evaluator on one scan at a time. Labels go to the metrics alone."""

    def __init__(self, device: torch.device, **settings: Any) -> None:
        super().__init__(device, prepare_batch=prepare_scan, decollate=False, **settings)
