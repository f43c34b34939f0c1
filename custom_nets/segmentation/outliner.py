"""From one prompt to one mask and its status."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from custom_nets.geometry import Grid, Patch, gap_mm
from custom_nets.networks.precision import Predict
from custom_nets.prompts.prompt import Prompt, as_point
from custom_nets.scan import Scan
from custom_nets.segmentation.coverage import coverage_notes
from custom_nets.segmentation.look import Look
from custom_nets.segmentation.masks import cut_mask, obey_clicks, probability_on
from custom_nets.segmentation.nodule import Nodule
from custom_nets.segmentation.scouting import Scouting
from custom_nets.segmentation.search import Search
from custom_nets.segmentation.verdict import Calibration, disagreement, refusal

#: A click this close to the outline counts as on the nodule.
NEAR_MISS_MM = 3.0
#: Where include clicks overrule "no nodule", the outline stays this close to each.
LOCAL_MM = 10.0


def _misses(look: Look, prompt: Prompt) -> bool:
    """Whether a search settled on something beside the click."""
    gap = gap_mm(Patch(look.view.whole, look.mask), look.view, prompt.point_lps)
    return prompt.box is None and gap > NEAR_MISS_MM + look.view.spacing_mm[0] / 2


def presence_of(looks: list[Look], prompt: Prompt) -> float:
    """The first view has the click itself, and the last has the whole object."""
    first, last = looks[0].presence_logit, looks[-1].presence_logit
    return float(special.expit(min(first, last) if _misses(looks[-1], prompt) else (first + last) / 2))


@dataclass(frozen=True)
class Outliner:
    """Answers one prompt. Without `scouting`, the network that draws the outline also has to find it."""

    search: Search
    calibration: Calibration
    scouting: Scouting | None = None

    def __call__(self, scan: Scan, prompt: Prompt, predict: Predict) -> Nodule:
        ordered = replace(prompt, include_lps=tuple(sorted(prompt.include_lps)))
        nodule = self._outline(scan, ordered, predict)
        if nodule.mask is None and prompt.include_lps:
            nodule = self._insist(scan, ordered, predict, nodule)
        mask, reach_mm = nodule.mask, NEAR_MISS_MM + scan.grid.spacing_mm.max()
        if mask is None:
            return replace(nodule, prompt=prompt)
        # An include click that the outline does not come near adds the object that it is on.
        for point in ordered.include_lps:
            if gap_mm(mask, scan.grid, point) > reach_mm:
                alone = Prompt(point, include_lps=(point,), exclude_lps=prompt.exclude_lps)
                part = self._outline(scan, alone, predict)
                part = part if part.mask is not None else self._insist(scan, alone, predict, part)
                mask = mask if part.mask is None else mask.union(part.mask)
        if mask is not nodule.mask:
            nodule = nodule.doubted("the include clicks are far apart")
        mask = obey_clicks(mask, scan.grid, ordered)
        if mask is None:
            return replace(
                nodule, prompt=prompt, status="no nodule", mask=None, note="the exclude clicks leave nothing"
            )
        return replace(nodule, prompt=prompt, mask=mask).doubted(*coverage_notes(scan, mask))

    def _outline(self, scan: Scan, prompt: Prompt, predict: Predict) -> Nodule:
        cut_offs, notes = self.scouting or self.calibration, []

        def locate(prompt: Prompt) -> list[Look]:
            return self.search(scan, prompt, predict) if self.scouting is None else self.scouting(scan, prompt)

        # Corrections are only ever trained on nodules, so a network that sees one believes in a nodule anywhere.
        plain = replace(prompt, include_lps=(), exclude_lps=())
        looks = locate(plain)
        presence = presence_of(looks, plain)
        least = self.scouting.least_presence(looks[-1]) if self.scouting else self.calibration.min_presence
        if presence >= least and prompt != plain:
            # From the zoom that was found: close up, an include click in a mass reads as a small nodule of its own.
            looks = locate(replace(prompt, size_mm=looks[-1].moments[1]))
        last, sure = looks[-1], presence >= cut_offs.sure_presence
        reason = refusal(last, presence, least)
        if self.scouting is not None and not reason:
            guide, last = last, self._refine(scan, prompt, predict, last)
            presence = float(special.expit(last.presence_logit))
            reason = refusal(last, presence, self.calibration.min_presence)
            sure &= presence >= self.calibration.sure_presence
            notes += disagreement(last, guide, self.scouting.min_overlap)
        if reason:
            return Nodule(prompt, "no nodule", presence=presence, note=reason)
        if _misses(last, prompt):
            notes.append("the point is away from the clearest part of the nodule")
        if not sure:
            notes.append("the model is not sure that this is a nodule")
        if last.boxed_out > 0.1:
            notes.append(f"the box leaves out {last.boxed_out:.0%} of what the model outlined")
        return self._paint(scan.grid, prompt, last, presence, prompt.box, *notes, *self.calibration.notes(last, sure))

    def _refine(self, scan: Scan, prompt: Prompt, predict: Predict, guide: Look) -> Look:
        """If the scout wandered off to a neighbour, the network's own look at the click takes its place."""
        if _misses(guide, prompt):
            own = self.search.look(scan, np.array(prompt.point_lps), self.search.framing.spacing_mm, prompt, predict)
            guide = guide if own.cut or _misses(own, prompt) else own
        return self.search.refine(scan, prompt, predict, guide)

    def _insist(self, scan: Scan, prompt: Prompt, predict: Predict, refused: Nodule) -> Nodule:
        """Overrule "no nodule" with a nodule at an include click, or with what is in the box or near that click."""
        point = min(prompt.include_lps, key=lambda p: math.dist(p, prompt.point_lps))
        local = replace(prompt, point_lps=point)
        if point != prompt.point_lps and (found := self._outline(scan, local, predict)).mask is not None:
            return found.doubted("the nodule is at the include click, and the model sees none at the point")
        if prompt.box is None:
            box = Grid.centred((1, 1, 1), point, np.eye(3) * 2 * LOCAL_MM)
            local = replace(local, box=box, size_mm=2 * LOCAL_MM)
        else:
            local = replace(local, point_lps=as_point(prompt.box.to_world((0, 0, 0))))
        spacing_mm = self.search.framing.fitted_spacing_mm(local.size_mm)
        look = self.search.look(scan, np.array(local.point_lps), spacing_mm, local, predict, mirrored=True)
        note = f"outlined only near the include click, since {refused.note}"
        return self._paint(scan.grid, prompt, look, refused.presence, local.box, note)

    def _paint(self, grid: Grid, prompt: Prompt, look: Look, presence: float, box: Grid | None, *notes: str) -> Nodule:
        probability = probability_on(grid, look)
        mask = cut_mask(probability, grid, look.volume_mm3(self.search.threshold_on(grid)), box)
        if mask is None:
            return Nodule(prompt, "no nodule", presence=presence, note="the model sees no nodule here")
        factor = float(np.exp(min(self.calibration.interval_scale * look.doubt, 3.0)))
        return Nodule(prompt, "ok", mask, probability, presence, look.doubt, factor).doubted(*notes)
