"""Cutting a scan into a crop for each nodule."""

from __future__ import annotations

import functools
import re
from pathlib import Path

import numpy as np

from custom_nets.geometry import Grid, Patch, joint_region
from custom_nets.scan import AIR_HU
from lungct.scans.read import read_scan
from lungct.training.datalist import Entry
from lungct.training.dataset import CONTEXT_MM
from lungct.training.labels import read_label
from nodule_tools.prepare.case import Case, Readings
from nodule_tools.volumes import save_nifti

MAX_READERS = 8


def consensus(readings: Readings) -> Patch:
    """The voxels that at least half of the nodule's readers included."""
    region = functools.reduce(joint_region, [mask.region for mask in readings])
    return Patch(region, 2 * np.sum([mask.on(region) for mask in readings], axis=0) >= len(readings))


def _place(readings: Readings, grid: Grid) -> list[float]:
    """The centre and the radius, in LPS mm, of all that any reader included. Empty if none included a voxel."""
    points = grid.to_world(np.concatenate([mask.voxels() for mask in readings]))
    if not len(points):
        return []
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    return [round(float(mm), 1) for mm in (*centre, np.linalg.norm(points - centre, axis=1).max())]


def write_crops(case: Case, out: Path, min_readers: int) -> list[Entry]:
    """On the scan's own grid and in its world frame. A label holds its crop's nodule, and the others are `ignore`d."""
    scan = read_scan(case.image, case.series)
    lungs = None if case.lung_mask is None else read_label(case.lung_mask, scan.grid)
    entries, nodules = [], case.nodules(scan)
    places = [_place(readings, scan.grid) for readings in nodules]
    for number, readings in enumerate(nodules, start=1):
        label = consensus(readings)
        if len(readings) < min_readers or not label.values.any():
            continue
        region = scan.grid.widen(label.region, CONTEXT_MM)
        image = np.rint(scan.tissue_hu(region)).astype(np.int16)
        if lungs is not None:
            image[lungs[region] == 0] = AIR_HU
        volumes = {"images": image, "labels": label.on(region).astype(np.uint8)}
        if 1 < len(readings) <= MAX_READERS:
            volumes["readers"] = np.packbits([mask.on(region) for mask in readings], axis=0, bitorder="little")[0]
        name = re.sub(r"[/\\:]", "_", f"{case.name}_n{number}.nii.gz")
        for folder, voxels in volumes.items():
            save_nifti(out / folder / name, voxels, scan.grid.crop(region).affine_lps)
        keys = {"images": "image", "labels": "label", "readers": "readers"}
        entry: Entry = {keys[folder]: f"{folder}/{name}" for folder in volumes}
        others = [place for n, place in enumerate(places, start=1) if place and n != number]
        near = [place for place in others if scan.grid.crop(scan.grid.widen(region, place[3])).contains(place[:3])]
        entries.append({**entry, "patient": case.patient or case.name, **({"ignore": near} if near else {})})
    return entries
