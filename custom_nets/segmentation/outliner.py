"""From one prompt to one mask and its status."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from custom_nets.geometry import Grid, Patch, bounding_region, gap_mm, joint_region
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from custom_nets.segmentation.coverage import coverage_notes
from custom_nets.segmentation.nodule import Nodule
from custom_nets.segmentation.search import MAX_VIEW_MM, Look, Predict, Search
from custom_nets.segmentation.verdict import Calibration, outline_doubt
from custom_nets.segmentation.view import resample

#: A click this close to the outline counts as on the nodule.
NEAR_MISS_MM = 3.0


class Outliner:
    """Answers one prompt."""

    def __init__(self, search: Search, calibration: Calibration) -> None:
        self.search, self.calibration = search, calibration

    def __call__(self, scan: Scan, prompt: Prompt, predict: Predict) -> Nodule:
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
        nodule = _obey_clicks(nodule, scan.grid)
        return nodule if nodule.mask is None else nodule.doubted(*coverage_notes(scan, nodule.mask))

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
