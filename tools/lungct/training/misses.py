"""Clicks that are on no nodule, and learning from those that the network took for one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.transforms import RandomizableTransform
from torch.utils.data import Sampler, WeightedRandomSampler

from custom_nets.geometry import Patch, mask_moments, transform_points
from custom_nets.networks.channels import MASK
from custom_nets.prompts.prompt import Point, Prompt, as_point
from custom_nets.segmentation.view import Framing
from custom_nets.training.augment import inner_voxels
from custom_nets.training.loss import presence_logits
from lungct.training.chest import Chest, random_voxels
from lungct.training.example import Example

#: A click off the nodule keeps this far from every label.
CLEAR_MM = 4.0
#: How often each kind of place in a chest is clicked, and the longest thing that a view of it is fitted to.
CHEST_PLACES = {
    "vessel": (0.25, 30),
    "hilum": (0.27, 110),
    "border": (0.2, 150),
    "body": (0.22, 150),
    "air": (0.06, 60),
}


@dataclass(frozen=True)
class Miss:
    """A view of no nodule: in chest number `chest`, or with -1 in the crop of nodule number `index`.

    The numbers after the chests' are the negatives'.
    """

    index: int
    chest: int
    point_lps: Point
    spacing_mm: float
    repeats: int = 0


@dataclass(frozen=True)
class Negative:
    """A place that a person has said is no nodule."""

    crop: Chest
    point_lps: Point
    length_mm: float


def source_of(miss: Miss, data: Mapping[Hashable, Any]) -> Example | Chest:
    sources = [*data["chests"], *(one.crop for one in data.get("negatives", ())), data["example"]]
    return cast("Example | Chest", sources[miss.chest])


def draw_negative(data: Mapping[Hashable, Any], random: np.random.RandomState) -> tuple[int, Negative] | None:
    """Sometimes one of the negatives, with its number for a `Miss`. The fewer there are, the less often."""
    negatives = data.get("negatives", ())
    if not negatives or random.rand() > min(0.05 * len(negatives), 0.4):
        return None
    number = random.randint(len(negatives))
    return len(data["chests"]) + number, negatives[number]


def is_clear(source: Example | Chest, voxel: np.ndarray) -> bool:
    grid = source.scan.grid
    return not source.labelled[grid.widen(grid.clip(voxel, voxel + 1), CLEAR_MM)].any()


def first_clear_point(source: Example | Chest, voxels: np.ndarray) -> Point | None:
    return next((as_point(source.scan.grid.to_world(voxel)) for voxel in voxels if is_clear(source, voxel)), None)


def probes(chest: Chest, count: int, random: np.random.RandomState) -> list[Prompt]:
    """Clicks that should get no mask, named "organ" (bone and chest wall too) or "vessel" (airways too)."""
    kinds = {"body": "organ", "vessel": "vessel", "border": "organ", "hilum": "vessel"}
    places = [list(kinds)[n % 4] if n % 20 != 1 else "airway" for n in range(count)]
    points = [first_clear_point(chest, random_voxels(chest, place, random)) for place in places]
    return [Prompt(point, kinds.get(place, "vessel")) for point, place in zip(points, places, strict=True) if point]


def point_off_nodule(example: Example, kind: str, random: np.random.RandomState) -> Point | None:
    """A point of a crop on plain "lung", on a "vessel" (dense, with lung on most sides) or on any dense "tissue"."""
    grid, hu = example.scan.grid, example.scan.voxels
    voxels = inner_voxels(grid, 400, random)
    steps = np.concatenate([np.eye(3), -np.eye(3)]) * np.ceil(CLEAR_MM / grid.spacing_mm)
    around = np.clip(voxels[:, None] + steps.astype(int), 0, np.array(grid.shape) - 1)
    dense, lung_sides = hu[tuple(voxels.T)] > -500, (hu[tuple(around.T)] < -600).sum(axis=0)
    fits = {"lung": ~dense & (lung_sides >= 4), "vessel": dense & (lung_sides >= 3), "tissue": dense}[kind]
    return first_clear_point(example, voxels[fits])


class RandMissd(RandomizableTransform):
    """Turns some items, and each that already has a `miss`, into a click on no nodule.

    Args:
        framing: the one that inference uses.
        in_chests: share of these clicks that are in one of the `chests`, if there are any. The rest are in the crop.
    """

    def __init__(self, framing: Framing, prob: float = 0.15, in_chests: float = 0.6) -> None:
        super().__init__(prob)
        self.framing, self.in_chests = framing, in_chests

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize(None)
        result = dict(data)
        miss = result.pop("miss", None) or ((self._negative(data) or self._draw(data)) if self._do_transform else None)
        if miss is None:
            return result
        source = source_of(miss, data)
        grid, point = source.scan.grid, as_point(miss.point_lps + self.R.normal(0, 0.5 * miss.spacing_mm, 3))
        if not grid.contains(point) or not is_clear(source, np.rint(grid.to_voxels(point))):
            return result
        nothing = Patch(grid.clip((0, 0, 0), (1, 1, 1)), np.zeros((1, 1, 1), dtype=np.float32))
        click: dict[Hashable, Any] = {"prompt": Prompt(point), "spacing_mm": miss.spacing_mm, "target": nothing}
        return {**result, **click, "example": source, "miss": replace(miss, point_lps=point)}

    def _negative(self, data: Mapping[Hashable, Any]) -> Miss | None:
        if (drawn := draw_negative(data, self.R)) is None:
            return None
        return Miss(data["index"], drawn[0], drawn[1].point_lps, self.framing.fitted_spacing_mm(drawn[1].length_mm))

    def _draw(self, data: Mapping[Hashable, Any]) -> Miss | None:
        chest, longest_mm = -1, 30
        if data["chests"] and self.R.rand() < self.in_chests:
            chest = self.R.randint(len(data["chests"]))
            kind = self.R.choice(list(CHEST_PLACES), p=[share for share, _ in CHEST_PLACES.values()])
            source, longest_mm = data["chests"][chest], CHEST_PLACES[kind][1]
            point = first_clear_point(source, random_voxels(source, kind, self.R))
        else:
            kind = self.R.choice(["lung", "vessel", "tissue"], p=[0.15, 0.6, 0.25])
            point = point_off_nodule(data["example"], kind, self.R)
        spacing_mm = self.framing.fitted_spacing_mm(3 * (longest_mm / 3) ** self.R.rand())
        spacing_mm = spacing_mm if self.R.rand() < 0.7 else self.framing.spacing_mm
        return None if point is None else Miss(data["index"], chest, point, spacing_mm)


class HardMissSampler(Sampler):
    """Draws nodules by their weights, and again the misses that the network believed in. It is a trainer's handler too.

    Each comes back as it was, and centred and zoomed on its false outline, as inference would go on to see it.

    Args:
        share: the most of the draws that are such misses.
        repeats: how often one comes back. It is limited, since the most stubborn are nodules that nobody labelled.
    """

    def __init__(self, weights: list[float], count: int, framing: Framing, share: float = 0, repeats: int = 3) -> None:
        self.nodules, self.framing = WeightedRandomSampler(weights, count), framing
        self.share, self.repeats = share, repeats
        self.waiting: list[Miss] = []

    def __len__(self) -> int:
        return len(self.nodules)

    def __iter__(self) -> Iterator[int | Miss]:
        for index in self.nodules:
            again = self.waiting and torch.rand(()) < self.share
            yield self.waiting.pop(int(torch.randint(len(self.waiting), ()))) if again else index

    def attach(self, engine: Engine) -> None:
        if self.share:
            engine.add_event_handler(Events.ITERATION_COMPLETED, self.collect)

    def collect(self, engine: Engine) -> None:
        batch: Any = engine.state.batch
        output: Any = engine.state.output
        logits = output["pred"].detach()
        believed = (presence_logits(logits, output["label"]) > -2).tolist()
        for miss, affine, mask, wrong in zip(
            batch["miss"], batch["affine"], logits[:, MASK] > 0, believed, strict=True
        ):
            if miss is None or not wrong or miss.repeats >= self.repeats:
                continue
            self.waiting.append(replace(miss, repeats=miss.repeats + 1))
            if mask.ndim == 3 and mask.any():
                centre, length_mm = mask_moments(transform_points(affine, mask.nonzero().cpu().numpy()))
                spacing_mm = self.framing.fitted_spacing_mm(length_mm)
                self.waiting.append(replace(self.waiting[-1], point_lps=as_point(centre), spacing_mm=spacing_mm))
        del self.waiting[:-4000]
