"""Looking for one scan's nodules in another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, spatial

from custom_nets.geometry import Patch
from custom_nets.prompts.prompt import Prompt, as_point
from custom_nets.scan import Scan
from custom_nets.segmentation.look import dilate
from lungct.results.density import LUNG_HU
from lungct.results.finding import Finding
from lungct.tracking.landmarks import Carry, Place, find_again

Answer = Callable[[Scan, Sequence[Prompt]], list[Finding]]

#: Surroundings that are less alike than this may not be the same place.
SAME_PLACE = 0.4
#: Two outlines are of one nodule if this share of either is within `NEAR_MM` of the other.
SAME_NODULE, NEAR_MM = 0.5, 2.0
#: With less than the first share of a nodule's density left at its place, it is not there. With the second, it is.
FADED, UNFADED = 0.4, 0.75


@dataclass(frozen=True)
class Matcher:
    """Each answer is a finding of `target`: with a mask, or `absent`, or with a note on why there is no telling."""

    source: Scan
    target: Scan
    carry: Carry
    answer: Answer

    def __call__(self, nodules: Sequence[Finding]) -> list[Finding]:
        places = [self._place(nodule) for nodule in nodules]
        inside = [n for n, place in enumerate(places) if self.target.grid.contains(place.point_lps)]
        prompts = [Prompt(as_point(places[n].point_lps), nodules[n].id, size_mm=_length(nodules[n])) for n in inside]
        answers = dict(zip(inside, self.answer(self.target, prompts), strict=True))
        outside = Finding("", 0, "no nodule", "its place is outside this scan")
        results = [self._judge(f, places[n], answers[n]) if n in answers else outside for n, f in enumerate(nodules)]
        return [
            replace(result, id=nodule.id, value=nodule.value, track=nodule.track, found=True)
            for nodule, result in zip(nodules, results, strict=True)
        ]

    def _place(self, nodule: Finding) -> Place:
        return find_again(self.source, self.target, self.carry, _centre(nodule), 0.6 * _length(nodule) + 2)

    def _judge(self, nodule: Finding, place: Place, answer: Finding) -> Finding:
        lost = place.likeness is not None and place.likeness < SAME_PLACE
        if nodule.mask is None:  # It was absent from the source too.
            centred = np.linalg.norm(_centre(answer) - place.point_lps) <= max(_length(answer) / 2, 3)
            return answer if answer.status == "ok" and centred and not lost else _without_mask(answer, absent=not lost)
        shift = place.point_lps - _centre(nodule)
        left = self._density_left(nodule.mask, shift)
        if answer.status == "no nodule" and left >= UNFADED and not lost and answer.prompt:
            (answer,) = self.answer(self.target, [answer.prompt.insisting()])
            answer = replace(answer, prompt=answer.prompt and replace(answer.prompt, include_lps=()))
        same = answer.mask is not None and self._overlap(nodule.mask, shift, answer.mask) >= SAME_NODULE
        if same and (answer.status == "ok" or left >= FADED):
            return _doubted(answer, "its surroundings differ, so it may be another nodule") if lost else answer
        if answer.status == "duplicate" and left >= FADED:
            return _without_mask(answer, note=f"it cannot be told apart from another: {answer.note}")
        if lost:
            return _without_mask(answer, note="its place could not be found in this scan")
        if not self.target.grid.contains(self.source.grid.to_world(nodule.mask.voxels()) + shift).all():
            return _without_mask(answer, note="its place is at the edge of this scan")
        if left >= FADED:
            return _without_mask(answer, note="something is at its place, but the model outlines no nodule there")
        return _without_mask(answer, absent=True)

    def _overlap(self, old: Patch, shift: np.ndarray, new: Patch) -> float:
        clouds = self.source.grid.to_world(old.voxels()) + shift, self.target.grid.to_world(new.voxels())
        shares = []
        for these, those in (clouds, clouds[::-1]):
            gaps = spatial.KDTree(those, balanced_tree=False).query(these[:: len(these) // 500 + 1])[0]
            shares.append(float((gaps <= NEAR_MM).mean()))
        return max(shares)

    def _density_left(self, mask: Patch, shift: np.ndarray) -> float:
        """How far the nodule's inside stands out from the lung around it in the target, against the source."""
        inner = ~dilate(~np.pad(mask.values, 1))[1:-1, 1:-1, 1:-1]
        points = self.source.grid.to_world(Patch(mask.region, inner if inner.sum() > 8 else mask.values).voxels())
        contrasts = []
        for scan, inside in ((self.source, points), (self.target, points + shift)):
            region = scan.grid.widen(scan.grid.region_around(inside), 8)
            hu, voxels = scan.tissue_hu(region), scan.grid.crop(region).to_voxels(inside).T
            lung_hu = np.median(hu[hu < -500]) if (hu < -500).any() else LUNG_HU
            contrasts.append(np.median(ndimage.map_coordinates(hu, voxels, order=1, mode="nearest")) - lung_hu)
        return float(contrasts[1] / max(contrasts[0], 30))


def _centre(finding: Finding) -> np.ndarray:
    return np.array(finding.measurements.centre_lps if finding.measurements else finding.point_lps)


def _length(finding: Finding) -> float:
    if found := finding.measurements:
        return found.longest_mm or found.long_axis_mm
    return finding.prompt.size_mm if finding.prompt else 0.0


def _doubted(finding: Finding, reason: str) -> Finding:
    return replace(finding, status="review", note="; ".join(filter(None, (finding.note, reason))))


def _without_mask(answer: Finding, absent: bool = False, note: str = "") -> Finding:
    note = "nothing is at its place in this scan" if absent else note or "its place could not be found in this scan"
    return Finding(answer.id, answer.value, "no nodule", note, answer.prompt, model=answer.model, absent=absent)
