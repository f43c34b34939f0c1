"""A data set with one item for each nodule, cached on disk so that memory does not grow with it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import Dataset
from tqdm import tqdm

from custom_nets.errors import InputError
from custom_nets.geometry import Patch, make_region, mask_moments, region_bounds
from custom_nets.scan import Scan
from custom_nets.training.example import Example
from lungct.files import PathLike, atomic_path, read_json, write_json
from lungct.scans.read import read_scan, scan_name
from lungct.training.datalist import FILE_KEYS, Entry, patient_of
from lungct.training.labels import read_label, split_nodules

#: Part of each cache key: raise it when a cached file's content changes.
CACHE_FORMAT = 1
#: How much of a whole scan is kept around each nodule.
CONTEXT_MM = 35.0
#: How far a single reader's outline is followed beyond the label.
READER_MARGIN_MM = 8.0


class NoduleDataset(Dataset):
    """Turns images with labels, whole scans or crops, into items of the form `{"example": Example}`.

    Args:
        data: entries with `image` and `label`, and optionally `patient`, `readers` and a sampling `weight`.
        cache_dir: where each nodule's surroundings are kept. Files that change are read again.
    """

    def __init__(self, data: Sequence[Entry], cache_dir: PathLike, transform: Callable | None = None) -> None:
        self.entries, self.cache_dir = list(data), Path(str(cache_dir))
        records, faults = [], []
        for entry in tqdm(self.entries, desc="Reading data", unit="image", delay=2, leave=False):
            try:
                extras = {"patient": patient_of(entry), "weight": float(entry.get("weight", 1))}
                records += [{**record, **extras} for record in self._records(entry)]
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError(f"{len(faults)} of {len(self.entries)} images cannot be used: " + "; ".join(faults[:20]))
        super().__init__(records, transform)

    def _records(self, entry: Entry) -> list[dict[str, Any]]:
        files = [Path(entry[key]) for key in FILE_KEYS if key in entry]
        for file in files:
            if not file.exists():
                raise InputError(f"{file} does not exist")
        stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        key = hashlib.sha256(repr((CACHE_FORMAT, stamps)).encode()).hexdigest()[:24]
        index = self.cache_dir / f"{key}.json"
        if not index.exists():
            write_json(index, self._cut(entry, key))
        return list(read_json(index))

    def _cut(self, entry: Entry, key: str) -> list[dict[str, Any]]:
        scan = read_scan(entry["image"])
        label = read_label(entry["label"], scan.grid)
        readers = read_label(entry["readers"], scan.grid) if "readers" in entry else None
        nodules, records = split_nodules(label, scan.grid), []
        for number, nodule in enumerate(nodules, start=1):
            region = scan.grid.widen(nodule.region, CONTEXT_MM)
            block = np.zeros((3, *scan.grid.crop(region).shape), dtype=np.int16)
            block[0] = np.rint(scan.tissue_hu(region))
            block[1] = np.where(nodule.on(region), 1, 2 * (label[region] > 0))
            if readers is not None:
                block[2] = readers[region] * (block[1] < 2)
            with atomic_path(self.cache_dir / f"{key}-{number}.npy") as path:
                np.save(path, block)
            centre, length_mm = mask_moments(scan.grid.to_world(nodule.voxels()))
            bounds = np.array(region_bounds(scan.grid.widen(nodule.region, READER_MARGIN_MM)))
            records.append({
                "file": f"{key}-{number}.npy",
                "name": scan_name(entry["image"]) + (f"#{number}" if len(nodules) > 1 else ""),
                "affine_lps": scan.grid.crop(region).affine_lps.tolist(),
                "bounds": (bounds - region_bounds(region)[0]).tolist(),
                "centre_lps": centre.tolist(),
                "length_mm": length_mm,
            })  # fmt: skip
        return records

    def example(self, index: int) -> Example:
        record = self.data[index]
        hu, labelled, readers = np.asarray(np.load(self.cache_dir / record["file"], mmap_mode="c"))
        region = make_region(*record["bounds"])
        return Example(
            record["name"],
            record["patient"],
            Scan(hu, np.array(record["affine_lps"])),
            Patch(region, labelled[region] == 1),
            readers[region],
            labelled,
            np.array(record["centre_lps"]),
            record["length_mm"],
        )

    def _transform(self, index: int) -> Any:
        return self.transform({"example": self.example(index)})
