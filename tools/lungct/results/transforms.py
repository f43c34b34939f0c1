"""A bundle's postprocessing, and the writing of its results."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from monai.config import KeysCollection
from monai.transforms import MapTransform

from custom_nets.scan import Scan
from lungct.bundle import Model
from lungct.files import PathLike
from lungct.results.folder import result_folder, source_id, staged
from lungct.results.mask_file import write_mask
from lungct.results.measure import measure
from lungct.results.pages import render
from lungct.results.pictures import Painter
from lungct.results.table import COLUMNS, nodule_row
from lungct.tables import write_table

logger = logging.getLogger(__name__)


class MeasureNodulesd(MapTransform):
    """Adds `result`, which holds a row for each nodule and which MONAI Label returns as its response."""

    def __init__(self, keys: KeysCollection, image_key: str = "image") -> None:
        super().__init__(keys)
        self.image_key = image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        scan, nodules = Scan.from_tensor(data[self.image_key]), data[self.keys[0]].meta["nodules"].items
        found = [None if nodule.mask is None else measure(nodule.mask, scan) for nodule in nodules]
        rows = [nodule_row(nodule, n + 1, found[n]) for n, nodule in enumerate(nodules)]
        return {**data, "measurements": found, "result": {"nodules": rows}}


class SaveResultsd(MapTransform):
    """Writes a scan's result folder, after `MeasureNodulesd`, and adds its path as `result_dir`.

    If the data has a `result_dir` already, that is used. A `fingerprint` in it is stored for resuming.
    """

    def __init__(self, keys: KeysCollection, output_dir: PathLike, model: Model, image_key: str = "image") -> None:
        super().__init__(keys)
        self.output_dir, self.model, self.image_key = output_dir, model, image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        scan, nodules = Scan.from_tensor(data[self.image_key]), data[self.keys[0]].meta["nodules"].items
        path, series = data[f"{self.image_key}_path"], str(data.get("series") or "")
        folder = Path(data.get("result_dir") or result_folder(self.output_dir, path, series))
        rows, notes = data["result"]["nodules"], [*data.get("notes", ()), *scan.info.notes]
        painters = [
            Painter(scan, nodule.prompt.point_lps, nodule.mask, found)
            for nodule, found in zip(nodules, data["measurements"], strict=True)
        ]
        shown = [(row, p.three_planes(), p.every_slice()) for row, p in zip(rows, painters, strict=True)]
        record = {
            "source": source_id(path, series),
            "fingerprint": data.get("fingerprint", ""),
            "model": asdict(self.model),
            "date": scan.info.date,
            "spacing_mm": scan.grid.spacing_mm.round(4).tolist(),
            "notes": notes,
            "nodules": rows,
            "pictures": [asdict(planes[0]) for _, planes, _ in shown],
        }
        with staged(folder, record) as staging:
            write_mask(staging / "mask.nii.gz", [nodule.mask for nodule in nodules], scan.grid)
            write_table(staging / "nodules.csv", COLUMNS, rows)
            page = render("report.html", nodules=shown, notes=notes, model=self.model, spacing_mm=record["spacing_mm"])
            (staging / "report.html").write_text(page, encoding="utf-8")
            outlined = [
                (nodule.mask, row) for nodule, row in zip(nodules, rows, strict=True) if nodule.mask is not None
            ]
            if scan.info.dicom_files and outlined:
                # Imported here because MONAI Label's pydicom 2 cannot load highdicom.
                from lungct.results.dicom_files import write_dicom

                write_dicom(staging, scan, outlined, self.model)
        logger.info("Wrote %s", folder)
        return {**data, "result_dir": folder}
