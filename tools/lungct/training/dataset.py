"""A data set with one item for each nodule, cached on disk so that memory does not grow with it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import Dataset
from tqdm import tqdm

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, Patch, make_region, mask_moments, region_bounds
from custom_nets.prompts.prompt import Prompt, as_point
from custom_nets.scan import Scan
from lungct.files import PathLike, atomic_path, read_json, write_json
from lungct.scans.checks import check_ct
from lungct.scans.read import read_volume, scan_name
from lungct.training.chest import IGNORED, LESION, Chest, lung_depth
from lungct.training.clicks import random_for
from lungct.training.datalist import FILE_KEYS, Entry, patient_of
from lungct.training.example import Example
from lungct.training.labels import read_label, read_nodules
from lungct.training.misses import Miss, Negative, point_off_nodule, probes

#: Part of each cache key: raise it when a cached file's content changes.
CACHE_FORMAT = 1
#: How much of a whole scan is kept around each nodule.
CONTEXT_MM = 35.0
#: How far a single reader's outline is followed beyond the label.
READER_MARGIN_MM = 8.0
#: Without whole chests, evaluation clicks on these places in the crops, and counts them under these names.
CROP_CLICKS = {"vessel": "vessel", "tissue": "organ"}


def _labelled(label: np.ndarray, ignore: Sequence[Sequence[float]], grid: Grid) -> np.ndarray:
    labelled = np.zeros(grid.shape, dtype=np.int16)
    for *centre, radius_mm in ignore:
        nearest = grid.to_world(np.clip(grid.to_voxels(centre), 0, np.array(grid.shape) - 1))
        if np.linalg.norm(nearest - centre) <= radius_mm + grid.spacing_mm.max():
            labelled[grid.widen(grid.region_around(centre), radius_mm)] = IGNORED
    labelled[label > 0] = LESION
    return labelled


class NoduleDataset(Dataset):
    """Turns images with labels, whole scans or crops, into items of the form `{"example": Example}`.

    Args:
        data: entries with `image` and `label`, and optionally `patient`, `readers` and a sampling `weight`.
            `ignore` lists places (x, y, z and radius, in LPS mm) that may be unlabelled nodules. With `"chest": true`,
            the image is a whole chest that has no others. `negatives` lists places that are known to be no nodule.
            With a `value`, only that value of the label is an item.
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
        self.negative_records = [record for record in records if "negative" in record]
        self.chest_records = [record for record in records if not record.keys() & {"bounds", "negative"}]
        super().__init__([record for record in records if "bounds" in record], transform)

    def _records(self, entry: Entry) -> list[dict[str, Any]]:
        files = [Path(entry[key]) for key in FILE_KEYS if key in entry]
        for file in files:
            if not file.exists():
                raise InputError(f"{file} does not exist")
        stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        said = [entry.get(name) for name in ("ignore", "chest", "negatives", "value")]
        key = hashlib.sha256(repr((CACHE_FORMAT, stamps, *said)).encode()).hexdigest()[:24]
        index = self.cache_dir / f"{key}.json"
        if not index.exists():
            write_json(index, self._cut(entry, key))
        return list(read_json(index))

    def _cut(self, entry: Entry, key: str) -> list[dict[str, Any]]:
        scan = read_volume(entry["image"])
        check_ct(scan, entry["image"], may_be_flat=True)
        label, nodules = read_nodules(entry, scan)
        readers = read_label(entry["readers"], scan.grid) if "readers" in entry else None
        labelled, records = _labelled(label, entry.get("ignore", []), scan.grid), []
        if entry.get("chest"):
            records.append(self._keep_chest(entry, key, scan, labelled))
        for number, nodule in enumerate(nodules, start=1):
            region = scan.grid.widen(nodule.region, CONTEXT_MM)
            block = np.zeros((3, *scan.grid.crop(region).shape), dtype=np.int16)
            block[0] = np.rint(scan.tissue_hu(region))
            block[1] = np.where(nodule.on(region), 1, 2 * (labelled[region] > 0))
            if readers is not None:
                block[2] = readers[region] * ((block[1] == 1) | (label[region] == 0))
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
                **({"chest": records[0], "chest_bounds": bounds.tolist()} if entry.get("chest") else {}),
            })  # fmt: skip
        for number, place in enumerate(entry.get("negatives", ())):
            region = scan.grid.widen(scan.grid.region_around(place[:3]), place[3] + CONTEXT_MM)
            hu, file = np.rint(scan.tissue_hu(region)).astype(np.int16), f"{key}-negative{number}.npy"
            with atomic_path(self.cache_dir / file) as path:
                np.save(path, np.stack([hu, labelled[region], 0 * hu]))
            affine = scan.grid.crop(region).affine_lps.tolist()
            records.append({"file": file, "name": scan_name(entry["image"]), "affine_lps": affine, "negative": place})
        return records

    def _keep_chest(self, entry: Entry, key: str, scan: Scan, labelled: np.ndarray) -> dict[str, Any]:
        try:
            block = np.stack([np.rint(scan.tissue_hu(scan.grid.whole)).astype(np.int16), labelled, lung_depth(scan)])
        except InputError as error:
            raise InputError(f"{entry['image']}: {error}") from error
        with atomic_path(self.cache_dir / f"{key}-chest.npy") as path:
            np.save(path, block)
        return {"file": f"{key}-chest.npy", "name": scan_name(entry["image"]), "affine_lps": scan.affine_lps.tolist()}

    def _load(self, record: dict[str, Any]) -> tuple[Scan, np.ndarray, np.ndarray]:
        hu, labelled, third = np.asarray(np.load(self.cache_dir / record["file"], mmap_mode="c"))
        return Scan(hu, np.array(record["affine_lps"])), labelled, third

    @cached_property
    def chests(self) -> list[Chest]:
        return [Chest(record["name"], *self._load(record), record["patient"]) for record in self.chest_records]

    @cached_property
    def negatives(self) -> list[Negative]:
        return [
            Negative(Chest(r["name"], *self._load(r), r["patient"]), as_point(r["negative"][:3]), 2 * r["negative"][3])
            for r in self.negative_records
        ]

    def example(self, index: int, whole: bool = False) -> Example:
        """With `whole`, a nodule of a chest comes in all of that chest, since a crop hides leaks."""
        record = self.data[index]
        scan, labelled, readers = self._load(record)
        region = make_region(*record["bounds"])
        label, readers = Patch(region, labelled[region] == 1), readers[region]
        if whole and "chest" in record:
            scan, labelled, _ = self._load(record["chest"])
            label = Patch(make_region(*record["chest_bounds"]), label.values)
        return Example(
            record["name"],
            record["patient"],
            scan,
            label,
            readers,
            labelled,
            np.array(record["centre_lps"]),
            record["length_mm"],
        )

    def _transform(self, index: int | Miss) -> Any:
        item: dict[str, Any] = {"index": index.index, "miss": index} if isinstance(index, Miss) else {"index": index}
        sources = {"example": self.example(item["index"]), "chests": self.chests, "negatives": self.negatives}
        return self.transform({**item, **sources})


