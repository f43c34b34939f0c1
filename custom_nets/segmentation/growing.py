"""MV-SIR's fast path: classify outwards from the seed, and stop where the nodule does."""

from __future__ import annotations

import math
from typing import Any

import torch
from scipy import ndimage

from custom_nets.networks import channels
from custom_nets.networks.mv_sir import MVSIR, Branch
from custom_nets.networks.precision import MixedPrecisionInferer, autocast

SKIPPED_LOGIT = -20.0


class _LazyBranch:
    """A branch that convolves each slice when a voxel in it is first asked for."""

    def __init__(self, branch: Branch, x: torch.Tensor, shape: torch.Tensor) -> None:
        self.branch, self.slices, self.depth = branch, branch.slices(x, shape), x.shape[branch.axis + 2]
        self.done = torch.zeros(len(self.slices), dtype=torch.bool, device=x.device)
        self.maps: torch.Tensor | None = None

    def __call__(self, voxels: torch.Tensor) -> torch.Tensor:
        pixels = self.branch.pixels(voxels, self.depth)
        missing = pixels[:, 0][~self.done[pixels[:, 0]]].unique()
        for part in missing.split(16) if len(missing) else ():  # A few at a time stay in the processor's cache.
            maps = self.branch.maps(self.slices[part]).permute(0, 2, 3, 1)
            if self.maps is None:
                self.maps = maps.new_empty(len(self.slices), *maps.shape[1:])
            self.maps[part], self.done[part] = maps, True
        assert self.maps is not None
        return self.branch.sir.describe(self.maps.permute(0, 3, 1, 2), pixels)


class GrowingInferer(MixedPrecisionInferer):
    """Gives `MVSIR`'s own logits near the nodule, and skips the other voxels and their slices.

    A network that cannot be taken apart, such as a TorchScript one, classifies every voxel instead.

    Args:
        grow_from: the neighbours of a voxel with this probability are classified too.
        step: how many voxels the boundary advances at once.
        skip: with `False`, every voxel is classified.
    """

    def __init__(self, bfloat16: bool | None = None, grow_from: float = 0.2, step: int = 2, skip: bool = True) -> None:
        super().__init__(bfloat16)
        self.level, self.step, self.skip = math.log(grow_from / (1 - grow_from)), step, skip

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not self.skip or not isinstance(network, MVSIR):
            return super().__call__(inputs, network)
        shape, x = network.shape_input(inputs), inputs[:, : network.in_channels]
        branches = [_LazyBranch(branch, x, shape) for branch in network.branches if isinstance(branch, Branch)]
        logits = x.new_full((len(x), *x.shape[2:], network.out_channels), SKIPPED_LOGIT)
        done = torch.zeros_like(logits[..., 0], dtype=torch.bool)
        # Presence is read around the seed, so that much is always classified.
        todo = (x[:, channels.SEED] > 0.45) | (x[:, channels.INCLUDE] > 0.4)
        while todo.any():
            voxels = todo.nonzero()
            with autocast(x.device, self.bfloat16):
                if network.shared:
                    found = network.fusion(torch.cat([branch(voxels) for branch in branches], dim=1))
                else:
                    found = network.classify(inputs, voxels, shared=False)
            logits[todo] = found.float()
            done |= todo
            likely = (logits[..., channels.MASK] > self.level).cpu().numpy()
            near = ndimage.maximum_filter(likely, size=(1, *[2 * self.step + 1] * 3))
            todo = torch.from_numpy(near).to(x.device) & ~done
        return logits.movedim(-1, 1)
