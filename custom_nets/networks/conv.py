"""A 3D convolution that is safe to train in bfloat16."""

from __future__ import annotations

import torch
from torch import nn


class SafeConv3d(nn.Conv3d):
    """Trains in float32 on the CPU when the input is shorter than the kernel.

    In torch 2.13, bfloat16 `conv3d` returns wrong weight gradients for such inputs on the CPU.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a bare test
            if self.training and input.is_cpu and min(input.shape[2:]) < max(self.kernel_size):
                with torch.autocast("cpu", enabled=False):
                    return self._conv_forward(input.float(), self.weight, self.bias)
        return self._conv_forward(input, self.weight, self.bias)
