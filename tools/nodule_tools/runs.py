"""Training and then scoring a bundle, each by its own command in a process of its own."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from custom_nets import __version__
from custom_nets.errors import InputError
from lungct.files import file_digest, read_json, write_json
from lungct.results.identity import digest
from lungct.tables import read_table
from lungct.training.datalist import FILE_KEYS, load_splits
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


def _describe_run(root: Path, data: Path, settings: dict[str, Any], overlays: Sequence[str]) -> dict[str, Any]:
    """Everything that the scores depend on. Files count by their content, not by their names."""
    entries = [entry for members in load_splits(data).values() for entry in members]
    configs = [root / "configs" / name for name in ("train.json", "evaluate.json", *overlays)]
    named = [Path(text) for text in settings.values() if isinstance(text, str) and os.path.isfile(text)]  # noqa: PTH113
    return {
        "bundle": root.name,
        "overlays": list(overlays),
        "settings": settings,
        "data": read_json(data / "dataset.json"),
        "images and labels": digest([file_digest(Path(e[key])) for e in entries for key in FILE_KEYS if key in e]),
        "configs": digest([read_json(path) for path in configs]),
        "weights": digest([file_digest(path) for path in sorted(root.glob("models/*.pt")) + named]),
        "version": __version__,
    }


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
    recorded = _describe_run(root, data, settings, overlays)
    before = read_json(out / "run.json") if (out / "run.json").exists() else {}
    started = any((out / name).exists() for name in ("checkpoint.pt", "model.pt", f"{split}_summary.json"))
    if started and before != recorded:
        differing = ", ".join(name for name in recorded if before.get(name) != recorded[name])
        raise InputError(f"{out} holds a run with other data or settings ({differing}): use a new --out")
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
