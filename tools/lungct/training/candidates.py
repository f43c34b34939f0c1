"""The sweep's false candidates, on which the second look is trained."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch

from custom_nets.finding.lungs import lungs_of
from custom_nets.finding.sweep import Candidate, sweep
from custom_nets.networks.precision import MixedPrecisionInferer, predictor
from custom_nets.prompts.prompt import as_point
from custom_nets.segmentation.view import Framing
from custom_nets.training.augment import shows_surroundings
from lungct.training.chest import Chest
from lungct.training.example import Example
from lungct.training.misses import Miss, RandMissd, is_clear

#: How many candidates are taken from a whole chest, and from a crop.
IN_CHEST, IN_CROP = 150, 4


class RandCandidated(RandMissd):
    """Its clicks on no nodule are mostly the places that a sweep points at, the hottest most often.

    Args:
        network: the sweep's, on the CPU. It runs on each chest and each crop when that is first drawn.
        others: share of the clicks that are `RandMissd`'s own, so that organs are not forgotten.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        framing: Framing,
        prob: float = 0.4,
        in_chests: float = 0.5,
        others: float = 0.15,
    ) -> None:
        super().__init__(framing, prob, in_chests)
        self.network, self.others = network, others
        self.known: dict[tuple[int, int], list[Candidate]] = {}

    def _draw(self, data: Mapping[Hashable, Any]) -> Miss | None:
        chest = self.R.randint(len(data["chests"])) if data["chests"] and self.R.rand() < self.in_chests else -1
        key = (chest, data["index"] if chest < 0 else 0)
        if key not in self.known:
            self.known[key] = self._false(data["example"] if chest < 0 else data["chests"][chest])
        if not self.known[key] or self.R.rand() < self.others:
            return super()._draw(data)
        one = self.known[key][int(len(self.known[key]) * self.R.rand() ** 1.7)]
        spacing_mm = self.framing.fitted_spacing_mm(one.length_mm * np.exp(self.R.normal(0, 0.25)))
        return Miss(data["index"], chest, as_point(one.point_lps), spacing_mm)

    def _false(self, source: Example | Chest) -> list[Candidate]:
        scan, grid = source.scan, source.scan.grid
        if not shows_surroundings(grid) or not (lungs := lungs_of(scan)).air.any():
            return []
        count, false = IN_CHEST if isinstance(source, Chest) else IN_CROP, []
        for one in sweep(scan, lungs, predictor(self.network, MixedPrecisionInferer()), count + 4):
            if is_clear(source, np.rint(grid.to_voxels(one.point_lps))):
                false.append(one)
        return false[:count]
