"""Telling scans apart, without storing their paths or anything from their headers."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from custom_nets.geometry import Grid
from custom_nets.scan import Scan, ScanInfo
from lungct.files import PathLike
from lungct.scans.dicom_info import DicomInfo
from lungct.scans.inflate import inflater
from lungct.scans.read import scan_name


def digest(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()


@dataclass(frozen=True)
class Source:
    """Where a scan is read from. `folder` is the name of its result's, if that is known."""

    path: PathLike
    series: str = ""
    folder: str = ""

    @property
    def name(self) -> str:
        return self.folder or scan_name(self.path)

    @property
    def place(self) -> str:
        return digest(str(Path(self.path).resolve()), self.series)[:16]


def _tag(text: str) -> str:
    """Tells two texts apart 4,095 times in 4,096, and is too short to give either away."""
    return text and digest(text.strip().casefold())[:3]


@dataclass(frozen=True)
class Protocol:
    """What a DICOM header says of whose scan it is and how it was made. The texts are only tags of the header's."""

    patient: str = ""
    kernel: str = ""
    thickness_mm: float = 0.0
    contrast: bool | None = None

    @classmethod
    def of(cls, info: ScanInfo) -> Protocol:
        if not isinstance(info, DicomInfo):
            return cls()
        return cls(_tag(info.patient_id), _tag(info.kernel), info.thickness_mm, info.contrast)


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
    protocol: Protocol = Protocol()

    @classmethod
    def of(cls, scan: Scan, source: Source) -> ScanIdentity:
        return cls(content_digest(scan), source.place, scan.grid, scan.info.date, Protocol.of(scan.info))


def content_digest(scan: Scan) -> str:
    """Every voxel counts. A checksum of each slice is ten times as fast as SHA-256 of them all."""
    checksums = [inflater.crc32(np.ascontiguousarray(plane).data.cast("B")) for plane in scan.voxels.T]
    geometry = (list(scan.grid.shape), (scan.affine_lps.round(3) + 0.0).tolist())
    info = scan.info
    return digest(checksums, geometry, float(info.slope), float(info.intercept), str(info.series_uid), info.date)[:32]
