"""A 3D convolution that avoids two faults of torch's on the CPU."""

from __future__ import annotations

import torch
from monai.networks.layers.utils import get_act_layer
from torch import nn


class SafeConv3d(nn.Conv3d):
    """`Conv3d`, with the same weights and results.

    In torch 2.13 on the CPU, bfloat16 weight gradients are wrong when the input is shorter than the kernel, so those
    are trained in float32. And a single small float32 input gets a kernel several times slower than oneDNN's.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a bare test
            if input.is_cpu:
                return self._forward_on_cpu(input)
        return self._conv_forward(input, self.weight, self.bias)

    @torch.jit.unused
    def _forward_on_cpu(self, input: torch.Tensor) -> torch.Tensor:
        if self.training and min(input.shape[2:]) < max(self.kernel_size):
            with torch.autocast("cpu", enabled=False):
                return self._conv_forward(input.float(), self.weight, self.bias)
        if _plain_float32_inference(input):
            return torch.mkldnn_convolution(input, self.weight, self.bias, self.padding, self.stride, self.dilation, 1)  # type: ignore[arg-type]
        return self._conv_forward(input, self.weight, self.bias)


def conv_unit(conv: nn.Conv3d | nn.ConvTranspose3d, act: str | tuple[str, dict[str, bool]] | None) -> nn.Sequential:
    """A convolution, batch normalisation and an activation by its MONAI name."""
    activation = [] if act is None else [get_act_layer(act)]
    return nn.Sequential(conv, nn.BatchNorm3d(conv.out_channels), *activation)


def conv3(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return conv_unit(
        SafeConv3d(in_channels, out_channels, 3, stride, padding=1, bias=False), ("relu", {"inplace": True})
    )


def _plain_float32_inference(input: torch.Tensor) -> bool:
    if torch.compiler.is_compiling() or not torch.backends.mkldnn.is_available():
        return False
    return torch.is_inference_mode_enabled() and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
