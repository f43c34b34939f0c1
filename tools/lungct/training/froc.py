"""Scoring findings as LUNA16 does: the share of nodules found, against the false findings in a scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from custom_nets.prompts.prompt import Point

RATES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
#: Without whole chests, the false findings in this much lung count as a scan's.
SCAN_ML = 4500.0


@dataclass(frozen=True)
class Reference:
    """What is known of one scan. Places are rows of x, y, z and radius, in LPS mm.

    Attributes:
        excluded: a finding on one of these is neither right nor false.
    """

    name: str
    patient: str
    nodules: np.ndarray
    excluded: np.ndarray
    chest: bool
    lung_ml: float


@dataclass(frozen=True)
class Marked:
    """`hits` has each nodule's best score, or -1. `false` has the centre and the score of each false finding."""

    reference: Reference
    hits: np.ndarray
    false: list[tuple[Point, float]]


def mark(reference: Reference, findings: Sequence[tuple[Point, float]]) -> Marked:
    """A hit lies within the nodule's radius. Further findings on the same nodule count neither way."""
    points, scores = np.reshape([point for point, _ in findings], (-1, 3)), np.array([score for _, score in findings])

    def within(places: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(points[:, None] - places[:, :3], axis=2) <= places[:, 3])

    on_nodule = within(reference.nodules)
    false = ~on_nodule.any(axis=1) & ~within(reference.excluded).any(axis=1)
    hits = np.where(on_nodule, scores[:, None], -1).max(axis=0, initial=-1)
    return Marked(reference, hits, [findings[n] for n in np.flatnonzero(false).tolist()])


def counted(scans: Sequence[Marked]) -> tuple[np.ndarray, float]:
    """The false findings' scores, falling, and the number of scans they are from. Crops count only if all are crops."""
    chests = [one for one in scans if one.reference.chest]
    count = len(chests) or sum(one.reference.lung_ml for one in scans) / SCAN_ML
    return np.sort([score for one in chests or scans for _, score in one.false])[::-1], count


def cut_offs(scans: Sequence[Marked], rates: Sequence[float] = RATES) -> np.ndarray:
    """For each rate of false findings a scan, the score that a finding has to be above."""
    false, count = counted(scans)
    return np.append(false, 0)[np.minimum((np.array(rates) * count + 1e-9).astype(int), len(false))]


def sensitivities(scans: Sequence[Marked], rates: Sequence[float] = RATES) -> np.ndarray:
    hits = np.concatenate([one.hits for one in scans])
    return np.asarray((hits[:, None] > cut_offs(scans, rates)).sum(axis=0) / max(len(hits), 1))


def intervals(scans: Sequence[Marked], rates: Sequence[float] = RATES) -> np.ndarray:
    """95% intervals, from drawing patients again. Whole chests are drawn apart, so that each draw has some."""
    patients: dict[tuple[bool, str], list[Marked]] = {}
    for one in scans:
        patients.setdefault((one.reference.chest, one.reference.patient), []).append(one)
    groups = [[own for (chest, _), own in patients.items() if chest == kind] for kind in (False, True)]
    random = np.random.default_rng(0)
    draws = [
        sensitivities([one for g in groups if g for n in random.integers(len(g), size=len(g)) for one in g[n]], rates)
        for _ in range(1000)
    ]
    return np.asarray(np.percentile(draws, [2.5, 97.5], axis=0))
