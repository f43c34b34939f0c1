"""Where each result's scan was last read from.

A path can name a patient, and results get passed on. So a result holds only a digest of the path, and the path itself
stays in the user's own state folder.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from custom_nets.errors import InputError
from lungct.files import read_json, write_json
from lungct.results.identity import Source


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "lung-nodules")


def remember(source: Source, place: str = "") -> None:
    """Where that folder cannot be written, as in some containers, the viewer asks for the scan instead."""
    with suppress(OSError, RuntimeError, InputError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json(
            _folder() / f"{Path(place or source.place).name}.json", [str(Path(source.path).resolve()), source.series]
        )


def recall(place: str) -> Source | None:
    with suppress(RuntimeError, InputError):
        path, series = read_json(_folder() / f"{Path(place).name}.json")
        return Source(Path(path), series)
    return None
