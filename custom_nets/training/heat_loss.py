"""The finder's loss."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import nn

from custom_nets.networks.finder import HEAT, LOG_LENGTH

CORE, BACKGROUND, TRUE_LOG_LENGTH = 0, 1, 2


def background_logits(logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    """Each view's heat, flattened, and very low wherever there may be a nodule."""
    return logits[:, HEAT].masked_fill(label[:, BACKGROUND] == 0, -30).flatten(1)


class HeatLoss(nn.Module):
    """Each nodule's core against the batch's worst background cells, and the error of its length.

    Args:
        worst: how many background cells count, for each view of the batch.
        background_weight: below 1, a miss costs more than a false candidate, which the second look can still drop.
    """

    def __init__(self, worst: int = 4, background_weight: float = 1.0) -> None:
        super().__init__()
        self.worst, self.background_weight = worst, background_weight

    def forward(self, logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        heat, core = logits[:, HEAT].flatten(1), label[:, CORE].flatten(1)
        shown = core.sum(dim=1) > 0
        weights = core / core.sum(dim=1, keepdim=True).clamp(min=1e-6)
        # One hot cell is enough to find a nodule. The rest of the core keeps the peak near its centre.
        peak = F.softplus(-heat.masked_fill(core == 0, -30).amax(dim=1)) * shown
        length_error = (logits[:, LOG_LENGTH] - label[:, TRUE_LOG_LENGTH]).abs().flatten(1)
        nodules = 0.6 * peak + (weights * (0.4 * F.softplus(-heat) + 0.5 * length_error)).sum(dim=1)
        worst = background_logits(logits, label).flatten().topk(self.worst * len(logits)).values
        return nodules.sum() / shown.sum().clamp(min=1) + self.background_weight * F.softplus(worst).mean()
