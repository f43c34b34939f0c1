"""The loss of both networks."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from monai.losses import DiceLoss
from torch import nn

from custom_nets.networks.channels import MASK, PRESENCE


def presence_logits(logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    """For each view of a batch, the logit that its seed is on a nodule."""
    at_seed = label[:, 2].flatten(1)
    return (logits[:, PRESENCE].flatten(1) * at_seed).sum(dim=1) / at_seed.sum(dim=1).clamp_min(1e-6)


class NoduleLoss(nn.Module):
    """Cross-entropy and Dice on views of a nodule, plus cross-entropy on whether the seed is on one.

    The label is `EncodeViewd`'s. Voxels outside the scan do not count.

    Args:
        dice_weight: 0 gives the papers' plain cross-entropy.
        presence_weight: unused if the network has one output channel.
    """

    def __init__(
        self, cross_entropy_weight: float = 1.0, dice_weight: float = 1.0, presence_weight: float = 0.1
    ) -> None:
        super().__init__()
        self.weights = cross_entropy_weight, dice_weight, presence_weight
        self.dice = DiceLoss(soft_label=True, reduction="none", smooth_nr=1, smooth_dr=1)

    def forward(self, logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        logits = logits.flatten(2)
        target, known, _ = label.flatten(2).unbind(1)
        on_nodule = (target.amax(dim=1) > 0).float()
        entropy = F.binary_cross_entropy_with_logits(logits[:, MASK], target, known, reduction="none").mean(dim=1)
        dice = self.dice((logits[:, MASK].sigmoid() * known)[:, None], target[:, None]).flatten()
        loss = ((self.weights[0] * entropy + self.weights[1] * dice) * on_nodule).mean()
        if logits.shape[1] > 1:
            presence = presence_logits(logits, label)
            loss = loss + self.weights[2] * F.binary_cross_entropy_with_logits(presence, on_nodule)
        return loss
