"""Running a network in bfloat16 where the hardware has it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from monai.inferers import Inferer

Predict = Callable[[torch.Tensor], torch.Tensor]


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, bfloat16: bool | None) -> torch.autocast:
    """Mixed precision if asked for or, with `None`, if the device computes it natively."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device) if bfloat16 is None else bfloat16)


class MixedPrecisionInferer(Inferer):
    """One pass of the network over a batch of views, with float32 logits."""

    def __init__(self, bfloat16: bool | None = None) -> None:
        self.bfloat16 = bfloat16

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        with autocast(inputs.device, self.bfloat16):
            return network(inputs.contiguous(memory_format=torch.channels_last_3d), *args, **kwargs).float()


def predictor(network: torch.nn.Module, inferer: Inferer) -> Predict:
    """The network as a function of views on the CPU, wherever it is itself."""
    device = next(network.parameters()).device

    def predict(views: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode():
            return inferer(views.to(device), network).cpu()

    return predict
