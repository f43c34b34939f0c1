"""MV-SIR's fast path: classify outwards from the seed, and stop where the nodule does."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from scipy import ndimage

from custom_nets.networks import channels
from custom_nets.networks.mv_sir import MVSIR
from custom_nets.networks.precision import MixedPrecisionInferer, autocast

SKIPPED_LOGIT = -20.0


class GrowingInferer(MixedPrecisionInferer):
    """Gives `MVSIR`'s own logits on a lattice near the nodule, interpolates between them, and skips the other voxels.

    A network that cannot be asked for single voxels, such as a TorchScript one, classifies every voxel instead.

    Args:
        grow_from: the neighbours of a voxel with this probability are classified too.
        step: how many of the lattice's voxels the boundary advances at once.
        stride: the lattice has every voxel (1), or every other one (2), whose patches share most of their work.
        skip: with `False`, every voxel is classified.
    """

    def __init__(
        self, bfloat16: bool | None = None, grow_from: float = 0.2, step: int = 3, stride: int = 2, skip: bool = True
    ) -> None:
        super().__init__(bfloat16)
        self.level, self.step, self.stride, self.skip = math.log(grow_from / (1 - grow_from)), step, stride, skip

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not self.skip or not isinstance(network, MVSIR):
            return super().__call__(inputs, network)
        seed = inputs[:, channels.SEED, :: self.stride, :: self.stride, :: self.stride]
        include = inputs[:, channels.INCLUDE, :: self.stride, :: self.stride, :: self.stride]
        logits = seed.new_full((*seed.shape, network.out_channels), SKIPPED_LOGIT)
        # Presence is read around the seed, so that much is always classified.
        todo = self._around(seed >= 0.99 * seed.amax(dim=(1, 2, 3), keepdim=True), self.step + 1) | (seed > 0.4)
        todo |= include > 0.4
        done = todo.clone()
        while todo.any():
            voxels = todo.nonzero()
            voxels[:, 1:] *= self.stride
            with autocast(inputs.device, self.bfloat16):
                logits[todo] = network.classify(inputs, voxels, network.shared).float()
            edge = (logits[..., channels.MASK] > self.level) & self._around(~done, 1)
            todo = self._around(edge, self.step) & ~done
            done |= todo
        spanned = [(n - 1) * self.stride + 1 for n in seed.shape[1:]]
        logits = logits.movedim(-1, 1)
        if self.stride == 1:
            return logits
        # The mask's logits fall away steeply outside it, so interpolating them instead would shrink it.
        logits[:, channels.MASK].sigmoid_()
        logits = F.interpolate(logits, spanned, mode="trilinear", align_corners=True)
        logits[:, channels.MASK].logit_(1e-7)
        return F.pad(
            logits, [pad for axis in (2, 1, 0) for pad in (0, inputs.shape[axis + 2] - spanned[axis])], "replicate"
        )

    @staticmethod
    def _around(voxels: torch.Tensor, reach: int) -> torch.Tensor:
        near = ndimage.maximum_filter(voxels.cpu().numpy(), size=(1, *[2 * reach + 1] * 3))
        return torch.from_numpy(near).to(voxels.device)
