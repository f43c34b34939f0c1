"""Following a nodule from the click to a view that no longer depends on it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special

from custom_nets.errors import InputError
from custom_nets.geometry import Grid
from custom_nets.networks import channels
from custom_nets.networks.precision import Predict
from custom_nets.prompts.prompt import Prompt, as_point
from custom_nets.scan import Scan
from custom_nets.segmentation.look import AERATED, Look, dilate, look_at_seed
from custom_nets.segmentation.view import Framing, presence_weights, sample

#: Axes to mirror for each pass of the last view. Any leading 2, 4 or 8 mirror each axis equally often.
MIRRORS = ((), (1, 2, 3), (1, 2), (3,), (1,), (2, 3), (2,), (1, 3))
MAX_VIEW_MM = 250.0
ZOOM_OUT = 1.5
#: The length around which a nodule becomes a mass.
MASS_MM = 35.0
#: How many voxels of its view an outline may reach beyond its guide's, other than into ground glass.
REACH = 4


@dataclass
class Search:
    """Looks at the click, then re-centres and zooms on what it found until the view settles.

    Args:
        framing: size and zoom of the views.
        threshold: probability from which a voxel is in the mask.
        recentre: the most views between the first and the last, not counting those that zoom out.
        mirrors: mirror images of the last view that are averaged: 1, 2, 4 or 8.
        guide_weight: the share that a guide has in the outline of a mass. It has none in a nodule's.
        thick_slice_shift: added to the threshold for each mm of slice spacing from 1.25 to 3 mm, whose blur would
            otherwise make nodules larger.
    """

    framing: Framing
    threshold: float = 0.5
    recentre: int = 3
    mirrors: int = 4
    guide_weight: float = 0.7
    thick_slice_shift: float = 0.0

    def __post_init__(self) -> None:
        if self.mirrors not in (1, 2, 4, 8):
            raise InputError(f"mirrors must be 1, 2, 4 or 8, got {self.mirrors}")
        if not 0 < self.threshold < 1:
            raise InputError(f"threshold must be between 0 and 1, got {self.threshold}")

    @property
    def widest_mm(self) -> float:
        return MAX_VIEW_MM / min(self.framing.size)

    def threshold_on(self, grid: Grid) -> float:
        return self.threshold + self.thick_slice_shift * float(np.clip(grid.spacing_mm.max(), 1.25, 3) - 1.25)

    def __call__(self, scan: Scan, prompt: Prompt, predict: Predict) -> list[Look]:
        """Every look that was taken. The last is the answer, and is cut only if it is as wide as a view gets."""
        centre = np.array(prompt.point_lps)
        spacing = max(self.framing.spacing_mm, self.framing.fitted_spacing_mm(prompt.size_mm))
        finest, left, last = 0.0, self.recentre, False
        looks: list[Look] = []
        while True:
            look = self.look(scan, centre, spacing, prompt, predict, last)
            looks.append(look)
            if spacing >= self.widest_mm or (last and not look.cut):
                return looks
            found, length_mm = look.moments
            if look.cut and len(looks) > 1:
                finest = spacing * ZOOM_OUT ** (1 if length_mm > 0.7 * spacing * min(look.view.shape) else 0.5)
            fitted = max(self.framing.fitted_spacing_mm(length_mm), finest)
            settled = np.linalg.norm(found - centre) < 0.3 * spacing and abs(np.log(fitted / spacing)) < 0.03
            last = not look.cut and (left <= 0 or bool(settled))
            left -= not look.cut
            centre, spacing = found, fitted

    def refine(self, scan: Scan, prompt: Prompt, predict: Predict, guide: Look) -> Look:
        """Outline what another network's search ended on. A second look is taken only if its size was misjudged."""
        centre, spacing, again = guide.moments[0], self.framing.fitted_spacing_mm(guide.moments[1]), False
        while True:
            # A mass is mostly the guide's, so its mirror images would add time and little else.
            look = self.look(scan, centre, spacing, prompt, predict, guide.moments[1] < MASS_MM, guide)
            centre, fitted = look.moments[0], self.framing.fitted_spacing_mm(look.moments[1])
            if spacing >= self.widest_mm or (not look.cut and (again or abs(np.log(fitted / spacing)) < 0.1)):
                return look
            spacing, again = max(fitted, look.cut * spacing * ZOOM_OUT**0.5), True

    def inputs(self, scan: Scan, view: Grid, prompt: Prompt) -> np.ndarray:
        return self.framing.encode(*sample(scan, view), view, prompt)

    def look(
        self,
        scan: Scan,
        centre_lps: np.ndarray,
        spacing_mm: float,
        prompt: Prompt,
        predict: Predict,
        mirrored: bool = False,
        guide: Look | None = None,
    ) -> Look:
        view = Grid.centred(tuple(self.framing.size), centre_lps, np.eye(3) * min(spacing_mm, self.widest_mm))
        prompt = replace(prompt, point_lps=as_point(centre_lps))
        inputs = self.inputs(scan, view, prompt)
        batch = torch.stack(
            [torch.from_numpy(inputs).flip(axes) for axes in MIRRORS[: self.mirrors if mirrored else 1]]
        )
        logits = torch.stack([y.flip(axes) for y, axes in zip(predict(batch), MIRRORS, strict=False)])

        presence_logit = np.inf
        if logits.shape[1] > 1:
            presence_logit = np.average(logits[:, channels.PRESENCE].mean(dim=0), weights=presence_weights(inputs))

        probability = logits[:, channels.MASK].sigmoid().mean(dim=0).numpy()
        if guide is not None:
            rough = guide.on(view)
            # The guide's edge is at one half, and goes to this network's threshold.
            levelled = rough.clip(0, 1) ** -np.log2(self.threshold)
            probability += (
                self.guide_weight * special.expit((guide.moments[1] - MASS_MM) / 4) * (levelled - probability)
            )
            probability *= dilate(rough >= min(0.2, rough.max()), REACH) | (inputs[channels.IMAGE] < AERATED)
        probability *= inputs[channels.OUTSIDE] == 0
        return look_at_seed(view, inputs[channels.IMAGE], probability, float(presence_logit), prompt, self.threshold)
