"""What each kind of source is turned into."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from custom_nets.errors import InputError, one_line
from custom_nets.geometry import Patch
from custom_nets.scan import Scan

#: One nodule's mask by each reader who outlined it.
Readings = list[Patch]


@dataclass(frozen=True)
class Review:
    """What a reviewed result says besides its accepted outlines.

    Attributes:
        origins: for each of those, the keys that say who made it.
        searched: the finder has searched the scan, so nothing obvious is left unlabelled.
    """

    origins: Sequence[dict[str, object]] = ()
    rejected: Sequence[Patch] = ()
    unsure: Sequence[Patch] = ()
    searched: bool = True


@dataclass(frozen=True)
class Case:
    """One scan, not yet read.

    Attributes:
        patient: empty if the source does not say.
        nodules: gives the nodules on the scan's grid, once it is read.
    """

    name: str
    image: Path
    nodules: Callable[[Scan], list[Readings]]
    patient: str = ""
    series: str = ""
    lung_mask: Path | None = None
    review: Review = Review()


class Faults(list[str]):
    """Collects what is wrong with the data, so that one run names every file at fault."""

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.append(one_line(error))


def find_files(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.rglob(pattern) if path.is_file() and not path.name.startswith("."))
