"""Which of the paths that a file lists mean a given scan."""

from __future__ import annotations

import filecmp
import glob
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath

from custom_nets.errors import InputError
from lungct.scans.read import VOLUME_SUFFIXES, scan_name

UID = re.compile(r"\d+(\.\d+){5,}")


def listed_path(text: str, table: Path) -> Path:
    """A path in a table is relative to the table or, if nothing is there, to the working directory."""
    spellings = [Path(text).expanduser(), Path(text.replace("\\", "/"))]
    places = [folder / path for path in spellings for folder in (table.parent, Path())]
    return next(filter(Path.exists, places), places[0]).resolve()


def _parts(text: str) -> tuple[str, ...]:
    return tuple(part for part in PurePosixPath(text.replace("\\", "/")).parts if part not in ("/", ".."))


class ListedPaths:
    """The paths in one prompts file. It may be from another machine, or from before the scans were moved."""

    def __init__(self, texts: Iterable[str], table: Path) -> None:
        self.table, self.texts = table, set(texts)
        self.by_place: dict[Path, set[str]] = defaultdict(set)
        self.by_name: dict[str, set[str]] = defaultdict(set)
        for text in self.texts:
            self.by_place[listed_path(text, table)].add(text)
            self.by_name["".join(map(scan_name, _parts(text)[-1:])).casefold()].add(text)

    def naming(self, scan: Path | None) -> set[str]:
        """By where the scan is or, failing that, by the end of its path. Never those that mean another scan."""
        matches = self.texts if scan is None else self._candidates(scan.absolute())
        if len({listed_path(text, self.table) for text in matches}) > 1:
            raise InputError(
                f"{self.table} lists several scans that could be this one: {', '.join(sorted(matches)[:5])}"
            )
        return matches

    def namesakes(self, scan: Path) -> set[str]:
        return self.by_name.get(scan_name(scan).casefold(), set())

    def _candidates(self, scan: Path) -> set[str]:
        one_slice = scan.is_file() and not scan.name.lower().endswith(VOLUME_SUFFIXES)
        for place in (scan, scan.parent) if one_slice else (scan,):
            if place.resolve() in self.by_place:
                return self.by_place[place.resolve()]
        fits = {text: self._fit(text, scan) for text in self.namesakes(scan)}
        best = max(fits.values(), default=0)
        return {text for text, fit in fits.items() if fit == best > 0}

    def _fit(self, text: str, scan: Path) -> int:
        """How many of a namesake's last parts are the scan's; 0 if it is another scan."""
        parts, there = _parts(text), listed_path(text, self.table)
        if UID.fullmatch(scan_name(scan)):
            return 1
        if there.exists():
            return int(there.is_file() and scan.is_file() and filecmp.cmp(there, scan, shallow=False))
        for count in range(min(len(parts), len(scan.parents)), 0, -1):  # As if the scans had moved together.
            moved = scan.parents[count - 1].joinpath(*parts[-count:])
            if moved.exists() and not (scan.exists() and moved.samefile(scan)):
                return 0
            if moved.exists() and count == len(parts):
                return count + 1
        shared = 1
        while (
            shared < min(len(parts), len(scan.parts))
            and parts[-1 - shared].casefold() == scan.parts[-1 - shared].casefold()
        ):
            shared += 1
        return shared if shared == len(parts) or _identifies(scan, shared, text) else 0


def _identifies(scan: Path, count: int, text: str) -> bool:
    """Whether the last `count` parts of a scan's path say which it is, although the listed folder is another."""
    tail = Path(*scan.parts[-count:])
    if len(scan.parents) > count and len(list(scan.parents[count].glob(f"*/{glob.escape(str(tail))}"))) > 1:
        return False
    # Folders differ between machines as a matter of course. In a relative path, the folder was meant.
    return bool(PureWindowsPath(text).root or re.search(r"\d", str(tail)))
