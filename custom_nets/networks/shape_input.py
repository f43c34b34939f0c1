"""MV-SIR's shape heterogeneity (SH) input, made without the outline that the paper cuts it from."""

from __future__ import annotations

import torch
from torch import nn

from custom_nets.networks.channels import IMAGE, SEED

SOURCES = ("threshold", "channel")


class ShapeInput(nn.Module):
    """A binary shape from the image and the seed.

    Args:
        source: "threshold" keeps what is denser than halfway between the lung and the seed's surroundings.
            "channel" takes the input's last channel, for a shape made elsewhere.
        lung: the value of lung in the windowed image.
    """

    def __init__(self, source: str = "threshold", lung: float = 0.11) -> None:
        super().__init__()
        if source not in SOURCES:
            raise ValueError(f"the shape source must be one of {SOURCES}, got {source!r}")
        self.source, self.lung = source, lung
        self.image_channel, self.seed_channel = IMAGE, SEED

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.source == "channel":
            return x[:, -1:]
        image, seed = x.narrow(1, self.image_channel, 1), x.narrow(1, self.seed_channel, 1)
        near = seed**8 + 1e-12
        level = (image * near).sum(dim=(2, 3, 4), keepdim=True) / near.sum(dim=(2, 3, 4), keepdim=True)
        return (image > (level + self.lung) / 2).to(x.dtype)
