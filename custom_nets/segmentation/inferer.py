"""The inferers of the bundles that outline from a prompt."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer

from custom_nets.geometry import make_region
from custom_nets.networks.precision import MixedPrecisionInferer, predictor
from custom_nets.prompts.prompt import Prompt, Prompts
from custom_nets.scan import Scan
from custom_nets.segmentation.neighbours import separate
from custom_nets.segmentation.nodule import Nodule, Nodules
from custom_nets.segmentation.outliner import Outliner
from custom_nets.segmentation.painting import paint
from custom_nets.segmentation.scouting import Scouting
from custom_nets.segmentation.search import Search
from custom_nets.segmentation.verdict import Calibration

KEY = "nodules"


class PaintingInferer(Inferer):
    """Returns a mask on the image's grid in which nodule n has the value n. `nodules_of` that mask has the rest."""

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> MetaTensor:
        nodules = self.outline(inputs, network)
        labels = paint([nodule.mask for nodule in nodules.items], make_region((0, 0, 0), inputs.shape[-3:]))
        assert isinstance(inputs, MetaTensor)
        return MetaTensor(torch.from_numpy(labels)[(None,) * (inputs.ndim - 3)], meta={**inputs.meta, KEY: nodules})

    @abstractmethod
    def outline(self, inputs: torch.Tensor, network: Any) -> Nodules:
        """The nodules without the label map, which only MONAI Label, MONAI Deploy and Python callers read."""


class NoduleInferer(PaintingInferer):
    """Segments the nodules at the image's `Prompts`, reading only the voxels around them.

    Args:
        search: finds the view of each nodule.
        calibration: turns the network's beliefs into a status and an interval.
        view_inferer: runs the network on a batch of views.
        scouting: decides first whether a prompt is on a nodule, and where that is.
    """

    def __init__(
        self,
        search: Search,
        calibration: Calibration | None = None,
        view_inferer: Inferer | None = None,
        scouting: Scouting | None = None,
    ) -> None:
        self.outliner = Outliner(search, calibration or Calibration(), scouting)
        self.view_inferer = view_inferer or MixedPrecisionInferer()

    def outline(self, inputs: torch.Tensor, network: Any) -> Nodules:
        return Nodules(tuple(self.segment(Scan.from_tensor(inputs), Prompts.of(inputs).items, network)))

    def segment(self, scan: Scan, prompts: Sequence[Prompt], network: torch.nn.Module) -> list[Nodule]:
        predict = predictor(network, self.view_inferer)
        return separate([self.outliner(scan, prompt, predict) for prompt in prompts], scan.grid)


def nodules_of(prediction: MetaTensor | Nodules) -> tuple[Nodule, ...]:
    """The nodules in what the inferer or its `outline` returned."""
    nodules: Nodules = prediction if isinstance(prediction, Nodules) else prediction.meta[KEY]
    return nodules.items
