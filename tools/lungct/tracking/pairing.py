"""Which nodules of two results are the same, where nobody has registered the scans."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from lungct.results.finding import Finding

#: The numbers that prompts without an id get, and the names that 3D Slicer gives its points and segments.
UNCHOSEN = re.compile(r"(F|P|L|R|OC|MarkupsFiducial|Point|Segment)?[\d\s_()-]*")
#: Two positions agree within this, plus the radius, if no other nodule is nearly as close.
AGREE_MM = 15.0

Pair = tuple[Finding | None, Finding | None]


def _apart_mm(first: Finding, second: Finding) -> float:
    """By their places in the lungs, which do not depend on the table's position, or else in the scanner's frame."""
    if first.point_lps is None or second.point_lps is None:
        return np.inf
    one, other = (f.location and f.location.from_apex_mm for f in (first, second))
    if not (one and other):
        one, other = (f.measurements.centre_lps if f.measurements else f.point_lps for f in (first, second))
    radius_mm = max(f.measurements.mean_diameter_mm / 2 if f.measurements else 0 for f in (first, second))
    apart = float(np.linalg.norm(np.subtract(one or (), other or ())))
    return apart if apart <= AGREE_MM + radius_mm else np.inf


def pair_up(before: Sequence[Finding], after: Sequence[Finding]) -> list[Pair]:
    """By `track`, then by an id that somebody chose, and then by position. Each finding is in one pair."""
    twins: dict[int, int] = {}
    for key in (lambda f: f.track, lambda f: "" if UNCHOSEN.fullmatch(f.id) else f.id):
        free = {key(finding): j for j, finding in enumerate(after) if key(finding) and j not in twins.values()}
        twins |= {i: free[key(finding)] for i, finding in enumerate(before) if i not in twins and key(finding) in free}
    rows = [i for i, finding in enumerate(before) if i not in twins and finding.measurements]
    columns = [j for j, finding in enumerate(after) if j not in twins.values() and finding.measurements]
    apart = np.array([[_apart_mm(before[i], after[j]) for j in columns] for i in rows]).reshape(len(rows), len(columns))
    for r, c in np.argwhere(np.isfinite(apart)):
        rivals = np.concatenate([np.delete(apart[r], c), np.delete(apart[:, c], r)])
        named = not any(UNCHOSEN.fullmatch(finding.id) for finding in (before[rows[r]], after[columns[c]]))
        if (rivals > 2 * apart[r, c] + 3).all() and not named:
            twins[rows[r]] = columns[c]
    pairs: list[Pair] = [(finding, after[twins[i]] if i in twins else None) for i, finding in enumerate(before)]
    return pairs + [(None, finding) for j, finding in enumerate(after) if j not in twins.values()]
