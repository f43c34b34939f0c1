"""The scans and results that the viewer was given. It serves nothing else."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from custom_nets.errors import InputError, one_line
from lungct.results.folder import RECORD
from lungct.results.identity import Source, digest
from lungct.results.scan_result import ScanResult


@dataclass(frozen=True)
class Entry:
    """A scan that was named on the command line, a result folder, or both."""

    key: str
    name: str
    source: Source | None = None
    folder: Path | None = None
    result: ScanResult | None = None
    error: str = ""


class Library:
    def __init__(self, out: Path, scans: Sequence[Path]) -> None:
        self.out = out
        self.given = {source.place: source for source in map(Source, scans)}
        self._read: dict[Path, tuple[int, Entry]] = {}
        self._folders: dict[str, Path] = {}
        self.homes: list[Path] = []

    def entries(self) -> list[Entry]:
        """The scans that were given come first."""
        folders = sorted(Path(one.path) for one in os.scandir(self.out) if one.is_dir()) if self.out.is_dir() else []
        stored = list(filter(None, map(self._stored, folders)))
        self._folders = {entry.key: entry.folder for entry in stored if entry.folder}
        by_place = {entry.result.scan.place: entry for entry in stored if entry.result}
        given = [
            replace(by_place.get(key, Entry(key, source.name)), key=key, source=source)
            for key, source in self.given.items()
        ]
        taken = {entry.folder for entry in given}
        return given + [entry for entry in stored if entry.folder not in taken]

    def entry(self, key: str) -> Entry:
        if key in self.given:
            return Entry(key, self.given[key].name, self.given[key])
        if key not in self._folders:
            self.entries()
        if key in self._folders and (entry := self._stored(self._folders[key])):
            return entry
        raise InputError("this viewer has no such scan")

    def key_of(self, folder: Path) -> str:
        return digest(folder.name)[:12]

    def with_series(self, key: str, series: str) -> str:
        """The key of one series of a folder that was given."""
        source = replace(self.given[key], series=series)
        self.given[source.place] = source
        return source.place

    def _stored(self, folder: Path) -> Entry | None:
        try:
            modified = (folder / RECORD).stat().st_mtime_ns
        except OSError:
            return None
        if self._read.get(folder, (None,))[0] != modified:
            entry = Entry(self.key_of(folder), folder.name, folder=folder)
            try:
                entry = replace(entry, result=ScanResult.load(folder, edits=False))
            except (InputError, OSError) as error:
                entry = replace(entry, error=one_line(error))
            self._read[folder] = modified, entry
        return self._read[folder][1]

    def found_at(self, path: Path) -> None:
        """Where one moved scan is, the others probably are."""
        self.homes.insert(0, path.parent)
