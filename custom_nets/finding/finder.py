"""From a scan to its nodules, with no prompt."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from monai.inferers import Inferer
from scipy import special

from custom_nets.errors import InputError
from custom_nets.finding.lungs import lungs_of
from custom_nets.finding.second_look import SecondLook
from custom_nets.finding.sweep import distinct, sweep
from custom_nets.geometry import sphere_diameter_mm
from custom_nets.networks.precision import MixedPrecisionInferer, predictor
from custom_nets.prompts.prompt import MAX_PROMPTS, Prompt, as_point, check_min_score
from custom_nets.scan import Scan
from custom_nets.segmentation.inferer import NoduleInferer, PaintingInferer
from custom_nets.segmentation.neighbours import separate
from custom_nets.segmentation.nodule import Nodule, Nodules

Segment = Callable[[Scan, Sequence[Prompt]], list[Nodule]]

#: From this score, a finding is outlined for review even if the outlining model sees no nodule there.
SURE = 0.75
#: Below it, an outline that is this many times as wide as its finding, plus 10 mm, has run into an organ beside that.
MOST_LARGER = 2.5


class NoLungError(InputError):
    def __init__(self) -> None:
        super().__init__("the scan shows no lung, so there is nowhere to look for nodules")


@dataclass(frozen=True)
class NoduleFinder:
    """Sweeps the lungs for candidates, and scores each.

    Attributes:
        min_score: the lowest score that is reported.
        candidates: how many of the sweep's hottest places are scored, besides all that it believes in.
        second_look: without it, a score is the sweep's own belief.
    """

    min_score: float = 0.5
    candidates: int = 40
    second_look: SecondLook | None = None
    view_inferer: Inferer = field(default_factory=MixedPrecisionInferer)

    def __post_init__(self) -> None:
        check_min_score(self.min_score)

    def prompts(self, scan: Scan, network: torch.nn.Module) -> list[Prompt]:
        """Best first."""
        lungs = lungs_of(scan)
        if not lungs.air.any():
            raise NoLungError
        found = sweep(scan, lungs, predictor(network, self.view_inferer), self.candidates)
        if self.second_look is not None:
            judged = self.second_look(scan, found, float(special.logit(self.min_score)))
            found = distinct(sorted(judged, key=lambda one: -one.logit))
        prompts = [
            Prompt(as_point(one.point_lps), size_mm=one.length_mm, score=float(special.expit(one.logit)))
            for one in found
        ]
        return [prompt for prompt in prompts if (prompt.score or 0) >= self.min_score]

    def nodules(self, scan: Scan, network: torch.nn.Module, segment: Segment) -> list[Nodule]:
        """Each finding with the outline that `segment` gives it, numbered from the best score down."""
        prompts = self.prompts(scan, network)
        if len(prompts) > MAX_PROMPTS:
            raise InputError(f"the scan has more than {MAX_PROMPTS} findings, which is the limit: raise --min-score")
        nodules = separate([_outlined(scan, prompt, segment) for prompt in prompts], scan.grid)
        kept = (nodule for nodule in nodules if nodule.mask is not None)
        return [replace(nodule, prompt=replace(nodule.prompt, id=str(n))) for n, nodule in enumerate(kept, start=1)]


def _outlined(scan: Scan, prompt: Prompt, segment: Segment) -> Nodule:
    (nodule,) = segment(scan, [prompt])
    sure = (prompt.score or 0) >= SURE
    if sure and nodule.status == "no nodule":
        (nodule,) = segment(scan, [prompt.insisting()])
    elif not sure and nodule.mask is not None:
        diameter_mm = sphere_diameter_mm(nodule.mask.values.sum() * scan.grid.voxel_mm3)
        if diameter_mm > MOST_LARGER * prompt.size_mm + 10:
            return Nodule(prompt, "no nodule", note="the outline is of something far larger than the finding")
    return replace(nodule, prompt=prompt)


class FindingInferer(PaintingInferer):
    """The finder bundle's inferer. Its `network` sweeps, and `outliner` draws with `outline_network`."""

    def __init__(self, finder: NoduleFinder, outliner: NoduleInferer, outline_network: torch.nn.Module) -> None:
        self.finder, self.outliner, self.outline_network = finder, outliner, outline_network

    def outline(self, inputs: torch.Tensor, network: Any) -> Nodules:
        return Nodules(tuple(self.finder.nodules(Scan.from_tensor(inputs), network, self._segment)))

    def _segment(self, scan: Scan, prompts: Sequence[Prompt]) -> list[Nodule]:
        return self.outliner.segment(scan, prompts, self.outline_network)
