"""The two zooms at which a chest is swept, and what the network reads at each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from custom_nets.geometry import Grid, make_affine
from custom_nets.segmentation.view import windowed


@dataclass(frozen=True)
class Pass:
    """One zoom, and the lengths of nodule that it answers for. It is taught nothing about others."""

    spacing_mm: float
    shortest_mm: float
    longest_mm: float

    def encode(self, hu: np.ndarray) -> np.ndarray:
        """The network's two input channels."""
        return np.stack([windowed(hu), np.broadcast_to(np.log(self.spacing_mm) / 2, hu.shape)], dtype=np.float32)


NODULES, MASSES = Pass(1.25, 0, 36), Pass(3.5, 20, 140)


def cells_of(view: Grid) -> Grid:
    """The grid of the network's output."""
    return Grid(tuple(n // 2 for n in view.shape), view.affine_lps @ make_affine(2 * np.eye(3), 0.5))