class EvaluationDataset(NoduleDataset):
    """Each nodule, and then `chest_clicks` items for each whole chest and one for each negative, on no nodule."""

    def __init__(
        self, data: Sequence[Entry], cache_dir: PathLike, transform: Callable | None = None, chest_clicks: int = 0
    ) -> None:
        super().__init__(data, cache_dir, transform)
        self.probes = [(chest, p) for chest in self.chests for p in probes(chest, chest_clicks, random_for(chest, 0))]
        self.probes += [(one.crop, Prompt(one.point_lps, "rejected")) for one in self.negatives]
        for index in range(0 if self.chests else min(chest_clicks, len(self.data))):
            one = self.example(index)
            crop, random = Chest(one.name, one.scan, one.labelled, np.zeros(()), one.patient), random_for(one, 2)
            points = [(point_off_nodule(one, place, random), kind) for place, kind in CROP_CLICKS.items()]
            self.probes += [(crop, Prompt(point, kind)) for point, kind in points if point]

    def __len__(self) -> int:
        return len(self.data) + len(self.probes)

    def _transform(self, index: Any) -> Any:
        if index < len(self.data):
            return self.transform({"example": self.example(index, whole=True)})
        return self.transform(dict(zip(("example", "prompt"), self.probes[index - len(self.data)], strict=True)))
