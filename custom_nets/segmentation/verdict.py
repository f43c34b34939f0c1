"""How far to trust an outline."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from custom_nets.segmentation.search import Look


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


def outline_doubt(look: Look) -> float:
    """The volume that could go either way, as a share of the mask's."""
    return float(np.minimum(look.probability, 1 - look.probability).sum() / look.mask.sum())
