"""A bundle's postprocessing, and the saving of its results."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from monai.config import KeysCollection
from monai.transforms import MapTransform

from custom_nets.scan import Scan
from custom_nets.segmentation.inferer import nodules_of
from lungct.bundle import FinderRun, Model
from lungct.files import PathLike
from lungct.results.finding import Finding
from lungct.results.identity import Source
from lungct.results.store import ResultStore
from lungct.results.table import nodule_row

logger = logging.getLogger(__name__)


class MeasureNodulesd(MapTransform):
    """Adds `findings`, and their rows as `result`, which MONAI Label returns as its response."""

    def __init__(self, keys: KeysCollection, image_key: str = "image") -> None:
        super().__init__(keys)
        self.image_key = image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        scan, nodules = Scan.from_tensor(data[self.image_key]), nodules_of(data[self.keys[0]])
        findings = [Finding.outlined(nodule, value, scan) for value, nodule in enumerate(nodules, start=1)]
        return {**data, "findings": findings, "result": {"nodules": [nodule_row(finding) for finding in findings]}}


class SaveResultsd(MapTransform):
    """Adds the `findings` of `MeasureNodulesd` to the scan's result folder, and that to the data as `stored`."""

    def __init__(
        self,
        keys: KeysCollection,
        output_dir: PathLike,
        model: Model,
        image_key: str = "image",
        start_over: bool = False,
        search: FinderRun | None = None,
    ) -> None:
        super().__init__(keys)
        self.search = search
        self.store, self.model, self.image_key, self.start_over = ResultStore(output_dir), model, image_key, start_over

    def signed(self, data: Mapping[Hashable, Any]) -> list[Finding]:
        """The findings, with the model that made them."""
        return [replace(finding, model=self.model, found=self.search is not None) for finding in data["findings"]]

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        source = Source(data[f"{self.image_key}_path"], str(data.get("series") or ""))
        scan = Scan.from_tensor(data[self.image_key])
        stored = self.store.add(source, scan, self.signed(data), start_over=self.start_over, search=self.search)
        logger.info("Wrote %s", stored.folder)
        return {**data, "stored": stored}
