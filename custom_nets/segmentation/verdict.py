"""How far to trust an outline."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from custom_nets.segmentation.look import Look
from custom_nets.segmentation.search import MASS_MM, MAX_VIEW_MM
from custom_nets.segmentation.view import windowed

#: With less aerated lung around it than this, an object is not in a lung.
IN_LUNG = 0.03
#: With less than this, the outline of a nodule, of a mass, or of what may be neither, may have leaked.
FREE_NODULE, FREE_MASS, FREE_UNSURE = 0.42, 0.52, 0.6
MAY_HAVE_LEAKED = "much of the outline borders on other tissue, and may have leaked into it"
#: An object of this length, largely outside the lung, is fat if this share of it has fat's density. Of 511 outlined
#: nodules over 14 mm, none had more than 0.43.
FAT_HU, FAT_MM, FAT_SHARE = (-170, -40), 20.0, 0.55


@dataclass(frozen=True)
class Calibration:
    """Cut-offs that belong to a set of weights. Evaluation suggests them from validation data.

    Attributes:
        min_presence: below this belief that there is a nodule, the status is "no nodule".
        sure_presence: below this belief, the status is "review".
        max_doubt: above this doubt, the status is "review" too.
        interval_scale: the volume's 90% interval is the volume divided and multiplied by exp(this x doubt).
    """

    min_presence: float = 0.0
    sure_presence: float = 0.0
    max_doubt: float = float("inf")
    interval_scale: float = 0.0

    def notes(self, look: Look, sure: bool) -> list[str]:
        """The reasons to review an outline that it gives by itself."""
        enough = FREE_UNSURE if not sure else FREE_MASS if look.moments[1] > MASS_MM else FREE_NODULE
        reasons = {
            "the model is unsure of the outline": look.doubt > self.max_doubt,
            MAY_HAVE_LEAKED: look.free_surface < enough,
        }
        return [reason for reason, holds in reasons.items() if holds]


def refusal(look: Look, presence: float, min_presence: float) -> str:
    """Why what a search ended on is no nodule, or nothing."""
    if presence < min_presence:
        return "the model sees no nodule here"
    if look.cut:
        return f"what is at the point has no edge within {MAX_VIEW_MM:g} mm"
    if look.free_surface < IN_LUNG:
        return "what is at the point does not border on lung"
    return "what is at the point is fat beside the lung" if _is_fat(look) else ""


def _is_fat(look: Look) -> bool:
    if look.moments[1] < FAT_MM or look.free_surface > FREE_UNSURE:
        return False
    (low, high), values = windowed(np.array(FAT_HU)), ndimage.gaussian_filter(look.image, 0.6)[look.mask]
    return bool(((values > low) & (values < high)).mean() > FAT_SHARE)


def overlap(look: Look, guide: Look) -> float:
    rough = guide.on(look.view) >= 0.5
    return float(2 * (rough & look.mask).sum() / (rough.sum() + look.mask.sum()))


def disagreement(look: Look, guide: Look, min_overlap: float) -> list[str]:
    if overlap(look, guide) >= min_overlap:
        return []
    return ["two networks disagree on the outline, which may take in a neighbouring structure or miss a part"]
