"""What a network makes of one view."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from custom_nets.geometry import Grid, bounding_region, make_affine, mask_moments
from custom_nets.prompts.prompt import Prompt
from custom_nets.segmentation.view import distances, resample

#: -400 HU in the windowed image: aerated lung is darker.
AERATED = 0.43


def dilate(mask: np.ndarray, voxels: int = 1) -> np.ndarray:
    """A few times faster than SciPy's filters on a view."""
    for axis in (0, 1, 2) * voxels:
        old, mask = mask.swapaxes(0, axis), mask.copy()
        new = mask.swapaxes(0, axis)
        new[1:] |= old[:-1]
        new[:-1] |= old[1:]
    return mask


@dataclass(frozen=True, eq=False)
class Look:
    """The one object at a view's seed.

    Attributes:
        image: the windowed view.
        probability: zero on other objects, and outside the scan.
        mask: its voxels above the threshold, or its most likely ones if there are none.
        boxed_out: the share of the object that the prompt's box took away.
    """

    view: Grid
    image: np.ndarray
    probability: np.ndarray
    mask: np.ndarray
    presence_logit: float
    boxed_out: float

    @cached_property
    def cut(self) -> bool:
        """Whether the mask reaches the view's edge."""
        return any(self.mask.take((0, -1), axis).any() for axis in range(3))

    @cached_property
    def moments(self) -> tuple[np.ndarray, float]:
        """The object's centre and length. Voxels fade in around the threshold, so that both change smoothly."""
        weights = np.clip(self.probability / self.probability[self.mask].min() - 0.5, 0, 1)
        return mask_moments(self.view.to_world(np.argwhere(weights)), weights[weights > 0])

    @property
    def doubt(self) -> float:
        """The volume that could go either way, as a share of the mask's."""
        return float(np.minimum(self.probability, 1 - self.probability).sum() / self.mask.sum())

    @cached_property
    def free_surface(self) -> float:
        """The share of the object's surroundings that is aerated. The rest is what an outline can leak into."""
        near = dilate(self.mask)
        shell = self.image[dilate(near) & ~near & (self.probability > 0)]
        return float((shell < AERATED).mean()) if shell.size else 0.0

    def volume_mm3(self, threshold: float) -> float:
        """What lies above the threshold, counted in eighths of the view's voxels."""
        region = bounding_region(dilate(self.mask))
        around = self.view.crop(region)
        fine = Grid(tuple(2 * n for n in around.shape), around.affine_lps @ make_affine(np.eye(3) / 2, [-0.25] * 3))
        return float((resample(self.probability[region][None], around, fine)[0] >= threshold).sum()) * fine.voxel_mm3

    def on(self, grid: Grid) -> np.ndarray:
        """The probability on another grid."""
        values, outside = resample(self.probability[None], self.view, grid)
        return np.asarray(values[0] * ~outside)


def look_at_seed(
    view: Grid, image: np.ndarray, probability: np.ndarray, presence_logit: float, prompt: Prompt, threshold: float
) -> Look:
    """Keep what the prompt means: the object nearest the seed, inside the box and without what is excluded."""
    mask, boxed_out = _seeded_object(probability, view, prompt, threshold), 0.0
    if prompt.box is not None or prompt.exclude_lps:
        allowed = ~_excluded(mask, view, prompt)
        if prompt.box is not None:
            inside = ~resample(np.zeros((1, 1, 1, 1)), prompt.box, view)[1] | (distances(view, prompt.point_lps) < 1)
            boxed_out, allowed = 1 - float(inside[mask].mean()), allowed & dilate(inside)
        probability = probability * allowed
        mask = _seeded_object(probability, view, prompt, threshold)
    fringe = dilate(mask, 2) & ~(dilate((probability >= threshold) & ~mask) & ~mask)
    return Look(view, image, np.maximum(probability, 1e-6) * fringe, mask, presence_logit, boxed_out)


def _seeded_object(probability: np.ndarray, view: Grid, prompt: Prompt, threshold: float) -> np.ndarray:
    """The connected object nearest the seed, and those that a click includes."""
    filled = probability >= min(threshold, 0.8 * float(probability.max()))
    region = bounding_region(filled)
    objects, count = ndimage.label(filled[region], np.ones((3, 3, 3)))
    if count > 1:
        points, numbers = (prompt.point_lps, *prompt.include_lps), objects[objects > 0]
        filled[region] = np.isin(objects, [numbers[distances(view, point)[filled].argmin()] for point in points])
    return filled


def _excluded(mask: np.ndarray, view: Grid, prompt: Prompt) -> np.ndarray:
    """What exclude clicks take where the network ignored them: the lobe around each, up to halfway to a kept point."""
    excluded = np.zeros_like(mask)
    for point in prompt.exclude_lps:
        away = distances(view, point)
        depth = away[~mask].min(initial=max(view.shape))
        if away.min() < depth:
            kept = np.min([distances(view, kept) for kept in (prompt.point_lps, *prompt.include_lps)], axis=0)
            excluded |= (away < 1.5 * depth) & (away < kept) & (kept > 1)
    return excluded
