"""Choosing the voxels of a view that MV-SIR trains on. Each transform adds `voxels` (N, 3) and cuts `label` to them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTransform

from custom_nets.geometry import bounding_region, region_bounds

Data = Mapping[Hashable, Any]


def _locate(data: Data) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The nodule, the seed, and the start and the stop of the nodule's box (the seed's, if there is no nodule)."""
    target, _, at_seed = data["label"].numpy()
    nodule, seed = target >= 0.5, np.array(np.unravel_index(at_seed.argmax(), at_seed.shape))
    start, stop = region_bounds(bounding_region(nodule)) if nodule.any() else (seed, seed + 1)
    return nodule, seed, start, stop


def _select(data: Data, voxels: np.ndarray) -> dict[Hashable, Any]:
    return {**data, "voxels": torch.from_numpy(voxels), "label": torch.from_numpy(data["label"].numpy()[:, *voxels.T])}


class RandBalancedVoxelsd(RandomizableTransform):
    """The paper's choice: `count` voxels, half in the nodule and half in the rest of its box plus `margin` voxels."""

    def __init__(self, count: int = 250, margin: int = 10) -> None:
        super().__init__()
        self.count, self.margin = count, margin

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        nodule, seed, start, stop = _locate(data)
        start, stop = np.maximum(start - self.margin, 0), np.minimum(stop + self.margin, nodule.shape)
        candidates = np.indices(stop - start).reshape(3, -1).T + start
        inside = nodule[tuple(candidates.T)]
        groups = [group for group in (candidates[inside], candidates[~inside]) if len(group)]
        counts = (self.count // 2, self.count - self.count // 2) if len(groups) == 2 else (self.count,)
        voxels = np.concatenate([
            group[self.R.choice(len(group), count, replace=count > len(group))]
            for group, count in zip(groups, counts, strict=True)
        ])  # fmt: skip
        voxels[0 if nodule[tuple(seed)] else -1] = seed  # Presence is read there.
        return _select(data, voxels)


class RandLatticeVoxelsd(RandomizableTransform):
    """Every other voxel of a cube on the nodule, `side` along each axis. Their patches share nearly all their work."""

    def __init__(self, side: int = 10) -> None:
        super().__init__()
        self.side = side

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        nodule, seed, start, stop = _locate(data)
        span = 2 * (self.side - 1)
        first = np.rint((start + stop - 1 - span) / 2 + self.R.normal(0, np.maximum((stop - start) / 4, 3)))
        first = np.clip(first, seed - span + 1, seed - 1)  # Presence is read around the seed.
        first = np.clip(first, 0, np.array(nodule.shape) - 1 - span).astype(int)
        return _select(data, 2 * np.indices((self.side,) * 3).reshape(3, -1).T + first)
