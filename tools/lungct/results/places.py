"""Where each result's scan was last read from.

A path can name a patient, and results get passed on. So a result holds only a digest of the path, and the path itself
stays in the user's own state folder.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from custom_nets.errors import InputError
from lungct.files import read_json, write_json
from lungct.results.cohort_table import listed_cell
from lungct.results.folder import RECORD
from lungct.results.identity import Source
from lungct.scans.read import VOLUME_SUFFIXES


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "lung-nodules")


def remember(source: Source, place: str = "") -> None:
    """Where that folder cannot be written, as in some containers, the viewer asks for the scan instead."""
    with suppress(OSError, RuntimeError, InputError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json(
            _folder() / f"{Path(place or source.place).name}.json", [str(Path(source.path).resolve()), source.series]
        )


def _recall(place: str) -> Source | None:
    with suppress(RuntimeError, InputError):
        path, series = read_json(_folder() / f"{Path(place).name}.json")
        return Source(Path(path), series)
    return None


def likely_sources(folder: Path, place: str, homes: Sequence[Path] = ()) -> Iterator[Source]:
    """Where a result's scan may be: where it was, where a cohort's list had it, or under its name in one of `homes`."""
    known = _recall(place)
    paths = [Path(known.path)] if known else []
    if listed := listed_cell(folder, "image"):
        paths += [base / listed for base in (Path.cwd(), folder.parent.parent)]
    names = [*(path.name for path in paths), *(folder.name + suffix for suffix in ("", *VOLUME_SUFFIXES))]
    deeper = [base / path.parent.name / path.name for home in homes for base in (home, home.parent) for path in paths]
    for path in dict.fromkeys([*paths, *deeper, *(home / name for home in homes for name in names)]):
        if path.exists() and not (path / RECORD).exists():
            yield Source(path, known.series if known else "")
