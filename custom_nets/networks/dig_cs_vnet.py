"""Dig-CS-VNet, from Ma, Song, Jia and Wang, Scientific Reports 14:4743, 2024."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from monai.networks.layers.utils import get_act_layer
from torch import nn

from custom_nets.networks.cbam import CBAM3d
from custom_nets.networks.channels import IN_CHANNELS
from custom_nets.networks.conv import SafeConv3d, conv_unit
from custom_nets.networks.dig_sep import DigSep


def _convs(in_channels: int, channels: int, depth: int, kernel_size: int, act: str) -> nn.Sequential:
    """The path of a residual block. Its last activation follows the sum, so it is left out."""
    return nn.Sequential(*[
        conv_unit(
            SafeConv3d(channels if n else in_channels, channels, kernel_size, padding=kernel_size // 2, bias=False),
            act if n < depth - 1 else None,
        )
        for n in range(depth)
    ])  # fmt: skip


class InputStage(nn.Module):
    """Widens the image to the four bit planes twice and copies of itself, and adds a convolution.

    The convolution reads each distinct channel once, which spans the same functions as reading the copies.
    """

    def __init__(self, in_channels: int, channels: int, kernel_size: int, act: str, dig_sep: bool) -> None:
        super().__init__()
        if dig_sep and channels < 8:
            raise ValueError(f"Dig_Sep needs a first width of at least 8, got {channels}")
        self.channels = channels
        self.dig_sep = DigSep(4) if dig_sep else None
        self.convs = _convs(in_channels + (4 if dig_sep else 0), channels, 1, kernel_size, act)
        self.act = get_act_layer(act)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        image = x[:, :1]
        widened = image
        if self.dig_sep is not None:
            planes = self.dig_sep(image)
            x = torch.cat([x, planes], dim=1)
            widened = torch.cat([planes, planes, image.expand(-1, self.channels - 8, -1, -1, -1)], dim=1)
        features = self.convs(x)
        return self.act(features + widened.to(features.dtype))


class DownStage(nn.Module):
    """A strided convolution, a residual block and, at the end, 3D-CBAM."""

    def __init__(self, in_channels: int, channels: int, depth: int, kernel_size: int, act: str, cbam: bool) -> None:
        super().__init__()
        self.down = conv_unit(SafeConv3d(in_channels, channels, 2, stride=2, bias=False), act)
        self.convs = _convs(channels, channels, depth, kernel_size, act)
        self.act = get_act_layer(act)
        self.attention = CBAM3d(channels) if cbam else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.down(x)
        return self.attention(self.act(x + self.convs(x)))


class UpStage(nn.Module):
    """A transposed convolution, and a residual block that also reads the encoder's features."""

    def __init__(self, in_channels: int, channels: int, depth: int, kernel_size: int, act: str, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout3d(dropout)
        self.up = conv_unit(nn.ConvTranspose3d(in_channels, channels, 2, stride=2, bias=False), act)
        self.convs = _convs(2 * channels, channels, depth, kernel_size, act)
        self.act = get_act_layer(act)

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        x = self.up(self.dropout(x))
        return self.act(x + self.convs(torch.cat([x, skip], dim=1)))


class DigCSVNet(nn.Module):
    """A V-Net with bit-plane separation at its input and 3D-CBAM after each down stage.

    Each side of the input must be a multiple of 16 with the default four stages.

    Args:
        in_channels: the windowed image (0...1) first, then the prompts.
        out_channels: number of logits for each voxel.
        widths: channels at full resolution and after each down stage. V-Net's are 16, 32, 64, 128, 256.
        down_depths: convolutions in each down stage.
        up_depths: convolutions in each up stage, from the coarsest.
        kernel_size: V-Net's is 5.
        act: a MONAI activation name: "elu" in the paper, "prelu" in the plain V-Net.
        dig_sep: whether the input is split into bit planes.
        cbam: whether the down stages end in attention.
        dropout: channel dropout before each up stage.
    """

    def __init__(
        self,
        in_channels: int = IN_CHANNELS,
        out_channels: int = 2,
        widths: Sequence[int] = (16, 32, 64, 96, 128),
        down_depths: Sequence[int] = (2, 2, 2, 2),
        up_depths: Sequence[int] = (1, 2, 2, 1),
        kernel_size: int = 3,
        act: str = "elu",
        dig_sep: bool = True,
        cbam: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {kernel_size}")
        steps = list(pairwise(widths))
        self.input_stage = InputStage(in_channels, widths[0], kernel_size, act, dig_sep)
        self.down_stages = nn.ModuleList(
            DownStage(fine, coarse, depth, kernel_size, act, cbam)
            for (fine, coarse), depth in zip(steps, down_depths, strict=True)
        )
        self.up_stages = nn.ModuleList(
            UpStage(coarse, fine, depth, kernel_size, act, dropout)
            for (fine, coarse), depth in zip(steps[::-1], up_depths, strict=True)
        )
        self.output = nn.Conv3d(widths[0], out_channels, 1)
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.input_stage(x)
        skips: list[torch.Tensor] = []
        for down in self.down_stages:
            skips.append(x)
            x = down(x)
        for up in self.up_stages:
            x = up(x, skips.pop())
        return self.output(x)
