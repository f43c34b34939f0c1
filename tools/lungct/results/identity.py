"""Telling scans apart, without storing their paths or anything from their headers."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from custom_nets.geometry import Grid
from custom_nets.scan import Scan
from lungct.files import PathLike
from lungct.scans.inflate import inflater
from lungct.scans.read import scan_name


def digest(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()


@dataclass(frozen=True)
class Source:
    """Where a scan is read from."""

    path: PathLike
    series: str = ""

    @property
    def name(self) -> str:
        return scan_name(self.path)

    @property
    def place(self) -> str:
        return digest(str(Path(self.path).resolve()), self.series)[:16]


@dataclass(frozen=True)
class ScanIdentity:
    """Which scan a result belongs to.

    Attributes:
        content: a digest of its voxels, grid, series and date. Format 1 has none.
        place: a digest of the path that it was last read from, which tells a cohort's identical scans apart.
    """

    content: str
    place: str
    grid: Grid
    date: str = ""

    @classmethod
    def of(cls, scan: Scan, source: Source) -> ScanIdentity:
        return cls(content_digest(scan), source.place, scan.grid, scan.info.date)


def content_digest(scan: Scan) -> str:
    """Every voxel counts. A checksum of each slice is ten times as fast as SHA-256 of them all."""
    checksums = [inflater.crc32(np.ascontiguousarray(plane).data.cast("B")) for plane in scan.voxels.T]
    geometry = (list(scan.grid.shape), (scan.affine_lps.round(3) + 0.0).tolist())
    info = scan.info
    return digest(checksums, geometry, float(info.slope), float(info.intercept), str(info.series_uid), info.date)[:32]
