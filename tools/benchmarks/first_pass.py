"""MV-SIR with its shape input from a first pass: the scout's outline of the same view. No bundle uses this."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from custom_nets.networks.channels import MASK
from custom_nets.networks.mv_sir import MVSIR


class _ScoutShape(nn.Module):
    def __init__(self, scout: nn.Module) -> None:
        super().__init__()
        self.outline = scout.forward  # No submodule, so that it is neither trained nor saved.

    @torch.no_grad()
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.outline(x)[:, MASK:].float().sigmoid().to(x.dtype)


class FirstPassMVSIR(MVSIR):
    """Its views need the scout's scale channel."""

    def __init__(self, scout: nn.Module, **settings: Any) -> None:
        super().__init__(**settings)
        self.shape_input = _ScoutShape(scout)  # type: ignore[assignment]
