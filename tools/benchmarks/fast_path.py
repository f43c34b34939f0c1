"""MV-SIR's fast path against classifying the paper's cube patch by patch, with the same weights."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.tables import table
from benchmarks.timing import medians, peak_gb
from benchmarks.trials import segment
from custom_nets.geometry import Grid
from custom_nets.networks.precision import autocast
from custom_nets.prompts.prompt import Prompt, as_point
from lungct.training.clicks import fixed_click
from lungct.training.datalist import load_split
from lungct.training.dataset import Example, NoduleDataset
from lungct.training.scores import dice
from nodule_tools.segmenter import Segmenter
from nodule_tools.volumes import save_nifti


def patch_by_patch(model: Segmenter, example: Example) -> None:
    """Every 1 mm voxel of the nodule's box plus 10, at the precision that the fast path uses."""
    box = example.scan.grid.crop(example.label.trimmed().region)
    shape = tuple(np.rint(box.spacing_mm * box.shape + 20).astype(int).tolist())
    view = Grid.centred(shape, example.centre_lps, np.eye(3))
    x = torch.from_numpy(
        model.inferer.outliner.search.inputs(example.scan, view, Prompt(as_point(example.centre_lps)))
    )[None]
    with torch.inference_mode(), autocast(x.device, None):
        model.network.classify(x, torch.ones(1, *shape).nonzero(), shared=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a training folder")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    dataset = NoduleDataset(load_split(args.data, "validation"), args.out / "cache")
    examples = sorted(
        map(dataset.example, range(len(dataset))), key=lambda one: one.label.values.sum() * one.scan.grid.voxel_mm3
    )
    median, large = examples[len(examples) // 2], min(examples, key=lambda one: abs(one.length_mm - 30))
    fast = Segmenter("mv_sir", device="cpu")
    dense = Segmenter("mv_sir", device="cpu", **dict[str, Any]({"inferer#view_inferer#skip": False}))

    quick = medians({"": lambda: segment(fast, median, fixed_click(median, 0))}, 5)[""]
    slow = medians({"": lambda: patch_by_patch(fast, median)}, 1, warm=False)[""]
    save_nifti(args.out / "large.nii.gz", large.scan.voxels, large.scan.affine_lps)
    point = "--point=" + ",".join(map(str, fixed_click(large, 0).point_lps))
    peak = peak_gb(
        "-m", "nodule_tools", "segment", args.out / "large.nii.gz", point, "--model", "mv_sir", "--out", args.out
    )
    scores = [np.mean([dice(segment(m, e, fixed_click(e, 0)).mask, e.label) for e in examples]) for m in (fast, dense)]
    lines = [
        ("The median nodule, patch by patch, one view", f"{slow:.1f} s"),
        ("The median nodule, fast path, all views", f"{quick:.2f} s, {slow / quick:.0f} times as fast"),
        (f"Peak memory for a nodule {large.length_mm:.0f} mm long", f"{peak:.2f} GB"),
        ("Mean Dice with and without skipping voxels", f"{scores[0]:.4f} and {scores[1]:.4f}"),
    ]
    print(table(["", "Result"], lines))


if __name__ == "__main__":
    main()
