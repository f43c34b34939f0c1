"""Dig_Sep, from Ma et al., Scientific Reports 14:4743, 2024."""

import torch
from torch import nn


class DigSep(nn.Module):
    """Splits an image into its top bit planes, each with its place value.

    The image's range 0...1 stands for the grey levels 0...255, and so does the output's:
    level 200 gives the levels 128, 64, 0 and 0.

    Args:
        planes: how many of the eight planes to keep, from the highest down.
    """

    places: torch.Tensor

    def __init__(self, planes: int = 4) -> None:
        super().__init__()
        if not 1 <= planes <= 8:
            raise ValueError(f"planes must be between 1 and 8, got {planes}")
        self.register_buffer("places", 2.0 ** torch.arange(7, 7 - planes, -1))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        places = self.places.reshape([1, -1] + [1] * (image.dim() - 2))
        shifted = torch.floor(torch.round(image.clamp(0, 1) * 255) / places)
        return (shifted - 2 * torch.floor(shifted / 2)) * (places / 255)
