"""The learning rate and the checkpoints, in forms that let a killed run go on exactly where it was."""

from __future__ import annotations

import logging
import math
from pathlib import Path
from typing import Any, Literal

import torch
from ignite.engine import Engine, Events
from monai.engines import Evaluator, SupervisedTrainer
from monai.transforms import Randomizable

from custom_nets.errors import InputError
from lungct.distributed import rank, world_size
from lungct.files import PathLike, atomic_path
from lungct.weights import read_checkpoint, save_weights, set_weights, unwrap

logger = logging.getLogger(__name__)

CHECKPOINT_FORMAT = 1


class Schedule:
    """Sets the learning rate from the step's number alone, so that a resumed run continues where it was.

    Args:
        learning_rate: the highest rate.
        shape: "cosine" warms up and then falls to zero. "restart" is Dig-CS-VNet's: halfway, training goes back
            to the best weights and continues at a tenth of the rate.
        best_weights: where the best weights are, for "restart".
    """

    def __init__(
        self, learning_rate: float, shape: Literal["cosine", "constant", "restart"], best_weights: PathLike
    ) -> None:
        if shape not in ("cosine", "constant", "restart"):
            raise InputError(f"the schedule must be cosine, constant or restart, got {shape!r}")
        self.learning_rate, self.shape, self.best_weights = learning_rate, shape, Path(best_weights)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        steps, epochs, step = engine.state.epoch_length or 1, engine.state.max_epochs or 1, engine.state.iteration - 1
        share = 1.0
        if self.shape == "cosine":
            progress = (step + 0.5) / (steps * epochs)
            share = min(progress / 0.03, 1) * (1 + math.cos(math.pi * progress)) / 2
        elif self.shape == "restart" and step >= (restart := steps * math.ceil(epochs / 2)):
            share = 0.1
            if step == restart:
                set_weights(unwrap(engine.network), read_checkpoint(self.best_weights), self.best_weights)
        for group in engine.optimizer.param_groups:
            group["lr"] = engine.state.metrics["learning_rate"] = self.learning_rate * share


class Checkpoints:
    """Validates, keeps the best weights as `model.pt`, and resumes from `checkpoint.pt`.

    Args:
        validator: its key metric decides which weights are best.
        output_dir: where both files go.
        interval: epochs between validations. The last epoch is always validated.
        initial_weights: to fine-tune from, if there is no checkpoint. They are validated first, as the best so far.
        schedule: with "restart", the epoch before the restart is validated too.
        settings: a checkpoint that was made with other settings is refused.
        tuning: the threshold and the calibration that validation runs with, which go into `model.pt`.
    """

    def __init__(
        self,
        validator: Evaluator,
        output_dir: PathLike,
        interval: int = 1,
        initial_weights: PathLike = "",
        settings: dict[str, Any] | None = None,
        schedule: str = "",
        tuning: dict[str, float] | None = None,
    ) -> None:
        self.schedule, self.tuning = schedule, tuning
        self.validator, self.interval, self.initial_weights = validator, interval, initial_weights
        self.folder, self.settings, self.best = Path(str(output_dir)), settings or {}, -1.0

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self.start)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self.save)

    def start(self, engine: SupervisedTrainer) -> None:
        network, path = unwrap(engine.network), self.folder / "checkpoint.pt"
        if path.exists():
            saved = read_checkpoint(path)
            if saved.get("format") != CHECKPOINT_FORMAT:
                raise InputError(f"{path} is not a checkpoint of format {CHECKPOINT_FORMAT}")
            changed = [name for name, value in self.settings.items() if saved["settings"].get(name, value) != value]
            if changed:
                raise InputError(f"{path} is from a run with other {' and '.join(changed)}: use a new --output_dir")
            set_weights(network, saved["weights"], path)
            engine.optimizer.load_state_dict(saved["optimizer"])
            self.best, engine.state.epoch = saved["best_metric"], saved["epoch"]
            engine.state.iteration = saved["epoch"] * (engine.state.epoch_length or 1)
            logger.info("Resuming after epoch %d from %s", saved["epoch"], path)
        elif (self.folder / "model.pt").exists():
            raise InputError(f"{self.folder / 'model.pt'} exists and would be overwritten: use a new --output_dir")
        else:
            if self.initial_weights:
                set_weights(network, read_checkpoint(self.initial_weights), self.initial_weights)
            if world_size() > 1:  # Each process has seen that the folder is new.
                torch.distributed.barrier()
            self._write_checkpoint(engine)
        if self.initial_weights and self.best < 0:
            self._validate(network, 0)
            self._write_checkpoint(engine)
        # Each process, and each resumed run, draws its own views.
        seed = (torch.initial_seed() + 7919 * (engine.state.epoch * world_size() + rank())) % 2**31
        torch.manual_seed(seed)
        transform = engine.data_loader.dataset.transform  # type: ignore[union-attr]
        if isinstance(transform, Randomizable):
            transform.set_random_state(seed)

    def save(self, engine: SupervisedTrainer) -> None:
        epoch, network = engine.state.epoch, unwrap(engine.network)
        last = engine.state.max_epochs or 1
        if epoch % self.interval == 0 or epoch == last or (self.schedule == "restart" and epoch == math.ceil(last / 2)):
            self._validate(network, epoch)
        self._write_checkpoint(engine)
        if world_size() > 1:
            torch.distributed.barrier()

    def _validate(self, network: torch.nn.Module, epoch: int) -> None:
        if world_size() > 1:  # Batch normalisation's statistics, which each process gathers for itself.
            for buffer in network.buffers():
                torch.distributed.broadcast(buffer, src=0)
        self.validator.run(epoch)
        key = str(self.validator.state.key_metric_name)
        metric = float(self.validator.state.metrics[key])
        if rank() == 0:
            best = f", best before {self.best:.4f}" * (self.best >= 0)
            logger.info("%s: %s %.4f%s", f"Epoch {epoch}" if epoch else "Start", key.replace("_", " "), metric, best)
            if metric > self.best:
                save_weights(network, self.folder / "model.pt", self.tuning)
        self.best = max(self.best, metric)

    def _write_checkpoint(self, engine: SupervisedTrainer) -> None:
        if rank() == 0:
            state = {
                "format": CHECKPOINT_FORMAT,
                "settings": self.settings,
                "epoch": engine.state.epoch,
                "best_metric": self.best,
                "weights": unwrap(engine.network).state_dict(),
                "optimizer": engine.optimizer.state_dict(),
            }
            with atomic_path(self.folder / "checkpoint.pt") as partial, partial.open("wb") as file:
                torch.save(state, file)
