"""Running the finder's network over the lungs, and listing the places that it points at."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from custom_nets.finding.lungs import Lungs
from custom_nets.finding.passes import MASSES, NODULES, Pass, cells_of
from custom_nets.geometry import Grid
from custom_nets.networks.finder import HEAT, LOG_LENGTH
from custom_nets.networks.precision import Predict
from custom_nets.prompts.prompt import MAX_PROMPTS
from custom_nets.scan import Scan
from custom_nets.segmentation.view import sample

#: The network takes this many voxels at once, whatever the scan's size. Slabs overlap by twice the margin.
SLAB_VOXELS, SLAB_MARGIN = 4_000_000, 8
#: How far beyond its own radius a nodule's centre may be from aerated lung.
NEAR_LUNG_MM = 7.0
#: Below this logit, a place is no candidate.
COLD = -2.0
AROUND = np.array(list(itertools.product((-1, 0, 1), repeat=3)))


@dataclass(frozen=True, eq=False)
class Candidate:
    """A place that may be a nodule, and the logit of that."""

    point_lps: np.ndarray
    length_mm: float
    logit: float


def sweep(scan: Scan, lungs: Lungs, predict: Predict, count: int) -> list[Candidate]:
    """The places in the lungs that may be nodules or masses, hottest first, and one for each.

    These are the `count` hottest of the fine pass, a quarter as many of the coarse one, and any above logit 0.
    """
    found: list[Candidate] = []
    for zoom, margin_mm, wanted in ((NODULES, 8.0, count), (MASSES, 35.0, count // 4)):
        view = lungs.box(zoom.spacing_mm, margin_mm, multiple=8)
        fitting = (
            one
            for one in _peaks(_outputs(scan, view, zoom, predict), cells_of(view))
            if one.length_mm >= 0.8 * zoom.shortest_mm
            and scan.grid.contains(one.point_lps)
            and lungs.within(one.point_lps, one.length_mm / 2 + NEAR_LUNG_MM)
        )
        found += itertools.islice(fitting, wanted)
        found += itertools.islice(itertools.takewhile(lambda one: one.logit > 0, fitting), 2 * MAX_PROMPTS)
    return distinct(sorted(found, key=lambda one: -one.logit))


def distinct(candidates: list[Candidate]) -> list[Candidate]:
    """Without those that are in much the same place, and of much the same size, as an earlier one."""
    points = np.array([one.point_lps for one in candidates]).reshape(-1, 3)
    lengths, keep = np.array([one.length_mm for one in candidates]), np.ones(len(candidates), dtype=bool)
    for n in range(len(candidates)):
        if keep[n]:
            near = np.linalg.norm(points[n + 1 :] - points[n], axis=1) < max(0.45 * lengths[n], 3)
            keep[n + 1 :] &= ~near | (lengths[n + 1 :] > 2 * lengths[n])
    return list(itertools.compress(candidates, keep))


def _outputs(scan: Scan, view: Grid, zoom: Pass, predict: Predict) -> np.ndarray:
    (nx, ny, nz), parts = view.shape, []
    depth = max(SLAB_VOXELS // (nx * ny) // 8 * 8, 4 * SLAB_MARGIN)
    for first in range(0, nz, depth):
        start, stop = max(first - SLAB_MARGIN, 0), min(first + depth + SLAB_MARGIN, nz)
        hu, _ = sample(scan, view.crop((slice(0, nx), slice(0, ny), slice(start, stop))), mirror=True)
        output = predict(torch.from_numpy(zoom.encode(hu))[None])[0].numpy()
        parts.append(output[..., (first - start) // 2 : (first - start + depth) // 2])
    return np.concatenate(parts, axis=-1)


def _peaks(output: np.ndarray, cells: Grid) -> Iterator[Candidate]:
    """Each local maximum, hottest first, moved to the centre of the heat around it."""
    heat = most = np.pad(output[HEAT], 1, constant_values=-np.inf)
    for _ in range(3):  # The maximum of each cell's neighbours, an axis at a time.
        most = np.moveaxis(np.maximum(np.maximum(most[:-2], most[2:]), most[1:-1]), 0, -1)
    hot = np.argwhere(output[HEAT] >= np.maximum(most, COLD))
    for cell in hot[np.argsort(-output[HEAT][*hot.T], kind="stable")]:
        values = heat[*(cell + AROUND + 1).T]
        offset = np.average(AROUND, axis=0, weights=np.exp((values - values.max()) / 2))
        length_mm = np.exp(min(output[LOG_LENGTH][*cell], 3.7)) * cells.spacing_mm[0] / 2
        yield Candidate(cells.to_world(cell + offset), float(length_mm), float(values.max()))
