"""The record of one patient's tracked scans. The nodules themselves are in each scan's own result."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from custom_nets.errors import InputError
from lungct.files import atomic_path
from lungct.results.identity import digest
from lungct.tracking.mapping import Mapping

FORMAT, FOLDER = 1, "tracks"


@dataclass(frozen=True)
class Visit:
    """`folder` is its result's, and `day` counts from the earliest scan."""

    folder: str
    day: float


@dataclass(frozen=True)
class Course:
    """Stored in `tracks/` beside the results.

    Attributes:
        mappings: from each visit to the next.
        patient: as a cohort's list names them.
        request: a digest of the work that a cohort asked for, by which it resumes.
    """

    visits: tuple[Visit, ...]
    mappings: tuple[Mapping, ...] = ()
    patient: str = ""
    notes: tuple[str, ...] = ()
    request: str = ""
    format: int = FORMAT

    @property
    def name(self) -> str:
        return digest(self.visits[0].folder)[:12]

    def carried(self, point_lps: np.ndarray, start: int, stop: int) -> np.ndarray:
        """A point of one visit, in another."""
        for mapping in self.mappings[start:stop]:
            point_lps = mapping.forward(point_lps)
        for mapping in reversed(self.mappings[stop:start]):
            point_lps = mapping.backward(point_lps)
        return point_lps

    def save(self, out: Path) -> None:
        """It takes the place of any record that shares a scan with it."""
        folders = {visit.folder for visit in self.visits}
        with atomic_path(out / FOLDER / f"{self.name}.json") as partial:
            partial.write_bytes(msgspec.json.encode(self, enc_hook=lambda array: array.tolist()))
        for path in _records(out):
            if path.stem != self.name and folders & {visit.folder for visit in _decode(path, _Outline).visits}:
                path.unlink(missing_ok=True)
                path.with_suffix(".html").unlink(missing_ok=True)

    @classmethod
    def load(cls, out: Path, name: str) -> Course:
        return _decode(out / FOLDER / f"{name}.json", cls)


@dataclass(frozen=True)
class _Outline:
    """A record without its mappings, which take long to read."""

    visits: tuple[Visit, ...]
    patient: str = ""
    notes: tuple[str, ...] = ()
    request: str = ""
    format: int = FORMAT


def _records(out: Path) -> list[Path]:
    return sorted((out / FOLDER).glob("[0-9a-f]" * 12 + ".json"))


def _decode[T: (Course, _Outline)](path: Path, kind: type[T]) -> T:
    try:
        record = msgspec.json.decode(path.read_bytes(), type=kind, dec_hook=lambda _, values: np.array(values, float))
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged: {error}. Remove it, and track those scans again") from error
    if record.format != FORMAT:
        raise InputError(f"{path} is of format {record.format}, which needs a newer release")
    return record


def list_courses(out: Path) -> list[Course]:
    """Without their mappings."""
    courses = [Course(**vars(_decode(path, _Outline))) for path in _records(out)]
    return sorted(courses, key=lambda course: (course.patient, course.visits[0].folder))
