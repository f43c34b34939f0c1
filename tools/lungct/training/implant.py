"""Real nodules, enlarged and set into whole chests."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from monai.transforms import RandomizableTransform
from scipy import ndimage
from scipy.spatial.transform import Rotation

from custom_nets.geometry import Grid, Patch, mask_moments
from custom_nets.scan import Scan
from custom_nets.segmentation.view import region_for, resample
from lungct.training.chest import LESION, Chest, random_voxels
from lungct.training.example import Example

SHAPE = (24, 24, 24)


def _smooth_noise(shape: tuple[int, ...], sigma: Any, random: np.random.RandomState) -> np.ndarray:
    noise = np.random.default_rng(random.randint(2**31)).standard_normal(shape, dtype=np.float32)
    noise = ndimage.gaussian_filter(noise, sigma, truncate=2)
    return np.asarray(noise / noise.std())


@dataclass(frozen=True, eq=False)
class Implant:
    """A lesion that is painted into each view of its chest, at the view's own resolution.

    Attributes:
        fields: on `grid`, the lesion (above 0.5), how much of the chest it covers (above 1, all), and its HU.
        sharpness: how many times steeper than the first field its edge is.
        invasion_mm: how far beyond the lung it reaches.
    """

    chest: Chest
    grid: Grid
    fields: np.ndarray
    sharpness: float
    invasion_mm: float
    noise_hu: float

    def render(self, view: Grid, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The view's HU, the lesion's mask, and where the view is outside the scan."""
        scan = self.chest.scan
        region = region_for(scan.grid, view)
        sources = np.stack([scan.voxels[region], self.chest.depth[region]], dtype=np.float32)
        (hu, depth), outside = resample(sources, scan.grid.crop(region), view)
        (level, cover, fill), _ = resample(self.fields, self.grid, view)
        reach_mm = depth / 10 + self.invasion_mm
        lesion = np.clip(0.5 + (level - 0.5) * self.sharpness, 0, 1)
        # It also covers the pleura's partial volume, which would otherwise show as a dark seam.
        cover = np.maximum(lesion, np.minimum(cover, 1) * (fill > hu))
        cover *= np.maximum(np.clip(reach_mm, 0, 1), np.clip(reach_mm + 4, 0, 1) * np.clip((-60 - hu) / 80, 0, 1))
        fill += self.noise_hu * _smooth_noise(view.shape, 0.45 * scan.grid.spacing_mm / view.spacing_mm, random)
        return hu + cover * (fill - hu), lesion * np.clip(reach_mm + 0.8, 0, 1), outside


class RandImplantd(RandomizableTransform):
    """Moves the nodule into one of the `chests`, often against the wall, the hilum or the diaphragm.

    Args:
        masses: share that become solid masses. The rest keep their own grey values, and about their size.
        length_mm: the masses' range of lengths.
    """

    def __init__(self, prob: float, masses: float = 0.75, length_mm: tuple[float, float] = (18, 135)) -> None:
        super().__init__(prob)
        self.masses, self.length_mm = masses, length_mm

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize(None)
        if not self._do_transform or not data["chests"] or "miss" in data:
            return dict(data)
        donor: Example = data["example"]
        chest: Chest = data["chests"][self.R.randint(len(data["chests"]))]
        mass = self.R.rand() < self.masses
        scale = np.exp(self.R.uniform(*np.log(self.length_mm))) / donor.length_mm if mass else self.R.uniform(0.9, 1.8)
        step_mm = (1.5 * donor.length_mm + 4 * (not mass)) / SHAPE[0]
        fields = self._fields(donor, step_mm, mass)
        invasion_mm = self.R.uniform(0, 0.15 * scale * donor.length_mm) * (mass and self.R.rand() < 0.35)
        shares = [0.2, 0.2, 0.3, 0.3] if mass else [0.55, 0.2, 0.15, 0.1]
        kind = self.R.choice(["lung", "surface", "hilum", "medial"], p=shares)
        for voxel in random_voxels(chest, kind, self.R)[:6]:
            grid = Grid.centred(SHAPE, chest.scan.grid.to_world(voxel), np.eye(3) * step_mm * scale)
            under = chest.scan.grid.nearest_voxels(grid.to_world(np.indices(SHAPE).transpose(1, 2, 3, 0)))
            index = tuple(np.moveaxis(under, -1, 0))
            pieces, count = ndimage.label((fields[0] > 0.5) & (chest.depth[index] > -10 * invasion_mm))
            label = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax() if count else pieces > 0
            hu, shell = chest.scan.voxels[index], ndimage.maximum_filter(label, 5) & ~label
            # Enough of it is left, it borders on aerated lung, and it hides no real lesion.
            fits = label.sum() > 0.35 * (fields[0] > 0.5).sum() and (hu[shell] < -500).mean() > 0.2
            if not fits or (chest.labelled[index] == LESION).mean() > 0.005:
                continue
            fields[:2] *= label | shell | (not mass)
            sharpness = max(step_mm * scale / 0.3 / self.R.uniform(1.2, 3.5), 1) if mass else 3
            implant = Implant(chest, grid, fields, sharpness, invasion_mm, self.R.uniform(4, 22))
            scan = Scan(np.where(label, fields[2], hu), grid.affine_lps)
            moments = mask_moments(grid.to_world(np.argwhere(label)))
            example = Example(
                donor.name, donor.patient, scan, Patch(grid.whole, label), np.zeros(1, int), label, *moments
            )
            return {**data, "example": example, "implant": implant}
        return dict(data)

    def _fields(self, donor: Example, step_mm: float, mass: bool) -> np.ndarray:
        """The donor in a random pose. A mass gets lobes, the density of tumour, and sometimes a halo or a cavity."""
        axes = Rotation.random(random_state=self.R) if mass else Rotation.from_euler("z", self.R.uniform(0, 7))
        stretch = np.exp(np.abs(self.R.normal(0, 0.35 if mass else 0.05, 3)) * (self.R.rand(3) < 0.6))
        pose = Grid.centred(SHAPE, donor.centre_lps, axes.as_matrix() * stretch * step_mm)
        sources = np.stack([donor.scan.hu(donor.label.region), donor.label.values])
        (hu, mask), outside = resample(sources, donor.scan.grid.crop(donor.label.region), pose)
        mask = np.pad((mask * ~outside)[2:-2, 2:-2, 2:-2], 2)
        level = ndimage.gaussian_filter(mask, 1.0, truncate=2)
        if not mass:
            return np.stack([level, 5 * ndimage.gaussian_filter(mask, 0.8 / step_mm, truncate=2, mode="constant"), hu])
        lumps, texture = (_smooth_noise(SHAPE, self.R.uniform(0.6, 2), self.R) for _ in range(2))
        level = level + self.R.uniform(0, 1) * lumps * level * (1 - level)
        fill = self.R.uniform(5, 75) + self.R.uniform(0, 18) * texture
        if self.R.rand() < 0.15:  # The donor's own ground glass.
            fill = np.minimum(fill, np.maximum(hu, -600) + self.R.uniform(100, 500))
        if self.R.rand() < 0.25:
            fill -= 950 * np.clip(2 * (texture - self.R.uniform(0.3, 1.8)), 0, 1) * np.clip(8 * (level - 0.85), 0, 1)
        halo = np.clip(level * (1 + texture), 0, 0.4) * self.R.uniform(0, 1) * (self.R.rand() < 0.4)
        return np.stack([level, halo, fill], dtype=np.float32)
