"""A nodule's volume over time, as plain data that a page draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lungct.results.finding import Finding


@dataclass(frozen=True)
class Plot:
    """Each of `points` is a day and a volume, which is 0 where the nodule is absent. The axes start at 0."""

    points: list[tuple[float, float]]
    days: list[float]
    top_mm3: float


def volume_plot(days: Sequence[float], findings: Sequence[Finding | None]) -> Plot:
    points = [
        (day, finding.measurements.volume_mm3 if finding.measurements else 0.0)
        for day, finding in zip(days, findings, strict=True)
        if finding and (finding.absent or (finding.shown_mask and finding.measurements and not finding.stale))
    ]
    most = max([1.0, *(1.08 * volume for _, volume in points)])
    unit = 10 ** math.floor(math.log10(most))
    return Plot(points, list(days), next(n * unit for n in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10) if n * unit >= most))
