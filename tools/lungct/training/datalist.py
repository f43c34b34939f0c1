"""The lists of images and labels in a training folder."""

from __future__ import annotations

import hashlib
import itertools
from pathlib import Path
from typing import Any

from custom_nets.errors import InputError
from lungct.files import PathLike, read_json

Entry = dict[str, Any]

SPLITS = ("training", "validation", "testing")
FILE_KEYS = ("image", "label", "readers")


def patient_of(entry: Entry) -> str:
    """An image with no stated patient is a patient of its own."""
    return str(entry.get("patient", entry["image"]))


def patient_folds(patients: list[str], folds: int) -> dict[str, int]:
    """Deal the patients into folds of equal size, in an order that depends only on their names."""
    shuffled = sorted(set(patients), key=lambda patient: hashlib.sha256(patient.encode()).digest())
    return {patient: n % folds for n, patient in enumerate(shuffled)}


def check_disjoint(splits: dict[str, list[Entry]]) -> None:
    for (name, entries), (other_name, others) in itertools.combinations(splits.items(), 2):
        for kind, key in (("patient", patient_of), ("image", lambda entry: str(entry["image"]))):
            both = sorted(set(map(key, entries)) & set(map(key, others)))
            if both:
                raise InputError(f"{kind} {', '.join(both[:5])} is in both `{name}` and `{other_name}`")


def load_splits(dataset_dir: PathLike) -> dict[str, list[Entry]]:
    """The splits of `dataset.json`, with absolute paths. Without `validation`, a fifth of the patients become it."""
    if not str(dataset_dir):
        raise InputError("no data: pass --dataset_dir, a folder with a dataset.json")
    path = Path(str(dataset_dir), "dataset.json").resolve()
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold an object with a `training` list")
    splits: dict[str, list[Entry]] = {}
    for split in SPLITS:
        splits[split] = []
        for entry in content.get(split, []):
            if not isinstance(entry, dict) or not {"image", "label"} <= entry.keys():
                raise InputError(f"{path}: each `{split}` entry needs an `image` and a `label`, but one is {entry!r}")
            files = {key: str((path.parent / entry[key]).resolve()) for key in FILE_KEYS if key in entry}
            splits[split].append({**entry, **files})
    if "validation" not in content:
        entries = splits["training"]
        folds = patient_folds([patient_of(entry) for entry in entries], 5)
        splits["validation"] = [entry for entry in entries if folds[patient_of(entry)] == 1]
        splits["training"] = [entry for entry in entries if folds[patient_of(entry)] != 1]
    check_disjoint(splits)
    return splits


def load_split(dataset_dir: PathLike, split: str) -> list[Entry]:
    if split not in SPLITS:
        raise InputError(f"the split must be one of {', '.join(SPLITS)}, got {split!r}")
    return load_splits(dataset_dir)[split]


def fingerprint(entries: list[Entry]) -> str:
    """Tells one list of images from another, wherever the data folder has been moved."""
    return hashlib.sha256(repr(sorted(Path(entry["image"]).name for entry in entries)).encode()).hexdigest()[:16]
