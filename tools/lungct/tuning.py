"""The threshold and the calibration that belong to a set of weights, and travel in its file."""

from __future__ import annotations

import logging
import math
from pathlib import Path

from custom_nets.errors import InputError
from lungct.files import PathLike
from lungct.weights import read_checkpoint

Tuning = dict[str, float]

logger = logging.getLogger(__name__)


def read_tuning(weights: PathLike, root: Path, **released: float) -> Tuning:
    """What training wrote into the file. The bundle's own weights, and those that have nothing, get `released`.

    It stands in the state dict's `_metadata`, where torch keeps each module's version, so the dict stays flat.
    """
    if not str(weights):
        return released
    # Mapped, since the weights themselves are not needed here.
    own = getattr(read_checkpoint(weights, mmap=True), "_metadata", {}).get("", {}).get("tuning")
    if own is None and Path(weights).resolve().parent != root / "models":
        logger.warning(
            "%s carries no threshold, so it runs with the bundle's (%g). Fine-tuning from it writes one.",
            weights,
            released["threshold"],
        )
    if not all(isinstance(value, float) and not math.isnan(value) for value in (own or {}).values()):
        raise InputError(f"the threshold and calibration in {weights} are damaged")
    return released | (own or {})
