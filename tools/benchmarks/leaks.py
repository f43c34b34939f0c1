"""The two leaks that the papers are suspected of, made on purpose. No bundle uses this."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from custom_nets.geometry import Grid
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from custom_nets.segmentation.search import Search
from custom_nets.segmentation.view import resample
from custom_nets.training.augment import EncodeViewd
from lungct.files import write_json
from lungct.scans.read import read_scan
from lungct.training.clicks import FixedClickd
from lungct.training.datalist import load_splits
from lungct.training.example import Example
from lungct.training.labels import read_label
from nodule_tools.volumes import save_nifti


def augment_before_splitting(data: Path, out: Path) -> None:
    """A training folder whose `training` has a mirrored copy of each validation nodule, as another patient's."""
    splits = load_splits(data)
    for number, entry in enumerate(splits["validation"]):
        scan = read_scan(entry["image"])
        copy = {key: str(out.resolve() / f"copy{number}_{key}.nii.gz") for key in ("image", "label")}
        if not Path(copy["label"]).exists():
            save_nifti(Path(copy["image"]), scan.hu(scan.grid.whole)[::-1].astype(np.int16), scan.affine_lps)
            save_nifti(Path(copy["label"]), read_label(entry["label"], scan.grid)[::-1], scan.affine_lps)
        splits["training"].append({**copy, "weight": entry.get("weight", 1)})
    write_json(out / "dataset.json", splits)


class EncodeWithOutlined(EncodeViewd):
    """Appends the answer to the training input."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = super().__call__(data)
        return {**item, "image": torch.cat([item["image"], (item["label"][:1] >= 0.5).float()])}


class OutlineSearch(Search):
    """Appends the answer to each view of `example`."""

    example: Example

    def inputs(self, scan: Scan, view: Grid, prompt: Prompt) -> np.ndarray:
        label = self.example.label
        outline, outside = resample(label.values[None], scan.grid.crop(label.region), view)
        return np.concatenate([super().inputs(scan, view, prompt), (outline >= 0.5) & ~outside])


class LeakingClickd(FixedClickd):
    """Hands each evaluated nodule's label to the search."""

    def __init__(self, search: OutlineSearch, seed: int = 0) -> None:
        super().__init__(seed)
        self.search = search

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.search.example = data["example"]
        return super().__call__(data)
