"""A bundle's inference config, loaded once and run on many scans."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from custom_nets.segmentation.nodule import Nodule, Nodules
from custom_nets.segmentation.painting import paint
from lungct.bundle import FinderRun
from lungct.cores import share_cores
from lungct.files import PathLike
from lungct.results.finding import Finding, label_masks, located
from lungct.results.table import Cells, nodule_row
from lungct.scans.checks import check_ct
from lungct.scans.read import read_scan
from nodule_tools.loaded import LoadedBundle
from nodule_tools.locations import FINDER, bundle_dir

Data = dict[str, Any]


def _apply(transforms: Sequence[Any], data: Data) -> Data:
    for transform in transforms:
        data = transform(data)
    return data


class Segmenter:
    """Outlines and measures nodules with one bundle.

    Args:
        model: "dig_cs_vnet", "mv_sir" or a bundle's folder.
        finder: the bundle that `find` uses. It is loaded when it is first needed.
        overrides: settings of the model's `inference.json`, such as `weights`, `device` or `bfloat16`.
    """

    def __init__(self, model: str | Path = "dig_cs_vnet", finder: str | Path = FINDER, **overrides: Any) -> None:
        share_cores()
        self.bundle, self._finder_dir = LoadedBundle(bundle_dir(model), overrides), bundle_dir(finder)
        if self.bundle.finds:
            raise InputError(f"{model} finds nodules and takes no prompt: give it as the finder, not as the model")
        self.network, self.inferer, self.preprocessing, self.postprocessing, self.saver = self.bundle.get(
            "network", "inferer", "preprocessing", "postprocessing", "saver"
        )

    @cached_property
    def finder(self) -> LoadedBundle:
        shared = {name: value for name, value in self.bundle.overrides.items() if name in ("device", "bfloat16")}
        finder = LoadedBundle(self._finder_dir, shared)
        if not finder.finds:
            raise InputError(f"{self._finder_dir} is no finder: that is {FINDER}, or a bundle that was made from it")
        return finder

    def read(self, request: Data) -> Data:
        """Load `request["image"]` and attach its prompts."""
        return _apply(self.preprocessing.transforms, request)

    def infer(self, data: Data) -> Data:
        return _apply(self.postprocessing.transforms, {**data, "pred": self.inferer(data["image"], self.network)})

    def outline(self, data: Data) -> list[Finding]:
        """The measured answers to the prompts of what was `read`, with no label map."""
        return self._measured(data, self.inferer.outline(data["image"], self.network))

    def answer(self, scan: Scan, prompts: Sequence[Prompt]) -> list[Finding]:
        """The measured answers to prompts in LPS mm, on a scan that has been checked."""
        return self.outline(self.read({"image": scan.to_tensor(), "prompts": prompts}))

    def search(self, scan: Scan, min_score: float | None = None) -> tuple[list[Finding], FinderRun]:
        """What the finder finds, outlined by this model and measured."""
        network, finder, run = self.finder.get("network", "finder", "search")
        if min_score is not None:
            finder, run = replace(finder, min_score=min_score), replace(run, min_score=min_score)
        nodules: list[Nodule] = finder.nodules(scan, network, partial(self.inferer.segment, network=self.network))
        findings = self._measured({"image": scan.to_tensor()}, Nodules(tuple(nodules)))
        return [replace(finding, found=True) for finding in findings], run

    def _measured(self, data: Data, nodules: Nodules) -> list[Finding]:
        return list(self.saver.signed(_apply(self.postprocessing.transforms, {**data, "pred": nodules})))

    def find(self, image: MetaTensor | PathLike, min_score: float | None = None) -> tuple[np.ndarray, list[Cells]]:
        """As `segment`, for every nodule that the finder scores at least `min_score`, by default its own cut-off."""
        if isinstance(image, MetaTensor):
            check_ct(scan := Scan.from_tensor(image), "the image")
        else:
            scan = read_scan(image)
        findings = located(self.search(scan, min_score)[0], scan)
        return paint(label_masks(findings), scan.grid.whole), [nodule_row(finding) for finding in findings]

    def segment(
        self,
        image: MetaTensor | PathLike,
        prompts: PathLike | Sequence[Prompt] | Sequence[Sequence[float]],
        frame: str = "lps",
    ) -> tuple[np.ndarray, list[dict[str, Any]]]:
        """The (x, y, z) mask, in which nodule n has the value n, and a row of measurements for each nodule.

        Args:
            image: a scan's path, or a `MetaTensor` in Hounsfield units with MONAI's RAS affine.
            prompts: a prompts file, or a list of points or of `Prompt`s.
            frame: "lps", "ras" or "voxel".
        """
        source = os.fspath(image) if isinstance(image, str | os.PathLike) else image
        data = self.infer(self.read({"image": source, "prompts": prompts, "frame": frame}))
        return data["pred"].as_tensor().numpy().reshape(data["pred"].shape[-3:]), data["result"]["nodules"]
