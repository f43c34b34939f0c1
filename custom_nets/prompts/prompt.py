"""What a user says about one nodule."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from custom_nets.errors import InputError
from custom_nets.geometry import Grid

Point = tuple[float, float, float]


MAX_PROMPTS = 1000


def check_min_score(min_score: object) -> float:
    if isinstance(min_score, bool) or not isinstance(min_score, int | float) or not 0 <= min_score <= 1:
        raise InputError(f"the lowest score (--min-score) must be from 0 to 1, such as 0.5, but is {min_score}")
    return float(min_score)


def as_point(values: ArrayLike) -> Point:
    """Three finite numbers."""
    try:
        x, y, z = np.asarray(values, dtype=float).tolist()
        if np.isfinite([x, y, z]).all():
            return x, y, z
    except (TypeError, ValueError):
        pass
    raise InputError(f"a point is three numbers, such as 72.5,77.2,-190.4, but got {values!r}")


@dataclass(frozen=True)
class Prompt:
    """One nodule, in LPS millimetres.

    Attributes:
        point_lps: a point on the nodule.
        id: its name in the results. Without one, it is numbered.
        include_lps: further points that belong in the mask.
        exclude_lps: points that do not.
        size_mm: its rough diameter, if known, which sets the first view's zoom.
        box: a grid of one voxel, which the mask stays inside.
        score: how sure a detector was that there is a nodule here, from 0 to 1.
    """

    point_lps: Point
    id: str = ""
    include_lps: tuple[Point, ...] = ()
    exclude_lps: tuple[Point, ...] = ()
    size_mm: float = 0.0
    box: Grid | None = None
    score: float | None = None

    def corrected(self, point_lps: Point, include: bool) -> Prompt:
        """The same prompt with one more include or exclude click."""
        if include:
            return replace(self, include_lps=(*self.include_lps, point_lps))
        return replace(self, exclude_lps=(*self.exclude_lps, point_lps))

    def insisting(self) -> Prompt:
        """The same prompt, which now gets an outline even where the model sees no nodule."""
        return self.corrected(self.point_lps, include=True)

    @classmethod
    def from_box(cls, centre_lps: ArrayLike, edges_lps: np.ndarray, id: str = "") -> Prompt:
        """A box drawn around the nodule. The columns of `edges_lps` are its three edges."""
        box = Grid.centred((1, 1, 1), centre_lps, edges_lps)
        if not box.voxel_mm3 > 0:
            raise InputError(f"the box {id} has no volume: its size is {box.spacing_mm.tolist()} mm")
        return cls(as_point(centre_lps), id, size_mm=float(box.spacing_mm.max()), box=box)


@dataclass(frozen=True)
class Prompts:
    """A scan's prompts as one object, which MONAI leaves whole when it batches an image's metadata."""

    items: tuple[Prompt, ...]

    @classmethod
    def of(cls, image: object) -> Prompts:
        """The prompts that a bundle's preprocessing put in an image's metadata."""
        prompts = getattr(image, "meta", {}).get("prompts")
        if not isinstance(prompts, cls):
            raise InputError("the image carries no prompts: run the bundle's preprocessing first")
        return prompts
