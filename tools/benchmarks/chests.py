"""The model cards' figures on whole chests: clicks on no nodule, real tumours, and simulated masses."""

from __future__ import annotations

import time
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from benchmarks.tables import share
from benchmarks.trials import Row
from custom_nets.geometry import Patch
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from lungct.training.chest import Chest
from lungct.training.clicks import random_for, random_point
from lungct.training.evaluation import false_outlines
from lungct.training.example import Example
from lungct.training.implant import RandImplantd
from lungct.training.misses import probes
from lungct.training.scores import dice
from nodule_tools.segmenter import Segmenter

#: A lesion this long counts as a tumour.
TUMOUR_MM = 35


def click(model: Segmenter, scan: Scan, prompt: Prompt, label: Patch | None = None) -> Row:
    start = time.perf_counter()
    nodule = model.inferer.segment(scan, [prompt], model.network)[0]
    row = {"kind": prompt.id, "point": prompt.point_lps, "status": nodule.status, "note": nodule.note}
    return row | {"seconds": time.perf_counter() - start, "dice": None if label is None else dice(nodule.mask, label)}


def clicks_inside(scan: Scan, label: Patch, kind: str, count: int, random: np.random.RandomState) -> list[Prompt]:
    """At least a third as deep as the lesion's deepest voxel."""
    depth = ndimage.distance_transform_edt(np.pad(label.values, 1), scan.grid.spacing_mm)[1:-1, 1:-1, 1:-1]
    inside = Patch(label.region, depth > depth.max() / 3)
    return [Prompt(random_point(inside, scan.grid, random), kind) for _ in range(count)]


def simulated_masses(
    chest: Chest, donors: list[Example], count: int, length_mm: tuple[float, float] = (25, 120)
) -> Iterator[tuple[Scan, Patch]]:
    """The chest with one held-out nodule enlarged into it, as training makes them, and that mass's mask."""
    random = random_for(chest, 1)
    implants = RandImplantd(1, masses=1, length_mm=length_mm)
    implants.set_random_state(state=random)
    while count:
        item = implants({"example": donors[random.randint(len(donors))], "chests": [chest]})
        if "implant" in item:
            region = chest.scan.grid.region_around(item["implant"].grid.corners_lps)
            voxels = chest.scan.voxels.copy()
            voxels[region], mask, _ = item["implant"].render(chest.scan.grid.crop(region), random)
            yield Scan(voxels, chest.scan.affine_lps), Patch(region, mask >= 0.5).trimmed()
            count -= 1


def try_chests(model: Segmenter, chests: list[Chest], examples: list[Example], clicks: int, masses: int) -> list[Row]:
    rows = []
    for chest in chests:
        random = random_for(chest, 0)
        found = [click(model, chest.scan, prompt) for prompt in probes(chest, clicks, random)]
        for scan, label in simulated_masses(chest, examples, masses):
            found.append(click(model, scan, clicks_inside(scan, label, "mass", 1, random)[0], label))
        for example in (one for one in examples if one.name.split("#")[0] == chest.name):
            kind, count = (chest.name, 12) if example.length_mm > TUMOUR_MM else ("nodule", 1)
            prompts = clicks_inside(example.scan, example.label, kind, count, random)
            found += [click(model, example.scan, prompt, example.label) for prompt in prompts]
        rows += [{"chest": chest.name, **row} for row in found]
    return rows


def chest_figures(rows: list[Row]) -> dict[str, str]:
    found, names = {}, {"organ": "organs, bone or chest wall", "vessel": "vessels and airways"}
    for kind, n in false_outlines([(row["kind"], row["status"]) for row in rows if row["kind"] in names]).items():
        text = f"{n['masks'] / n['clicks']:.1%} ({n['masks']} of {n['clicks']}), {n['ok']} ok"
        found[f"Clicks on {names[kind]} that get a mask"] = text
    for name in sorted({row["chest"] for row in rows if row["kind"] == row["chest"]}):
        scores = [row["dice"] for row in rows if row["kind"] == name]
        found[f"Dice on {name}, median and worst click"] = f"{np.median(scores):.2f}, {min(scores):.2f}"
    masses = [row for row in rows if row["kind"] == "mass"]
    outlined = [row for row in masses if row["status"] != "no nodule"]
    return found | {
        'Nodules in chests given "no nodule"': share(
            [r["status"] == "no nodule" for r in rows if r["kind"] == "nodule"]
        ),
        'Simulated masses given "no nodule"': share([row["status"] == "no nodule" for row in masses]),
        "The others' median Dice": f"{np.median([row['dice'] for row in outlined]):.2f}",
        'Those marked "review"': share([row["status"] == "review" for row in outlined]),
        'Those under Dice 0.6 marked "review"': share([r["status"] == "review" for r in outlined if r["dice"] < 0.6]),
        "The slowest click": f"{max(row['seconds'] for row in rows):.2f} s",
    }
