"""3D-CBAM, from Ma et al., Scientific Reports 14:4743, 2024, after Woo et al., ECCV 2018."""

from __future__ import annotations

import torch
from torch import nn

from custom_nets.networks.conv import SafeConv3d


class CBAM3d(nn.Module):
    """Channel attention, then spatial attention.

    Args:
        channels: number of input and output channels.
        reduction: how many times narrower the hidden layer of the channel attention is.
        kernel_size: size of the spatial attention's kernel.
    """

    def __init__(self, channels: int, reduction: int = 8, kernel_size: int = 3) -> None:
        super().__init__()
        hidden = max(channels // reduction, 1)
        self.channel_mlp = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))
        self.spatial_conv = SafeConv3d(2, 1, kernel_size, padding=kernel_size // 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        channel_logits = self.channel_mlp(x.mean(dim=(2, 3, 4))) + self.channel_mlp(x.amax(dim=(2, 3, 4)))
        x = x * torch.sigmoid(channel_logits)[:, :, None, None, None]
        pooled = torch.cat([x.mean(dim=1, keepdim=True), x.amax(dim=1, keepdim=True)], dim=1)
        return x * torch.sigmoid(self.spatial_conv(pooled))
