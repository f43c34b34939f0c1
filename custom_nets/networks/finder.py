"""The network that sweeps a chest for nodules."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from custom_nets.networks.conv import SafeConv3d, conv3, conv_unit

HEAT, LOG_LENGTH = 0, 1


class Finder(nn.Module):
    """A U-Net at half resolution. It reads the image and the voxel size, so that one set of weights serves two zooms.

    For each cell of 2 x 2 x 2 voxels it gives the logit of being a nodule's core, and the log of that nodule's length
    in voxels. Each side of the input must be a multiple of 8 with the default three levels.

    Args:
        stem: channels of the one layer that reads voxels.
        widths: channels after each halving.
    """

    def __init__(self, stem: int = 32, widths: Sequence[int] = (16, 48, 64)) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv_unit(SafeConv3d(2, stem, 4, 2, 1, bias=False), "relu"), conv3(stem, widths[0]))
        self.down = nn.ModuleList(
            nn.Sequential(conv3(fine, coarse, 2), conv3(coarse, coarse)) for fine, coarse in pairwise(widths)
        )
        self.up = nn.ModuleList(
            conv_unit(nn.ConvTranspose3d(coarse, fine, 2, stride=2, bias=False), "relu")
            for coarse, fine in pairwise(widths[::-1])
        )
        self.merge = nn.ModuleList(conv3(width, width) for width in widths[-2::-1])
        self.head = nn.Conv3d(widths[0], 2, 1)
        self.head.bias = nn.Parameter(torch.tensor([-3.0, 2.0]))
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x)
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, merge in zip(self.up, self.merge):  # noqa: B905 - TorchScript has no `strict`
            x = merge(up(x) + skips.pop())
        return self.head(x)
