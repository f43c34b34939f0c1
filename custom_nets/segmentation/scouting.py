"""Asking the scout whether a prompt is on a nodule, and where."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch

from custom_nets.networks.precision import MixedPrecisionInferer, predictor
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from custom_nets.segmentation.look import Look
from custom_nets.segmentation.search import Search
from custom_nets.segmentation.view import Framing

#: Wider than the outlining networks' views, since a nodule is told from an organ by what is around it.
SCOUT_FRAMING = Framing(context_mm=18, fill=0.6, scale_channel=True)
#: An object with this share of aerated lung around it lies in the open.
OPEN = 0.9


@dataclass(frozen=True)
class Scouting:
    """A `Scout` with its own views and cut-offs. It knows the chest, whichever network then draws the outline.

    Attributes:
        min_presence: below this belief that there is a nodule, the status is "no nodule".
        min_open_presence: the same for an object with lung all around it, which may be faint but is no organ.
        sure_presence: below this belief, the status is "review".
        min_overlap: an outline whose Dice with the scout's is lower is "review" too.
    """

    network: torch.nn.Module
    min_presence: float = 0.5
    min_open_presence: float = 0.5
    sure_presence: float = 0.5
    min_overlap: float = 0.0
    recentre: int = 2
    mirrors: int = 2
    bfloat16: bool | None = None

    @cached_property
    def search(self) -> Search:
        return Search(SCOUT_FRAMING, 0.5, self.recentre, self.mirrors)

    def least_presence(self, look: Look) -> float:
        return self.min_open_presence if look.free_surface > OPEN else self.min_presence

    def __call__(self, scan: Scan, prompt: Prompt) -> list[Look]:
        return self.search(scan, prompt, predictor(self.network, MixedPrecisionInferer(self.bfloat16)))
