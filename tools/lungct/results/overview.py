"""The chest from the front and from the side, with a mark at each nodule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from custom_nets.finding.lungs import lungs_of
from custom_nets.geometry import bounding_region
from custom_nets.scan import Scan
from lungct.results.finding import Finding
from lungct.results.pictures import PLANES, png


@dataclass(frozen=True)
class Mark:
    """`number` is the nodule's place in the report, from 1."""

    number: int
    id: str
    x_mm: float
    y_mm: float
    radius_mm: float


@dataclass(frozen=True)
class Projection:
    caption: str
    sides: str
    png: str
    size_mm: list[float]
    marks: list[Mark]


def projections(scan: Scan, findings: Sequence[Finding]) -> list[Projection]:
    """Like radiographs, in which the lungs' thickness is dark. A crop has none."""
    lungs = lungs_of(scan)
    if lungs.volume_ml < 500:
        return []
    region = lungs.grid.widen(bounding_region(lungs.air), 25)
    grid, shown = lungs.grid.crop(region), []
    for caption, plane in (("From the front", "coronal"), ("From the left side", "sagittal")):
        axis, sides = PLANES[plane]
        across = 1 - axis
        air, body = lungs.air[region].sum(axis=axis), (lungs.hu[region].clip(-1000) + 1000).mean(axis=axis)
        grey = 200 * body / body.max() * (1 - 0.75 * np.sqrt(air / air.max()))
        size_mm, marks = (grid.spacing_mm * grid.shape)[[across, 2]], []
        for number, finding in enumerate(findings, start=1):
            if finding.shown_mask and (found := finding.measurements):
                x, z = ((grid.to_voxels(found.centre_lps) + 0.5) * grid.spacing_mm)[[across, 2]].round(1)
                marks.append(
                    Mark(number, finding.id, x, round(size_mm[1] - z, 1), round(found.mean_diameter_mm / 2, 1))
                )
        shown.append(Projection(caption, sides, png(grey[:, ::-1].astype(np.uint8)), size_mm.round(1).tolist(), marks))
    return shown
