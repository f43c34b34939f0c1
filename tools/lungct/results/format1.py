"""Results of format 1, whose record has rows and pictures but neither prompts, masks nor the scan's content."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from custom_nets.geometry import Grid, Patch, to_lps_order
from custom_nets.scan import Scan
from custom_nets.segmentation.nodule import Status
from lungct.bundle import Model
from lungct.results.edits import read_drawn, with_edits
from lungct.results.finding import Finding
from lungct.results.identity import ScanIdentity
from lungct.results.measure import Measurements
from lungct.results.pictures import Picture, grey
from lungct.scans.read import read_volume


@dataclass(frozen=True)
class _Row:
    id: str
    status: Status
    note: str
    volume_mm3: float | None
    volume_low_mm3: float | None
    volume_high_mm3: float | None


@dataclass(frozen=True)
class _Figures:
    volume_mm3: float
    solid_volume_mm3: float
    mean_hu: float
    centre_x_mm: float
    centre_y_mm: float
    centre_z_mm: float
    long_axis_mm: float
    short_axis_mm: float
    mean_diameter_mm: float


@dataclass(frozen=True)
class Record:
    """`fingerprint` is empty unless a cohort's list gave the prompts."""

    source: str
    fingerprint: str
    model: Model
    date: str
    spacing_mm: tuple[float, float, float]
    notes: tuple[str, ...]
    nodules: list[dict[str, str | float | None]]
    pictures: list[Picture]
    files: list[str]

    def with_mask(self, path: Path) -> tuple[ScanIdentity, tuple[Finding, ...]]:
        """A mask that no longer gives its row's volume and centre has been edited."""
        findings = [self._finding(value) for value in range(1, len(self.nodules) + 1)]
        if not path.exists():
            grid = Grid((0, 0, 0), np.diag([*self.spacing_mm, 1]))
            return ScanIdentity("", self.source, grid, self.date), tuple(findings)
        grid = read_volume(path).grid
        drawn = read_drawn(path, grid)
        for index, finding in enumerate(findings):
            if finding.measurements:
                fitting = (mask for mask in drawn.values() if _fits(mask, grid, finding.measurements))
                mask = next(fitting, None)
                findings[index] = replace(finding, mask=mask) if mask else finding.edited(None)
        return ScanIdentity("", self.source, grid, self.date), with_edits(findings, drawn)

    def _finding(self, value: int) -> Finding:
        row, found = msgspec.convert(self.nodules[value - 1], _Row), None
        if row.volume_mm3 is not None:
            figures = vars(msgspec.convert(self.nodules[value - 1], _Figures)).copy()
            x, y, z = (figures.pop(f"centre_{axis}_mm") for axis in "xyz")
            found = Measurements(centre_lps=(x, y, z), **figures)
        low, high = row.volume_low_mm3, row.volume_high_mm3
        return Finding(
            row.id,
            value,
            row.status,
            row.note,
            model=self.model,
            listed=bool(self.fingerprint),
            measurements=found,
            volume_interval_mm3=None if low is None or high is None else (low, high),
            picture=self.pictures[value - 1],
        )


def _fits(mask: Patch, grid: Grid, found: Measurements) -> bool:
    voxels = mask.voxels()
    figures = [len(voxels) * grid.voxel_mm3, *grid.to_world(voxels.mean(axis=0))]
    return np.allclose(figures, [found.volume_mm3, *found.centre_lps], rtol=1e-6, atol=0.051)


def pictures_show(scan: Scan, findings: tuple[Finding, ...]) -> bool | None:
    """Whether the findings' pictures were cut from this scan. `None` if none has a known place."""
    voxels, grid = to_lps_order(scan.voxels, scan.grid)
    upright, verdicts = Scan(voxels, grid.affine_lps, scan.info), []
    for picture, found in ((finding.picture, finding.measurements) for finding in findings):
        if picture is None or found is None:
            continue
        shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.png)))).T
        corner = grid.to_voxels(found.centre_lps)[:2] + picture.box_mm[:2] / grid.spacing_mm[:2] + 0.5
        i, j = np.rint(corner).astype(int)
        column = upright.tissue_hu((slice(i, i + shown.shape[0]), slice(j, j + shown.shape[1]), slice(None)))
        verdicts.append(any(np.array_equal(plane, shown) for plane in np.moveaxis(grey(column), 2, 0)))
    return all(verdicts) if verdicts else None
