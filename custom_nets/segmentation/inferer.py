"""The inferer that both bundles share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from scipy import special

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, Patch, bounding_region, gap_mm, joint_region
from custom_nets.networks.precision import MixedPrecisionInferer
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from custom_nets.segmentation.neighbours import separate
from custom_nets.segmentation.nodule import Nodule, Nodules
from custom_nets.segmentation.search import MAX_VIEW_MM, Look, Predict, Search
from custom_nets.segmentation.verdict import Calibration, outline_doubt
from custom_nets.segmentation.view import resample

#: A click this close to the outline counts as on the nodule.
NEAR_MISS_MM = 3.0


class NoduleInferer(Inferer):
    """Segments the nodules in `image.meta["prompts"]`, reading only the voxels around them.

    It returns a mask on the image's grid in which nodule n has the value n. The mask's `meta["nodules"]` has the rest.

    Args:
        search: finds the view of each nodule.
        calibration: turns the network's beliefs into a status and an interval.
        view_inferer: runs the network on a batch of views.
    """

    def __init__(
        self, search: Search, calibration: Calibration | None = None, view_inferer: Inferer | None = None
    ) -> None:
        self.search = search
        self.calibration = calibration or Calibration()
        self.view_inferer = view_inferer or MixedPrecisionInferer()

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> MetaTensor:
        scan = Scan.from_tensor(inputs)
        assert isinstance(inputs, MetaTensor)
        if "prompts" not in inputs.meta:
            raise InputError("the image carries no prompts: run the bundle's preprocessing first")
        nodules = self.segment(scan, inputs.meta["prompts"].items, network)
        # Zeroed pages that are never written take no memory, so this is cheap for any size of scan.
        labels = np.zeros(scan.grid.shape, dtype=np.uint8 if len(nodules) < 256 else np.int16, order="F")
        for value, nodule in enumerate(nodules, start=1):
            if nodule.mask is not None:
                labels[nodule.mask.region][nodule.mask.values] = value
        mask = torch.from_numpy(labels)[(None,) * (inputs.ndim - 3)]
        return MetaTensor(mask, meta={**inputs.meta, "nodules": Nodules(tuple(nodules))})

    def segment(self, scan: Scan, prompts: Sequence[Prompt], network: torch.nn.Module) -> list[Nodule]:
        device = next(network.parameters()).device

        def predict(views: torch.Tensor) -> torch.Tensor:
            with torch.inference_mode():
                return self.view_inferer(views.to(device), network).cpu()

        return separate([self._segment_parts(scan, prompt, predict) for prompt in prompts], scan.grid)

    def _segment_parts(self, scan: Scan, prompt: Prompt, predict: Predict) -> Nodule:
        """An include click beyond the first object's view adds the object that it is on."""
        nodule = self._segment_one(scan, prompt, predict)
        for point in prompt.include_lps:
            if (
                nodule.mask is None
                or gap_mm(nodule.mask, scan.grid, point) <= NEAR_MISS_MM + scan.grid.spacing_mm.max()
            ):
                continue
            part = self._segment_one(scan, replace(prompt, point_lps=point, include_lps=(point,)), predict).mask
            if part is not None:
                mask = nodule.mask.union(part)
                nodule = replace(nodule, status="review", mask=mask, note="the include clicks are far apart")
        return _obey_clicks(nodule, scan.grid)

    def _segment_one(self, scan: Scan, prompt: Prompt, predict: Predict) -> Nodule:
        looks = self.search(scan, prompt, predict)
        # The first view has the wider context, and the last the finer detail.
        presence_logit, notes = (looks[0].presence_logit + looks[-1].presence_logit) / 2, []
        view, found = looks[-1].view, Patch(looks[-1].view.whole, looks[-1].mask)
        if prompt.box is None and gap_mm(found, view, prompt.point_lps) > NEAR_MISS_MM + view.spacing_mm[0] / 2:
            # The search settled on something beside the click. What counts is what is at the click.
            presence_logit = min(presence_logit, looks[0].presence_logit)
            if special.expit(presence_logit) >= self.calibration.min_presence:
                looks = self.search(scan, replace(prompt, include_lps=(prompt.point_lps, *prompt.include_lps)), predict)
                notes.append("the point is away from the clearest part of the nodule")
        last, presence = looks[-1], float(special.expit(presence_logit))
        if last.cut:
            note = f"what is at the point has no edge within {MAX_VIEW_MM:g} mm"
            return Nodule(prompt, "no nodule", presence=presence, note=note)

        probability = _onto_scan(last, scan.grid)
        mask = probability.values >= min(self.search.threshold, max(float(probability.values.max()), 1e-9))
        if prompt.box is not None:
            whole = int(mask.sum())
            mask[mask] = prompt.box.contains(scan.grid.to_world(Patch(probability.region, mask).voxels()))
            if mask.sum() < 0.9 * whole:
                notes.append(f"the box leaves out {1 - mask.sum() / whole:.0%} of what the model outlined")
        doubt = outline_doubt(last)
        nodule = Nodule(prompt, "no nodule", None, probability, presence, doubt, note="the model sees no nodule here")
        # A second include click insists that there is something to outline.
        if not mask.any() or (presence < self.calibration.min_presence and not prompt.include_lps):
            return nodule
        if presence < self.calibration.sure_presence:
            notes.append("the model is not sure that this is a nodule")
        if doubt > self.calibration.max_doubt:
            notes.append("the model is unsure of the outline")
        return replace(
            nodule,
            status="review" if notes else "ok",
            mask=Patch(probability.region, mask).trimmed(),
            volume_factor=float(np.exp(min(self.calibration.interval_scale * doubt, 3.0))),
            note="; ".join(notes),
        )


def _obey_clicks(nodule: Nodule, grid: Grid) -> Nodule:
    """The network decides how far a correction reaches, but never about the clicked voxel itself."""
    clicks, included = (*nodule.prompt.include_lps, *nodule.prompt.exclude_lps), len(nodule.prompt.include_lps)
    if nodule.mask is None or not clicks:
        return nodule
    region = joint_region(nodule.mask.region, grid.region_around(clicks))
    mask, part = nodule.mask.on(region), grid.crop(region)
    voxels = np.clip(np.rint(part.to_voxels(clicks)).astype(int), 0, np.array(part.shape) - 1)
    mask[tuple(voxels.T)] = np.arange(len(clicks)) < included
    if not mask.any():
        return replace(nodule, status="no nodule", mask=None, note="the exclude clicks leave nothing")
    return replace(nodule, mask=Patch(region, mask).trimmed())


def _onto_scan(look: Look, grid: Grid) -> Patch:
    region = grid.region_around(look.view.crop(bounding_region(look.probability)).corners_lps)
    values, outside = resample(look.probability[None], look.view, grid.crop(region))
    return Patch(region, values[0] * ~outside)
