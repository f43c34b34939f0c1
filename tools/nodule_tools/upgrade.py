"""Opening a bundle folder that a user made with release 0.1, whose configs ask for that code."""

from __future__ import annotations

import atexit
import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

from lungct.files import read_json, write_json

#: The settings that belong to a user's weights, or that they may have changed for their data.
KEPT = (
    *("threshold", "recentre", "mirrors", "calibration", "network_def", "framing", "bfloat16", "loss", "seed"),
    "scouting",
    *("max_epochs", "steps_per_epoch", "batch_size", "learning_rate", "weight_decay", "schedule", "val_interval"),
)


def is_outdated(config: dict[str, Any]) -> bool:
    return str(config.get("custom_nets_version", "")).startswith("0.1.")


@functools.cache
def _scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="bundles-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def upgraded(folder: Path, shipped: Path) -> Path:
    """A temporary copy of the `shipped` bundle with the folder's weights, name and settings."""
    copy = shutil.copytree(shipped, Path(tempfile.mkdtemp(dir=_scratch()), folder.name), copy_function=shutil.copyfile)
    (copy / "models" / "model.pt").unlink()
    for file in (*folder.glob("models/*.pt"), *folder.glob("configs/metadata.json")):
        shutil.copyfile(file, copy / file.relative_to(folder))
    for name in ("configs/inference.json", "configs/train.json"):
        if (folder / name).is_file():
            own = {key: value for key, value in read_json(folder / name).items() if key in KEPT}
            config = read_json(shipped / name)
            tuned = {"threshold": own.pop("threshold", None), **own.pop("calibration", {})}
            config["tuning"] |= {key: value for key, value in tuned.items() if isinstance(value, int | float)}
            write_json(copy / name, config | own)
    return copy
