"""What the finder's first network trains on: pieces of chest at the zoom of a pass, with a nodule anywhere or none."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine
from monai.transforms import RandomizableTransform, Transform
from scipy import ndimage

from custom_nets.finding.passes import MASSES, NODULES, Pass, cells_of
from custom_nets.geometry import Patch, transform_points
from custom_nets.prompts.prompt import Prompt, as_point
from custom_nets.segmentation.view import distances
from custom_nets.training.augment import shows_surroundings
from custom_nets.training.heat_loss import background_logits
from lungct.training.chest import random_voxels
from lungct.training.implant import RandImplantd
from lungct.training.misses import HardMissSampler, Miss, draw_negative, source_of

Data = Mapping[Hashable, Any]

#: How often a piece of chest with no nodule is centred on each kind of place.
PLACES = {"lung": 0.25, "vessel": 0.2, "hilum": 0.25, "border": 0.25, "body": 0.05}


class RandPieced(RandomizableTransform):
    """Chooses the `pass`, and where its view lies, for `RandViewd`.

    Args:
        empty: share of views of a chest that are aimed at no nodule.
        masses: share of those, and of the rest, that are for the coarse pass. Its nodules are mostly set into a chest.
        implants: share of the other nodules that are set into a chest. One whose crop shows no surroundings always is.
        shift_voxels: the farthest along each axis that the view's centre is from what it is aimed at.
        size: spread of the log of the factor by which everything is magnified.
    """

    def __init__(
        self, empty: float = 0.25, masses: float = 0.15, implants: float = 0.1, shift_voxels: float = 9, size: float = 0
    ) -> None:
        super().__init__()
        self.empty, self.masses, self.implants = empty, masses, implants
        self.shift_voxels, self.size = shift_voxels, size
        self.nodule, self.mass = RandImplantd(1, masses=0), RandImplantd(1, masses=1, length_mm=(20, 120))

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        chests, result = data["chests"], dict(data)
        self.nodule.R = self.mass.R = self.R
        coarse = self.R.rand() < self.masses and bool(chests)
        if (
            "miss" not in data
            and data.get("negatives")
            and self.R.rand() < self.empty
            and (drawn := draw_negative(data, self.R))
        ):
            zoom = MASSES if drawn[1].length_mm > NODULES.longest_mm else NODULES
            result["miss"] = Miss(data["index"], drawn[0], drawn[1].point_lps, zoom.spacing_mm)
        if "miss" not in result and chests and self.R.rand() < self.empty:
            number = self.R.randint(len(chests))
            voxels = random_voxels(chests[number], self.R.choice(list(PLACES), p=list(PLACES.values())), self.R)
            for point in chests[number].scan.grid.to_world(voxels[:1]):
                result["miss"] = Miss(data["index"], number, point, (MASSES if coarse else NODULES).spacing_mm)
        if miss := result.get("miss"):
            coarse, point = miss.spacing_mm == MASSES.spacing_mm, miss.point_lps
            result["example"] = source_of(miss, data)
        else:
            bare = not shows_surroundings(data["example"].scan.grid)
            if coarse or bare or self.R.rand() < self.implants:
                result = (self.mass if coarse else self.nodule)(data)
            example = result["example"]
            fits = [p for p in (NODULES, MASSES) if p.shortest_mm <= example.length_mm <= p.longest_mm] or [MASSES]
            coarse, point = fits[-1 if coarse else 0] is MASSES, example.centre_lps
            result["target"] = Patch(example.label.region, example.label.values.astype(np.float32))
        chosen = MASSES if coarse else NODULES
        point = point + self.R.uniform(-1, 1, 3) * self.shift_voxels * chosen.spacing_mm
        view: Data = {"spacing_mm": chosen.spacing_mm, "magnification": np.exp(self.R.normal(0, self.size))}
        return {**result, **view, "pass": chosen, "prompt": Prompt(as_point(point))}


class EncodePieced(Transform):
    """The network's `image`, and a `label` for `HeatLoss`. Only the nodule that the view is aimed at has a core."""

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        chosen: Pass = data["pass"]
        cells, miss, example = cells_of(data["view"]), data.get("miss"), data["example"]
        source = data["implant"].chest if "implant" in data else example
        index = source.scan.grid.nearest_voxels(cells.to_world(np.indices(cells.shape).transpose(1, 2, 3, 0)))
        shown = np.maximum(data["target"], data.get("neighbour", 0))
        nodules = (source.labelled[*np.moveaxis(index, -1, 0)] > 0) | (shown[::2, ::2, ::2] > 0.2)
        label = np.zeros((3, *cells.shape), dtype=np.float32)
        if miss is None:
            length = max(example.length_mm, 2) / cells.spacing_mm.mean()
            away = distances(cells, example.centre_lps) / max(0.25 * length, 1.05)
            label[0], label[2] = np.maximum(1 - away**2, 0), np.log(2 * length)
            nodules |= away < 1
        label[1] = ~ndimage.maximum_filter(nodules, 3) & ~data["outside"][::2, ::2, ::2]
        chest = miss.chest if miss else next((n for n, chest in enumerate(data["chests"]) if chest is source), -1)
        origin = Miss(data["index"], chest, data["prompt"].point_lps, chosen.spacing_mm, miss.repeats if miss else 0)
        image = chosen.encode(data["hu"])
        tensors: Data = {"image": torch.from_numpy(image), "label": torch.from_numpy(label)}
        return {**tensors, "miss": origin, "affine": cells.affine_lps}


class HotSpotSampler(HardMissSampler):
    """Draws again each view's hottest place that is no nodule, if the network believed in it."""

    def collect(self, engine: Engine) -> None:
        batch: Any = engine.state.batch
        output: Any = engine.state.output
        heat, places = background_logits(output["pred"].detach(), output["label"]).max(dim=1)
        for origin, affine, logit, place in zip(
            batch["miss"], batch["affine"], heat.tolist(), places.tolist(), strict=True
        ):
            if logit > -0.7 and origin.repeats < self.repeats:
                point = as_point(transform_points(affine, np.unravel_index(place, output["pred"].shape[2:])))
                self.waiting.append(Miss(origin.index, origin.chest, point, origin.spacing_mm, origin.repeats + 1))
        del self.waiting[:-2000]
