"""Following a nodule from the click to a view that no longer depends on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage, special

from custom_nets.geometry import Grid, mask_moments
from custom_nets.networks import channels
from custom_nets.prompts.prompt import Prompt, as_point
from custom_nets.scan import Scan
from custom_nets.segmentation.view import Framing, distances, encode, presence_weights, resample

Predict = Callable[[torch.Tensor], torch.Tensor]

#: Axes to mirror for each pass of the last view. Any leading 2, 4 or 8 mirror each axis equally often.
MIRRORS = ((), (1, 2, 3), (1, 2), (3,), (1,), (2, 3), (2,), (1, 3))
MAX_VIEW_MM = 250.0
ZOOM_OUT = 1.5


@dataclass(frozen=True, eq=False)
class Look:
    """What the network made of one view.

    Attributes:
        probability: of the one object at the seed; zero on others, and outside the scan.
        mask: its voxels above the threshold, or its most likely ones if there are none.
        cut: whether the mask reaches the view's edge.
    """

    view: Grid
    probability: np.ndarray
    mask: np.ndarray
    presence_logit: float
    cut: bool

    @cached_property
    def moments(self) -> tuple[np.ndarray, float]:
        """The object's centre and length. Voxels fade in around the threshold, so that both change smoothly."""
        weights = np.clip(self.probability / self.probability[self.mask].min() - 0.5, 0, 1)
        return mask_moments(self.view.to_world(np.argwhere(weights)), weights[weights > 0])


def _neighbourhood(mask: np.ndarray) -> np.ndarray:
    return np.asarray(ndimage.maximum_filter(mask, size=3))


class Search:
    """Looks at the click, then re-centres and zooms on what it found until the view settles.

    Args:
        framing: size and zoom of the views.
        threshold: probability from which a voxel is in the mask.
        recentre: the most views between the first and the last, not counting those that zoom out.
        mirrors: mirror images of the last view that are averaged: 1, 2, 4 or 8.
    """

    def __init__(self, framing: Framing, threshold: float = 0.5, recentre: int = 3, mirrors: int = 4) -> None:
        if mirrors not in (1, 2, 4, 8):
            raise ValueError(f"mirrors must be 1, 2, 4 or 8, got {mirrors}")
        if not 0 < threshold < 1:
            raise ValueError(f"threshold must be between 0 and 1, got {threshold}")
        self.framing, self.threshold, self.recentre, self.mirrors = framing, threshold, recentre, mirrors

    def __call__(self, scan: Scan, prompt: Prompt, predict: Predict) -> list[Look]:
        """Every look that was taken. The last is the answer, and is cut only if it is as wide as a view gets."""
        centre = np.array(prompt.point_lps)
        spacing = max(self.framing.spacing_mm, self.framing.fitted_spacing_mm(prompt.size_mm))
        widest = MAX_VIEW_MM / min(self.framing.size)
        finest, left, last = 0.0, self.recentre, False
        looks: list[Look] = []
        while True:
            view = Grid.centred(self.framing.size, centre, np.eye(3) * min(spacing, widest))
            seeded = replace(prompt, point_lps=as_point(centre))
            look = self.look(scan, view, seeded, predict, self.mirrors if last else 1)
            looks.append(look)
            if spacing >= widest or (last and not look.cut):
                return looks
            found, length_mm = look.moments
            if look.cut and len(looks) > 1:
                finest = spacing * ZOOM_OUT ** (1 if length_mm > 0.7 * spacing * min(view.shape) else 0.5)
            fitted = max(self.framing.fitted_spacing_mm(length_mm), finest)
            settled = np.linalg.norm(found - centre) < 0.3 * spacing and abs(np.log(fitted / spacing)) < 0.03
            last = not look.cut and (left <= 0 or bool(settled))
            left -= not look.cut
            centre, spacing = found, fitted

    def inputs(self, scan: Scan, view: Grid, prompt: Prompt) -> np.ndarray:
        region = scan.grid.region_around(view.corners_lps)
        hu, outside = resample(scan.tissue_hu(region)[None], scan.grid.crop(region), view)
        return encode(hu[0], outside, view, prompt)

    def look(self, scan: Scan, view: Grid, prompt: Prompt, predict: Predict, mirrors: int) -> Look:
        inputs = self.inputs(scan, view, prompt)
        batch = torch.stack([torch.from_numpy(inputs).flip(axes) for axes in MIRRORS[:mirrors]])
        logits = torch.stack([y.flip(axes) for y, axes in zip(predict(batch), MIRRORS, strict=False)]).numpy()

        presence_logit = np.inf
        if logits.shape[1] > 1:
            presence_logit = np.average(logits[:, channels.PRESENCE].mean(axis=0), weights=presence_weights(inputs))

        probability = special.expit(logits[:, channels.MASK]).mean(axis=0) * (inputs[channels.OUTSIDE] == 0)

        mask = self._seeded_object(probability, view, prompt)
        cut = any(mask.take((0, -1), axis).any() for axis in range(3))
        others = (probability >= self.threshold) & ~mask
        fringe = _neighbourhood(_neighbourhood(mask)) & ~(_neighbourhood(others) & ~mask if others.any() else others)
        return Look(view, np.maximum(probability, 1e-6) * fringe, mask, float(presence_logit), cut)

    def _seeded_object(self, probability: np.ndarray, view: Grid, prompt: Prompt) -> np.ndarray:
        """The connected object nearest the seed, and those that a click includes."""
        level = min(self.threshold, 0.8 * float(probability.max()))
        objects, count = ndimage.label(probability >= level, np.ones((3, 3, 3)))
        if count == 1:
            return np.asarray(objects > 0)
        filled = objects > 0
        points = (prompt.point_lps, *prompt.include_lps)
        return np.isin(objects, [objects[filled][distances(view, point)[filled].argmin()] for point in points])
