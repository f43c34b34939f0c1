"""Cutting a training view in a random pose, and varying how it looks."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTransform, Transform
from scipy import ndimage
from scipy.spatial.transform import Rotation

from custom_nets.geometry import Grid, Region, region_bounds
from custom_nets.prompts.prompt import Point
from custom_nets.segmentation.view import Framing, presence_weights, region_for, resample

Data = Mapping[Hashable, Any]

#: A simulated click keeps this far from a crop's edge.
EDGE_MM = 6.0


def shows_surroundings(grid: Grid) -> bool:
    return bool((grid.spacing_mm * grid.shape).min() >= 40)


def inner_voxels(grid: Grid, count: int, random: np.random.RandomState) -> np.ndarray:
    """Random voxels away from the edge; none in a crop that is too small to have surroundings."""
    if not shows_surroundings(grid):
        return np.empty((0, 3), dtype=int)
    margin = np.ceil(EDGE_MM / grid.spacing_mm).astype(int)
    return random.randint(margin, np.maximum(grid.shape - margin, margin + 1), size=(count, 3))


class RandViewd(RandomizableTransform):
    """Resamples the image and the target around the prompt, once, whatever the pose.

    Dig-CS-VNet's augmentation is `rotate`, `transpose`, `mirror` and `reverse_slices`.

    Args:
        rotate: by any angle in the axial plane.
        transpose: swap x and y.
        mirror: flip x, y or both.
        reverse_slices: flip z.
        tilt_degrees: spread of the rotation out of the axial plane.
        scale: spread of the log of the zoom, half of which also applies to each axis alone.
        shift_mm: spread of the view's distance from the prompt.
        edge: share of nodules whose image is cut short. In a crop, only a click off the nodule would otherwise
            see the image's edge, and the network would learn that instead of what a nodule looks like.
        hide_edge: show the image's mirror image beyond its edge, for a network that is not told where to look. It would
            otherwise find the nodule by the edge, since it is in the middle of its crop.
    """

    def __init__(
        self,
        framing: Framing,
        rotate: bool = True,
        transpose: bool = True,
        mirror: bool = True,
        reverse_slices: bool = True,
        tilt_degrees: float = 0.0,
        scale: float = 0.0,
        shift_mm: float = 0.0,
        edge: float = 0.0,
        hide_edge: bool = False,
    ) -> None:
        super().__init__()
        self.hide_edge = hide_edge
        self.framing, self.rotate, self.transpose = framing, rotate, transpose
        self.flips = np.array([mirror, mirror, reverse_slices])
        self.tilt_degrees, self.scale, self.shift_mm, self.edge = tilt_degrees, scale, shift_mm, edge

    def pose(self) -> np.ndarray:
        angles = [self.R.uniform(0, 360) * self.rotate, *self.R.normal(0, self.tilt_degrees, 2)]
        axes = Rotation.from_euler("zxy", angles, degrees=True).as_matrix()
        if self.transpose and self.R.rand() < 0.5:
            axes = axes[:, [1, 0, 2]]
        signs = np.where(self.flips & (self.R.rand(3) < 0.5), -1, 1)
        return np.asarray(axes * signs * np.exp(self.R.normal(0, self.scale) + self.R.normal(0, self.scale / 2, 3)))

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        scan, point = data["example"].scan, data["prompt"].point_lps
        axes = self.pose() * data["spacing_mm"] / data["magnification"]
        view = Grid.centred(tuple(self.framing.size), point + self.R.normal(0, self.shift_mm, 3), axes)
        if "implant" in data:
            hu, target, outside = data["implant"].render(view, self.R)
        elif "miss" in data:
            region = region_for(scan.grid, view)
            (hu,), outside = resample(scan.hu(region)[None], scan.grid.crop(region), view, self.hide_edge)
            target = np.zeros_like(hu)
        else:
            region = self._cut_short(scan.grid, view, point)
            sources = np.stack([scan.hu(region), data["target"].on(region)])
            (hu, target), outside = resample(sources, scan.grid.crop(region), view, self.hide_edge)
        return {**data, "view": view, "hu": hu, "target": target, "outside": outside}

    def _cut_short(self, grid: Grid, view: Grid, point: Point) -> Region:
        start, stop = region_bounds(grid.region_around(view.corners_lps))
        if self.R.rand() < self.edge:
            seed = np.rint(grid.to_voxels(point))
            for decoy in inner_voxels(grid, 1, self.R):
                start, stop = np.maximum(start, seed - decoy), np.minimum(stop, seed - decoy + grid.shape)
            if self.R.rand() < 0.1:  # The scan's first or last slice.
                start[2] = max(start[2], seed[2] - self.R.randint(3))
        return grid.clip(start, stop)


class RandNeighbourd(RandomizableTransform):
    """Pastes an unlabelled copy of the nodule a few millimetres from it, so that neighbours stay apart.

    `neighbour` is where it lies.
    """

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        self.randomize(None)
        nodule = data["target"] > 0.3
        if not self._do_transform or not nodule.any() or data["outside"][nodule].any():
            return dict(data)
        gap = int(np.ceil(self.R.uniform(1, 4) / data["view"].spacing_mm[0]))
        keep_clear, voxels = ndimage.maximum_filter(nodule, size=2 * gap + 1), np.argwhere(nodule)
        direction = self.R.normal(size=3)
        for distance in range(gap + 1, min(nodule.shape)):
            shift = np.rint(direction / np.abs(direction).max() * distance).astype(int)
            moved = voxels + shift
            if not keep_clear[tuple(moved[((moved >= 0) & (moved < nodule.shape)).all(axis=1)].T)].any():
                share = np.minimum(3 * ndimage.uniform_filter(data["target"], 3), 1)
                share, copy = (ndimage.shift(values, shift, order=0) for values in (share, data["hu"]))
                return {**data, "hu": data["hu"] + share * np.maximum(copy - data["hu"], 0), "neighbour": share}
        return dict(data)


class RandFaded(RandomizableTransform):
    """Turns a solid nodule in open lung into ground glass, of which there is little to train on.

    Args:
        contrast_hu: the range of how much denser than the lung it ends up.
        smallest_mm3: a smaller one would be lost in the noise.
    """

    def __init__(self, prob: float, contrast_hu: tuple[float, float] = (130, 450), smallest_mm3: float = 65) -> None:
        super().__init__(prob)
        self.contrast_hu, self.smallest_mm3 = contrast_hu, smallest_mm3

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        self.randomize(None)
        hu, nodule = data["hu"], data["target"] > 0.5
        if not self._do_transform or nodule.sum() * data["view"].voxel_mm3 < self.smallest_mm3:
            return dict(data)
        near = ndimage.maximum_filter(nodule, 3)
        shell = hu[ndimage.maximum_filter(near, 3) & ~near]
        if not shell.size or (shell < -500).mean() < 0.88:
            return dict(data)
        lung = np.median(shell)
        kept = min(self.R.uniform(*self.contrast_hu) / max(hu[nodule].mean() - lung, 1), 1)
        share = np.minimum(2 * ndimage.uniform_filter(near.astype(np.float32), 3) ** 2, 1)
        texture = self.R.normal(0, 0.6 * np.subtract(*np.percentile(shell, [50, 16])), hu.shape).astype(np.float32)
        return {**data, "hu": hu + share * np.float32(1 - kept) * (lung + texture - hu)}


def slice_weights(count: int, thickness: float, phase: float) -> np.ndarray:
    """The matrix that averages `count` voxels into slices `thickness` voxels thick, and interpolates them back."""
    voxels = np.arange(count)
    slices = np.arange(-phase, count / thickness + 1)[:, None] * thickness
    distance = np.abs(voxels - np.clip(slices, 0, count - 1))
    average = np.clip((thickness + 1) / 2 - distance, 0, 1)
    back = np.clip(1 - np.abs(voxels - slices) / thickness, 0, 1)
    return np.asarray(back.T @ (average / average.sum(axis=1, keepdims=True)), dtype=np.float32)


class RandThickSlicesd(RandomizableTransform):
    """Shows the view as thicker slices would. The target stays, so that volumes do not depend on the slices."""

    def __init__(self, prob: float = 0.3, thickness_mm: tuple[float, float] = (1.8, 3.2)) -> None:
        super().__init__(prob)
        self.thickness_mm = thickness_mm

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        self.randomize(None)
        thickness = self.R.uniform(*self.thickness_mm) / (data["view"].spacing_mm[2] * data["magnification"])
        if not self._do_transform or thickness <= 1:
            return dict(data)
        return {**data, "hu": data["hu"] @ slice_weights(data["hu"].shape[2], thickness, self.R.rand()).T}


class RandScannerd(RandomizableTransform):
    """Varies sharpness, noise and calibration as scanners and reconstruction kernels do.

    Args:
        sharpness: the most blur or sharpening, as a share of the image's finest detail.
        noise_hu: the largest standard deviation of the added noise.
        contrast: spread of the log of the contrast against air.
        offset_hu: spread of the offset.
    """

    def __init__(
        self,
        prob: float = 0.8,
        sharpness: float = 1.0,
        noise_hu: float = 50,
        contrast: float = 0.06,
        offset_hu: float = 20,
    ) -> None:
        super().__init__(prob)
        self.sharpness, self.noise_hu, self.contrast, self.offset_hu = sharpness, noise_hu, contrast, offset_hu

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        self.randomize(None)
        if not self._do_transform:
            return dict(data)
        hu = data["hu"]
        if self.sharpness and self.R.rand() < 0.5:
            hu = hu + self.R.uniform(-0.7, 1) * self.sharpness * (hu - ndimage.uniform_filter(hu, (3, 3, 1)))
        if self.noise_hu and self.R.rand() < 0.5:
            noise = np.random.default_rng(self.R.randint(2**31)).standard_normal(hu.shape, dtype=np.float32)
            hu = hu + self.R.uniform(0, self.noise_hu) * noise
        gain, offset = float(np.exp(self.R.normal(0, self.contrast))), self.R.normal(0, self.offset_hu)
        return {**data, "hu": (hu + 1000) * gain - 1000 + offset}


class EncodeViewd(Transform):
    """The network's `image`, and a `label` of three channels: the target, where it is known, and presence weights."""

    def __init__(self, framing: Framing) -> None:
        self.framing = framing

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        inputs = self.framing.encode(data["hu"], data["outside"], data["view"], data["prompt"], data["magnification"])
        known = ~data["outside"]
        label = np.stack([data["target"] * known, known, presence_weights(inputs)], dtype=np.float32)
        origin: Data = {"miss": data.get("miss"), "affine": data["view"].affine_lps}
        return {"image": torch.from_numpy(inputs), "label": torch.from_numpy(label), **origin}
