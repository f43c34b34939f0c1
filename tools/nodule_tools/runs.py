"""Training and then scoring a bundle, each by its own command in a process of its own."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from custom_nets.errors import InputError
from lungct.files import read_json, write_json
from lungct.tables import read_table
from lungct.training.evaluation import SCORES


def _run_bundle(root: Path, configs: Sequence[Path], arguments: dict[str, object], log: Path | None) -> None:
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", repr([str(path) for path in configs])]
    command += ["--meta_file", str(root / "configs" / "metadata.json"), "--bundle_root", repr(str(root))]
    command += [f"--{name}={str(value)!r}" for name, value in arguments.items()]
    if log is None:
        status = subprocess.run(command, check=False).returncode
    else:
        with log.open("a") as file:
            status = subprocess.run(command, check=False, stdout=file, stderr=file).returncode
    if status:
        raise InputError(f"the run in {arguments['output_dir']} failed: see {log or 'the message above'}")


def train_and_score(
    root: Path,
    data: Path,
    out: Path,
    split: str,
    settings: dict[str, Any],
    overlays: Sequence[str] = (),
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """A row of scores for each nodule of `split`. Finished work is reused, and interrupted training resumes."""
    recorded = {
        "bundle": root.name,
        "overlays": list(overlays),
        "settings": settings,
        "data": read_json(data / "dataset.json"),
    }
    if (out / "run.json").exists() and read_json(out / "run.json") != recorded:
        raise InputError(f"{out} holds a run with other data or settings: use a new --out")
    write_json(out / "run.json", recorded)
    if not (out / f"{split}_summary.json").exists():
        write_json(out / "settings.json", settings)
        train, evaluate = (root / "configs" / name for name in ("train.json", "evaluate.json"))
        configs = [train, *(root / "configs" / name for name in overlays), out / "settings.json"]
        arguments, log = {"dataset_dir": data, "output_dir": out}, out / "log.txt" if quiet else None
        _run_bundle(root, configs, {**arguments}, log)
        _run_bundle(root, [*configs, evaluate], {**arguments, "split": split, "weights": out / "model.pt"}, log)
    return [
        {
            **row.cells,
            **{name: row.number(name) if row.text(name) else float("nan") for name in SCORES},
        }
        for row in read_table(out / f"{split}_nodules.csv", [SCORES])
    ]
