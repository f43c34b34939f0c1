"""The network of the model zoo's `lung_nodule_ct_detection`, with random weights, which time the same."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from monai.apps.detection.networks.retinanet_network import RetinaNet
from monai.networks.blocks.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool
from monai.networks.nets import resnet50

from custom_nets.geometry import Grid
from custom_nets.networks.precision import autocast

SPACING_MM, PATCH = (0.703125, 0.703125, 1.25), (192, 192, 96)


class _Features(torch.nn.Module):
    """The bundle's ResNet-50 up to its second stage, and its pyramid. MONAI's own helper for this needs torchvision."""

    out_channels = 256

    def __init__(self) -> None:
        super().__init__()
        self.resnet = resnet50(spatial_dims=3, n_input_channels=1, conv1_t_stride=[2, 2, 1], conv1_t_size=[7, 7, 7])
        self.pyramid = FeaturePyramidNetwork(3, [256, 512], self.out_channels, LastLevelMaxPool(3))

    def forward(self, x: torch.Tensor) -> object:
        net = self.resnet
        first = net.layer1(net.maxpool(net.act(net.bn1(net.conv1(x)))))
        return self.pyramid({"0": first, "1": net.layer2(first)})


def one_patch() -> Callable[[], object]:
    """In bfloat16 where the processor has it, as ours runs."""
    network, patch = RetinaNet(3, 1, 3, _Features(), [16, 16, 8]).eval(), torch.rand(1, 1, *PATCH)

    def run() -> object:
        with torch.inference_mode(), autocast(patch.device, None):
            return network(patch)

    return run


def patches_in(grid: Grid) -> float:
    """Without the overlap and the padding of its sliding window, which would add to its time."""
    return math.prod(grid.shape) * grid.voxel_mm3 / float(np.prod(SPACING_MM) * np.prod(PATCH))
