"""LIDC-IDRI's annotation XML."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from custom_nets.errors import InputError, one_line
from nodule_tools.prepare.case import Faults, find_files


@dataclass(frozen=True, eq=False)
class Contour:
    """`pixels` are (column, row). They run just outside what an inclusion contour encloses."""

    z_mm: float
    slice_uid: str
    inclusion: bool
    pixels: np.ndarray


@dataclass(frozen=True, eq=False)
class Annotation:
    """One reader's outline of one nodule, and their `ratings` of it by name, such as "texture"."""

    reader: int
    contours: list[Contour]
    ratings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class SeriesAnnotations:
    file: str
    series_uid: str
    annotations: list[Annotation]


def _contour(roi: ElementTree.Element) -> Contour:
    pixels = [(int(p.findtext("{*}xCoord", "")), int(p.findtext("{*}yCoord", ""))) for p in roi.findall("{*}edgeMap")]
    return Contour(
        float(roi.findtext("{*}imageZposition", "")),
        roi.findtext("{*}imageSOP_UID", "").strip(),
        roi.findtext("{*}inclusion", "TRUE").strip().upper() == "TRUE",
        np.array(pixels, dtype=np.int16).reshape(-1, 2),
    )


def _ratings(nodule: ElementTree.Element) -> dict[str, str]:
    return {one.tag.split("}")[-1]: (one.text or "").strip() for one in nodule.findall("{*}characteristics/*")}


def parse(content: bytes, file: str) -> SeriesAnnotations | None:
    """`None` for XML that is not about a CT, such as LIDC's radiographs'."""
    try:
        root = ElementTree.fromstring(content)
        if not root.tag.endswith("LidcReadMessage"):
            return None
        annotations = [
            Annotation(reader, [_contour(roi) for roi in nodule.findall("{*}roi")], _ratings(nodule))
            for reader, session in enumerate(root.findall("{*}readingSession"))
            for nodule in session.findall("{*}unblindedReadNodule")
        ]
    except (ElementTree.ParseError, ValueError, OverflowError) as error:
        raise InputError(f"{file} is not valid LIDC XML: {error}") from error
    series_uid = root.findtext("{*}ResponseHeader/{*}SeriesInstanceUid", "").strip()
    if not series_uid:
        raise InputError(f"{file} does not name its series")
    # A nodule under 3 mm is marked with a single point, and has no outline.
    return SeriesAnnotations(file, series_uid, [a for a in annotations if any(len(c.pixels) > 1 for c in a.contours)])


def _contents(source: Path) -> Iterator[tuple[bytes, str]]:
    if source.is_dir():
        yield from ((path.read_bytes(), str(path)) for path in find_files(source, "*.[xX][mM][lL]"))
        return
    try:
        with tarfile.open(source) as archive:
            for member in archive:
                if member.name.lower().endswith(".xml") and (file := archive.extractfile(member)):
                    yield file.read(), f"{source}:{member.name}"
    except (tarfile.TarError, OSError, EOFError) as error:
        raise InputError(f"cannot read {source} as a folder or a tar archive of XML: {one_line(error)}") from error


def read_annotations(source: Path, faults: Faults) -> dict[str, SeriesAnnotations]:
    """By series UID. Of several files for one series, a resubmitted correction wins, or else the first by name."""

    def rank(series: SeriesAnnotations) -> tuple[bool, str]:
        return "correction" not in Path(series.file).name.lower(), series.file

    found: dict[str, SeriesAnnotations] = {}
    for content, file in _contents(source):
        with faults.noting():
            if (series := parse(content, file)) is not None:
                found[series.series_uid] = min(series, found.get(series.series_uid, series), key=rank)
    return found
