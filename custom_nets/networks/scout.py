"""The small network that looks at a click first."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from custom_nets.networks.channels import SCALE
from custom_nets.networks.conv import conv3, conv_unit


class Scout(nn.Module):
    """A U-Net that works at half resolution. It says whether the seed is on a nodule, and roughly where that ends.

    Its outputs are those of the papers' networks, with one presence logit repeated over the view.
    Each side of the input must be a multiple of 8 with the default three levels.

    Args:
        widths: channels after each halving of the view.
        dropout: before the presence logit.
    """

    def __init__(
        self, in_channels: int = SCALE + 1, widths: Sequence[int] = (16, 48, 96), dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(conv3(fine, coarse, 2), conv3(coarse, coarse))
            for fine, coarse in pairwise([in_channels, *widths])
        )
        self.bottom = conv3(widths[-1], widths[-1])
        self.up = nn.ModuleList(
            conv_unit(nn.ConvTranspose3d(coarse, fine, 2, stride=2, bias=False), "relu")
            for coarse, fine in pairwise(widths[::-1])
        )
        self.merge = nn.ModuleList(conv3(width, width) for width in widths[-2::-1])
        self.mask = nn.Conv3d(widths[0], 8, 1)
        self.presence = nn.Sequential(
            nn.Linear(widths[-1] + sum(widths[1:]), 128), nn.ReLU(), nn.Dropout(dropout), nn.Linear(128, 1)
        )
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        levels = []
        for down in self.down:
            x = down(x)
            levels.append(x)
        x = x + self.bottom(x)
        features = [x.mean(dim=(2, 3, 4)), _centre(x)]
        for n, (up, merge, skip) in enumerate(zip(self.up, self.merge, levels[-2::-1], strict=True)):
            x = merge(up(x) + skip)
            if n < len(self.up) - 1:
                features.append(_centre(x))
        # Each cell gives the logits of its own 2 x 2 x 2 voxels.
        mask = self.mask(x).unflatten(1, (2, 2, 2)).permute(0, 4, 1, 5, 2, 6, 3)
        mask = mask.reshape(len(x), *[2 * n for n in x.shape[2:]])
        presence = self.presence(torch.cat(features, dim=1))
        return torch.stack([presence[:, :, None, None].expand_as(mask), mask], dim=1)


def _centre(x: torch.Tensor) -> torch.Tensor:
    """The mean of the eight middle cells."""
    i, j, k = (slice(n // 2 - 1, n // 2 + 1) for n in x.shape[2:])
    return x[:, :, i, j, k].mean(dim=(2, 3, 4))
