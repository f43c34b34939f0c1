"""Judging each candidate close up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from custom_nets.finding.sweep import Candidate
from custom_nets.geometry import Grid
from custom_nets.networks.channels import PRESENCE
from custom_nets.networks.precision import MixedPrecisionInferer, Predict, predictor
from custom_nets.prompts.prompt import Prompt, as_point
from custom_nets.scan import Scan
from custom_nets.segmentation.scouting import SCOUT_FRAMING
from custom_nets.segmentation.search import Search
from custom_nets.segmentation.verdict import refusal

BATCH = 16
#: More than the closer views added to any validation nodule's first logit.
MOST_GAINED = 1.8
#: A vessel that the scan's edge cuts off looks like a nodule, so a candidate this near the edge loses this much logit.
EDGE_MM, EDGE_PENALTY = 3.0, 5.0
SEARCH = Search(SCOUT_FRAMING, mirrors=2)


@dataclass(frozen=True)
class SecondLook:
    """A `Scout` that was trained on the sweep's false candidates. It also corrects their centres and lengths.

    A finding's logit is `(heat_weight * heat + presence - offset) / spread`.

    Attributes:
        offset: the cut-off, at which a score is one half. It is chosen on validation data.
    """

    network: torch.nn.Module
    heat_weight: float = 1.0
    offset: float = 0.0
    spread: float = 1.0
    bfloat16: bool | None = None

    def __call__(self, scan: Scan, candidates: list[Candidate], wanted: float) -> list[Candidate]:
        """One that cannot reach the logit `wanted` is dropped after its first view."""
        floor = self.offset + wanted * self.spread - MOST_GAINED
        predict, judged = predictor(self.network, MixedPrecisionInferer(self.bfloat16)), []
        for start in range(0, len(candidates), BATCH):
            batch = candidates[start : start + BATCH]
            logits = predict(torch.from_numpy(np.stack([_inputs(scan, one) for one in batch])))
            for one, first in zip(batch, logits[:, PRESENCE, 0, 0, 0].tolist(), strict=True):
                if self.heat_weight * one.logit + first > floor:
                    judged += self._closer(scan, one, first, predict)
        return judged

    def _closer(self, scan: Scan, candidate: Candidate, first: float, predict: Predict) -> list[Candidate]:
        prompt, (centre, length_mm) = Prompt(as_point(candidate.point_lps)), (candidate.point_lps, candidate.length_mm)
        for mirrored in (False, True):
            look = SEARCH.look(scan, centre, SCOUT_FRAMING.fitted_spacing_mm(length_mm), prompt, predict, mirrored)
            centre, length_mm = look.moments
        if not look.cut and refusal(look, 1, 0):
            return []
        logit = self.heat_weight * candidate.logit + (first + look.presence_logit) / 2 - self.offset
        if np.linalg.norm(centre - candidate.point_lps) > length_mm / 2 + 2:  # It wandered off to a neighbour.
            centre, length_mm = candidate.point_lps, candidate.length_mm
            logit += (first - look.presence_logit) / 2
        logit -= EDGE_PENALTY * (_to_edge_mm(scan.grid, candidate.point_lps) < EDGE_MM)
        return [
            Candidate(centre if scan.grid.contains(centre) else candidate.point_lps, length_mm, logit / self.spread)
        ]


def _to_edge_mm(grid: Grid, point_lps: np.ndarray) -> float:
    voxel = grid.to_voxels(point_lps) + 0.5
    return float((np.minimum(voxel, grid.shape - voxel) * grid.spacing_mm).min())


def _inputs(scan: Scan, candidate: Candidate) -> np.ndarray:
    axes = np.eye(3) * SCOUT_FRAMING.fitted_spacing_mm(candidate.length_mm)
    view = Grid.centred(tuple(SCOUT_FRAMING.size), candidate.point_lps, axes)
    return SEARCH.inputs(scan, view, Prompt(as_point(candidate.point_lps)))
