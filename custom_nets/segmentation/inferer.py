"""The inferer that both bundles share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer

from custom_nets.errors import InputError
from custom_nets.networks.precision import MixedPrecisionInferer
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from custom_nets.segmentation.neighbours import separate
from custom_nets.segmentation.nodule import Nodule, Nodules
from custom_nets.segmentation.outliner import Outliner
from custom_nets.segmentation.search import Search
from custom_nets.segmentation.verdict import Calibration


class NoduleInferer(Inferer):
    """Segments the nodules in `image.meta["prompts"]`, reading only the voxels around them.

    It returns a mask on the image's grid in which nodule n has the value n. The mask's `meta["nodules"]` has the rest.

    Args:
        search: finds the view of each nodule.
        calibration: turns the network's beliefs into a status and an interval.
        view_inferer: runs the network on a batch of views.
    """

    def __init__(
        self, search: Search, calibration: Calibration | None = None, view_inferer: Inferer | None = None
    ) -> None:
        self.outliner = Outliner(search, calibration or Calibration())
        self.view_inferer = view_inferer or MixedPrecisionInferer()

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> MetaTensor:
        scan = Scan.from_tensor(inputs)
        assert isinstance(inputs, MetaTensor)
        if "prompts" not in inputs.meta:
            raise InputError("the image carries no prompts: run the bundle's preprocessing first")
        nodules = self.segment(scan, inputs.meta["prompts"].items, network)
        # Zeroed pages that are never written take no memory, so this is cheap for any size of scan.
        labels = np.zeros(scan.grid.shape, dtype=np.uint8 if len(nodules) < 256 else np.int16, order="F")
        for value, nodule in enumerate(nodules, start=1):
            if nodule.mask is not None:
                labels[nodule.mask.region][nodule.mask.values] = value
        mask = torch.from_numpy(labels)[(None,) * (inputs.ndim - 3)]
        return MetaTensor(mask, meta={**inputs.meta, "nodules": Nodules(tuple(nodules))})

    def segment(self, scan: Scan, prompts: Sequence[Prompt], network: torch.nn.Module) -> list[Nodule]:
        device = next(network.parameters()).device

        def predict(views: torch.Tensor) -> torch.Tensor:
            with torch.inference_mode():
                return self.view_inferer(views.to(device), network).cpu()

        return separate([self.outliner(scan, prompt, predict) for prompt in prompts], scan.grid)
