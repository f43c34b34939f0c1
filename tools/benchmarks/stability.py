"""Whether one nodule keeps its volume on other slices and in another pose, and shows its true growth. All simulated."""

from __future__ import annotations

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.trials import Row
from custom_nets.geometry import Grid, make_affine
from custom_nets.prompts.prompt import Prompt, as_point
from custom_nets.scan import Scan
from custom_nets.segmentation.view import resample
from lungct.training.clicks import fixed_click, random_for
from lungct.training.example import Example
from nodule_tools.segmenter import Segmenter

GROWTH = (1.5, 2.0)
NOISE_HU = 20


def rescan(example: Example, slice_mm: float, seed: int, growth: float = 1.0) -> tuple[Scan, Prompt]:
    """The nodule, turned and shifted a little, on 0.7 mm pixels with new noise, and `growth` times as large."""
    random, scale = random_for(example, seed), growth ** (1 / 3)
    turn = Rotation.from_rotvec(random.normal(0, 4, 3), degrees=True).as_matrix()
    # A slice is the mean of the planes in it, which are 0.625 mm apart.
    planes = round(slice_mm / 0.625)
    shape, axes = (70, 70, 80), np.diag([0.7, 0.7, 0.625])
    source = Grid.centred(shape, example.centre_lps + random.uniform(-1.25, 1.25, 3), turn @ axes / scale)
    hu = resample(example.scan.hu(example.scan.grid.whole)[None], example.scan.grid, source)[0][0]
    hu = (hu + random.normal(0, NOISE_HU * 2**0.5, shape)).reshape(70, 70, -1, planes).mean(axis=-1)
    affine = make_affine(axes * (1, 1, planes), (0, 0, 0.625 * (planes - 1) / 2))
    return Scan(hu, affine), Prompt(as_point(axes @ source.to_voxels(fixed_click(example, seed).point_lps)))


def try_rescans(model: Segmenter, example: Example) -> Row:
    def volume(slice_mm: float, seed: int, growth: float = 1.0) -> float:
        scan, prompt = rescan(example, slice_mm, seed, growth)
        mask = model.inferer.segment(scan, [prompt], model.network)[0].mask
        return np.nan if mask is None else float(mask.values.sum() * scan.grid.voxel_mm3)

    row = {"thin_mm3": volume(1.25, 3), "again_mm3": volume(1.25, 4), "thick_mm3": volume(2.5, 3)}
    return row | {f"grown_{growth}_mm3": volume(1.25, 3, growth) for growth in GROWTH}


def stability_figures(rows: list[Row]) -> dict[str, str]:
    def column(name: str) -> np.ndarray:
        return np.array([row[f"{name}_mm3"] for row in rows])

    thin, small = column("thin"), np.array([row["diameter_mm"] < 6 for row in rows])
    found = {}
    for title, other in (("At 1.25 and 2.5 mm slices", column("thick")), ("At 1.25 mm twice", column("again"))):
        apart = 2 * (other - thin) / (other + thin)
        text = f"{np.nanpercentile(np.abs(apart), 95):.0%}, median {np.nanmedian(apart):+.1%}"
        found[f"{title}: volumes apart, 95th percentile"] = text
    for growth in GROWTH:
        change = column(f"grown_{growth}") / thin - 1
        text = f"{np.nanmedian(change[small]):+.0%} under 6 mm, {np.nanmedian(change[~small]):+.0%} over"
        found[f"Median change when enlarged by {growth - 1:.0%}"] = text
    return found
