"""MV-SIR's balanced choice of the voxels to train on."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTransform

from custom_nets.geometry import bounding_region, region_bounds


class RandBalancedVoxelsd(RandomizableTransform):
    """Adds `voxels` (N, 3), half in the nodule and half around it, and reduces `label` to those voxels.

    Args:
        count: number of voxels.
        margin: the others come from the nodule's box plus this many voxels.
        slices: draw them from this many slices along each axis, which then share their convolutions. 0 for all.
    """

    def __init__(self, count: int = 512, margin: int = 10, slices: int = 0) -> None:
        super().__init__()
        self.count, self.margin, self.slices = count, margin, slices

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        label = data["label"].numpy()
        nodule, seed = label[0] >= 0.5, np.unravel_index(label[2].argmax(), label[2].shape)
        start, stop = region_bounds(bounding_region(nodule)) if nodule.any() else (np.array(seed), np.array(seed) + 1)
        axes = []
        for size, low, high, at_seed in zip(nodule.shape, start, stop, seed, strict=True):
            indices = np.arange(max(low - self.margin, 0), min(high + self.margin, size))
            if 0 < self.slices < len(indices):
                weights = np.where((indices >= low - 2) & (indices < high + 2), 4.0, 1.0) * (indices != at_seed)
                indices = np.append(self.R.choice(indices, self.slices - 1, False, weights / weights.sum()), at_seed)
            axes.append(indices)
        candidates = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
        inside = nodule[tuple(candidates.T)]
        groups = [group for group in (candidates[inside], candidates[~inside]) if len(group)]
        counts = (self.count // 2, self.count - self.count // 2) if len(groups) == 2 else (self.count,)
        voxels = np.concatenate([
            np.resize(self.R.permutation(group), (count, 3)) for group, count in zip(groups, counts, strict=True)
        ])  # fmt: skip
        voxels[0 if nodule[seed] else -1] = seed  # Presence is read there.
        return {**data, "voxels": torch.from_numpy(voxels), "label": torch.from_numpy(label[:, *voxels.T])}
