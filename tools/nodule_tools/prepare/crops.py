"""Cutting a scan into a crop for each nodule and each rejected finding, and one of the whole chest."""

from __future__ import annotations

import functools
import re
from pathlib import Path

import numpy as np

from custom_nets.errors import InputError
from custom_nets.finding.lungs import lungs_of
from custom_nets.geometry import Grid, Patch, Region, bounding_region, joint_region, lps_order
from custom_nets.scan import AIR_HU, Scan
from custom_nets.segmentation.painting import paint
from custom_nets.segmentation.view import sample
from lungct.scans.read import read_scan
from lungct.training.chest import lung_air
from lungct.training.datalist import Entry
from lungct.training.dataset import CONTEXT_MM
from lungct.training.labels import read_label
from nodule_tools.prepare.case import Case, Readings
from nodule_tools.volumes import save_nifti

MAX_READERS = 8
WHOLE_ML = 1500
FOLDERS = {"image": "images", "label": "labels", "readers": "readers"}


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


def _saved(out: Path, name: str, grid: Grid, volumes: dict[str, np.ndarray]) -> Entry:
    name = re.sub(r"[/\\:]", "_", f"{name}.nii.gz")
    for key, voxels in volumes.items():
        save_nifti(out / FOLDERS[key] / name, voxels, grid.affine_lps)
    return {key: f"{FOLDERS[key]}/{name}" for key in volumes}


def _near(places: list[list[float]], grid: Grid, region: Region) -> dict[str, list[list[float]]]:
    near = [place for place in places if place and grid.crop(grid.widen(region, place[3])).contains(place[:3])]
    return {"ignore": near} if near else {}


def _chest(scan: Scan) -> Scan | None:
    """The lungs' box at no finer than 1 mm, if they are whole."""
    lungs = lungs_of(scan)
    if lungs.volume_ml < WHOLE_ML:
        return None
    box = lungs.grid.crop(lungs.grid.widen(bounding_region(lungs.air), 30))
    steps_mm = np.maximum(scan.grid.spacing_mm[lps_order(scan.grid)[0]], 1)
    shape = tuple((box.spacing_mm * box.shape / steps_mm).astype(int).tolist())
    grid = Grid.centred(shape, box.corners_lps.mean(axis=0), box.affine_lps[:3, :3] / box.spacing_mm * steps_mm)
    chest = Scan(np.rint(sample(scan, grid)[0]).astype(np.int16), grid.affine_lps)
    try:
        lung_air(chest)
    except InputError:
        return None
    return chest


def write_crops(case: Case, out: Path, min_readers: int, chest: bool = False) -> list[Entry]:
    """On the scan's own grid and in its world frame. A label holds its crop's nodule as 1, and then its neighbours.

    Doubtful nodules are only `ignore`d. The `chest` teaches what is no nodule, so it ignores them all.
    """
    scan = read_scan(case.image, case.series)
    grid, review = scan.grid, case.review
    lungs = None if case.lung_mask is None else read_label(case.lung_mask, grid)
    entries, nodules = [], case.nodules(scan)
    places = [_place(readings, grid) for readings in (*nodules, *([mask] for mask in review.unsure))]

    labels = {n: consensus(readings) for n, readings in enumerate(nodules) if len(readings) >= min_readers}
    labels = {n: label for n, label in labels.items() if label.values.any()}

    def cut(name: str, around: Region, own: int | None = None) -> Entry:
        region, readings = grid.widen(around, CONTEXT_MM), [] if own is None else nodules[own]
        image = np.rint(scan.tissue_hu(region)).astype(np.int16)
        if lungs is not None:
            image[lungs[region] == 0] = AIR_HU
        neighbours = [label for n, label in labels.items() if n != own and label.on(region).any()]
        volumes = {"image": image, "label": paint([None, *neighbours], region)}
        if own is not None:
            volumes["label"][labels[own].on(region)] = 1
        if 1 < len(readings) <= MAX_READERS:
            volumes["readers"] = np.packbits([mask.on(region) for mask in readings], axis=0, bitorder="little")[0]
        entry = _saved(out, f"{case.name}_{name}", grid.crop(region), volumes)
        others = [place for n, place in enumerate(places) if n != own]
        return entry | _near(others, grid, region) | ({"value": 1} if neighbours else {})

    for n, label in labels.items():
        entries.append(cut(f"n{n + 1}", label.region, n) | (review.origins[n] if review.origins else {}))
    for n, mask in enumerate(review.rejected):
        entries.append(cut(f"rejected{n + 1}", mask.region) | {"negatives": [_place([mask], grid)]})
    if chest and review.searched and lungs is None and (whole := _chest(scan)):
        volumes = {"image": whole.voxels, "label": np.zeros(whole.grid.shape, dtype=np.uint8)}
        entries.append(
            _saved(out, f"{case.name}_chest", whole.grid, volumes) | {"chest": True} | _near(places, grid, grid.whole)
        )
    return [{**entry, "patient": case.patient or case.name} for entry in entries]
