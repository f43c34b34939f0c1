"""Simulating the clicks that users make."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.transforms import RandomizableTransform, Transform
from scipy import ndimage

from custom_nets.geometry import Grid, Patch
from custom_nets.prompts.prompt import Point, Prompt, Prompts, as_point
from custom_nets.segmentation.view import Framing
from lungct.training.chest import Chest
from lungct.training.example import Example


def random_point(weights: Patch, grid: Grid, random: np.random.RandomState) -> Point:
    """The centre of a voxel, drawn in proportion to `weights`."""
    cumulative = np.cumsum(weights.values[weights.values > 0], dtype=float)
    return as_point(grid.to_world(weights.voxels()[np.searchsorted(cumulative, random.rand() * cumulative[-1])]))


def random_for(example: Example | Chest, seed: int) -> np.random.RandomState:
    """Random numbers that depend on the nodule's name alone, not on its place in a list or on the process."""
    return np.random.RandomState([seed, zlib.crc32(example.name.encode())])


def fixed_click(example: Example, seed: int) -> Prompt:
    """One random click inside the nodule, the same on each run."""
    return Prompt(random_point(example.label, example.scan.grid, random_for(example, seed)), example.name)


class FixedClickd(Transform):
    """For evaluation: an `image` whose only prompt is the item's `prompt`, or else its `fixed_click`."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        example: Example = data["example"]
        image = example.scan.to_tensor()
        image.meta["prompts"] = Prompts((data.get("prompt") or fixed_click(example, self.seed),))
        return {**data, "image": image}


class RandClicksd(RandomizableTransform):
    """For training: a view of a nodule that inference meets, as `prompt`, `spacing_mm`, `magnification` and `target`.

    Args:
        framing: the one that inference uses.
        centred: share of nodules seen as in the later views, centred and zoomed. The rest are seen from a click.
        corrected: share of nodules with include and exclude clicks.
        soft: how much of the target is the share of readers who included a voxel, where that is known.
        size: spread of the log of the factor by which everything is magnified.
        mass: share of large nodules that are magnified further, to stand in for masses.
    """

    def __init__(
        self,
        framing: Framing,
        centred: float = 0.65,
        corrected: float = 0.25,
        soft: float = 0.5,
        size: float = 0.0,
        mass: float = 0.0,
    ) -> None:
        super().__init__()
        self.framing, self.centred, self.corrected, self.soft = framing, centred, corrected, soft
        self.size, self.mass = size, mass

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        magnification = float(np.exp(self.R.normal(0, self.size)))
        if "miss" in data:
            return {**data, "magnification": magnification}
        example: Example = data["example"]
        label, grid, readers = example.label, example.scan.grid, example.reader_masks
        if example.length_mm > 12 and "implant" not in data and self.R.rand() < self.mass:
            magnification = self.R.uniform(1.3, 3)
        spacing_mm = self.framing.fitted_spacing_mm(example.length_mm * magnification * np.exp(self.R.normal(0, 0.25)))

        if self.R.rand() < self.centred:
            error_mm = (0.3 + 0.04 * example.length_mm) * self.R.choice([1, 2.5], p=[0.8, 0.2])
            point = as_point(example.centre_lps + self.R.normal(0, error_mm, 3))
        else:
            error_mm = self.R.choice([0.3, 1.2], p=[0.8, 0.2])
            point = as_point(random_point(label, grid, self.R) + self.R.normal(0, error_mm, 3))
            # The first view, or one of those that zoom out from it until a mass fits.
            zoom = max(spacing_mm / self.framing.spacing_mm, 1) ** max(self.R.uniform(-0.3, 1.1), 0)
            spacing_mm = self.framing.spacing_mm * zoom

        target = label.values.astype(np.float32)
        if readers:
            target += self.soft * (np.mean(readers, axis=0, dtype=np.float32) - target)
        prompt = Prompt(point)
        if self.R.rand() < self.corrected:
            prompt, target = self._correct(example, point, target, readers)
        view: dict[Hashable, Any] = {"spacing_mm": spacing_mm, "magnification": magnification}
        return {**data, **view, "prompt": prompt, "target": Patch(label.region, target)}

    def _correct(
        self, example: Example, point: Point, target: np.ndarray, readers: list[np.ndarray]
    ) -> tuple[Prompt, np.ndarray]:
        """Clicks that turn a plausible outline into the wanted one: one reader's, or the label."""
        label, grid = example.label, example.scan.grid
        wanted = label.values
        if len(readers) > 1 and self.R.rand() < 0.7:
            # The reader who differs most teaches the most about following a click.
            differences = np.array([(reader ^ wanted).sum() * reader.any() for reader in readers]) ** 2.0 + 1e-9
            wanted = readers[self.R.choice(len(readers), p=differences / differences.sum())]
            drawn, target = label.values, wanted.astype(np.float32)
        else:
            # As a threshold would: too little of a faint nodule, too much of what is attached to it.
            reach_mm = self.R.uniform(1, max(6, example.length_mm / 4))
            near = ndimage.maximum_filter(wanted, size=2 * np.ceil(reach_mm / grid.spacing_mm).astype(int) + 1)
            drawn = near & (example.scan.voxels[label.region] > self.R.uniform(-750, -100))
        weights = []
        for wrong in (wanted & ~drawn, drawn & ~wanted):
            # Users click in the middle of a large error.
            weights.append(wrong * ndimage.uniform_filter(wrong.astype(np.float32), 3) ** 4)
        if self.R.rand() < 0.15:  # A viewer also sends clicks that change nothing.
            weights[0] = wanted * np.float32(1)
        clicks: tuple[list[Point], list[Point]] = ([], [])
        totals = np.array([w.sum() for w in weights], dtype=float)
        for _ in range(self.R.choice([1, 2, 3], p=[0.6, 0.25, 0.15]) if totals.any() else 0):
            kind = self.R.choice(2, p=totals / totals.sum())
            clicks[kind].append(random_point(Patch(label.region, weights[kind]), grid, self.R))
        return Prompt(point, include_lps=tuple(clicks[0]), exclude_lps=tuple(clicks[1])), target
