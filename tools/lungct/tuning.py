"""The threshold and the calibration that belong to a set of weights, and travel in its file."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from custom_nets.errors import InputError
from lungct.files import PathLike
from lungct.weights import read_checkpoint

Tuning = dict[str, float]

logger = logging.getLogger(__name__)


def carried(weights: PathLike) -> Tuning:
    """What training wrote into the file.

    It stands in the state dict's `_metadata`, where torch keeps each module's version, so the dict stays flat.
    """
    if not str(weights):
        return {}
    # Mapped, since the weights themselves are not needed here.
    own: Tuning = getattr(read_checkpoint(weights, mmap=True), "_metadata", {}).get("", {}).get("tuning", {})
    if not all(isinstance(value, float) and not math.isnan(value) for value in own.values()):
        raise InputError(f"the threshold and calibration in {weights} are damaged")
    return own


def read_tuning(weights: PathLike, root: Path, **released: float) -> Tuning:
    """An outlining network's. The bundle's own weights, and those that carry nothing, get `released`."""
    own = carried(weights)
    if str(weights) and not own and Path(weights).resolve().parent != root / "models":
        logger.warning(
            "%s carries no threshold, so it runs with the bundle's (%g). Fine-tuning from it writes one.",
            weights,
            released["threshold"],
        )
    return released | own


def read_offset(released: float, weights: Sequence[PathLike]) -> float:
    """The finder's cut-off. Each of its networks carries how far its own training has moved that."""
    return released + sum(carried(path).get("shift", 0) for path in weights)
