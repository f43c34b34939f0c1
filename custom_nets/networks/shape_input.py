"""MV-SIR's shape heterogeneity (SH) input, made without the outline that the paper cuts it from."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import nn

from custom_nets.networks.channels import IMAGE, SEED

SOURCES = ("threshold", "grown", "channel")


def _dilate(mask: torch.Tensor) -> torch.Tensor:
    for axis in (2, 3, 4):
        padding = [0, 0] * (4 - axis) + [1, 1]
        padded, size = F.pad(mask, padding), mask.shape[axis]
        mask = torch.maximum(mask, torch.maximum(padded.narrow(axis, 0, size), padded.narrow(axis, 2, size)))
    return mask


class ShapeInput(nn.Module):
    """A binary shape from the image and the seed.

    Args:
        source: "threshold" keeps what is denser than halfway between the lung and the seed's surroundings.
            "grown" also opens that, which removes thin vessels, and keeps what is connected to the seed.
            "channel" takes the input's last channel, for a shape made elsewhere.
        lung: the value of lung in the windowed image.
        reach: how many voxels a "grown" shape extends from the seed.
    """

    def __init__(self, source: str = "threshold", lung: float = 0.11, reach: int = 12) -> None:
        super().__init__()
        if source not in SOURCES:
            raise ValueError(f"the shape source must be one of {SOURCES}, got {source!r}")
        self.source, self.lung, self.reach = source, lung, reach
        self.image_channel, self.seed_channel = IMAGE, SEED

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.source == "channel":
            return x[:, -1:]
        image, seed = x.narrow(1, self.image_channel, 1), x.narrow(1, self.seed_channel, 1)
        near = seed**8 + 1e-12
        level = (image * near).sum(dim=(2, 3, 4), keepdim=True) / near.sum(dim=(2, 3, 4), keepdim=True)
        dense = (image > (level + self.lung) / 2).to(x.dtype)
        if self.source == "threshold":
            return dense
        opened = _dilate(1 - _dilate(1 - dense))
        shape = dense * (seed > 0.8).to(x.dtype)
        for _ in range(self.reach):
            shape = torch.maximum(shape, _dilate(shape) * opened)
        return shape
