"""A folder of results: which of its folders is a scan's, and adding a run's findings to it."""

from __future__ import annotations

import itertools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec

from custom_nets.errors import InputError
from custom_nets.scan import Scan
from lungct.bundle import FinderRun
from lungct.files import PathLike
from lungct.results.finding import Finding
from lungct.results.folder import RECORD, is_free, locked
from lungct.results.identity import ScanIdentity, Source, digest
from lungct.results.merge import Run, holds_work, merge
from lungct.results.places import remember
from lungct.results.scan_result import ScanResult

logger = logging.getLogger(__name__)

#: Gives the new result, and whether a copy of the old one must be kept because a person's work gave way.
Revise = Callable[[ScanResult], tuple[ScanResult, bool]]


@dataclass(frozen=True)
class Stored:
    folder: Path
    result: ScanResult


@dataclass(frozen=True)
class _Scan:
    content: str
    place: str


@dataclass(frozen=True)
class _Label:
    """The part of a record that says whose it is. Format 1 has only `source`, the place."""

    scan: _Scan | None = None
    source: str = ""

    @property
    def place(self) -> str:
        return self.scan.place if self.scan else self.source


def _label(folder: Path) -> _Label | None:
    try:
        return msgspec.json.decode((folder / RECORD).read_bytes(), type=_Label)
    except (OSError, msgspec.DecodeError):
        return None


def _prior(earlier: ScanResult | None, identity: ScanIdentity, scan: Scan, start_over: bool) -> ScanResult:
    return replace(earlier, scan=identity) if earlier and not start_over else ScanResult(identity, (), scan.info.notes)


class ResultStore:
    """`out/<scan name>`, with a suffix if that name is shared or holds anything but this scan's result.

    Args:
        cohort: the scans that are about to be added. Each gets a folder of its own, even if two are identical.
    """

    def __init__(self, out: PathLike, cohort: Sequence[Source] = ()) -> None:
        self.out = Path(str(out)).absolute()
        self._places = {source.place for source in cohort}
        self._names = Counter(source.name.casefold() for source in cohort)
        self._labels: dict[str, list[tuple[Path, _Label]]] = {}

    def finished(self, source: Source, request: str) -> Stored | None:
        """The result of exactly this work, if it is there. The scan is not read."""
        place = source.place
        for folder, label in self._known(source.name):
            if label.scan and label.place == place:
                try:
                    result = ScanResult.load(folder)
                except InputError:
                    continue
                if result.request == request and result.is_whole(folder):
                    return Stored(folder, result)
        return None

    def add(
        self,
        source: Source,
        scan: Scan,
        findings: Sequence[Finding],
        notes: Sequence[str] = (),
        request: str = "",
        start_over: bool = False,
        search: FinderRun | None = None,
    ) -> Stored:
        """Save a run's findings, with whatever a person did to the scan's earlier ones.

        Args:
            request: a cohort's digest of this work.
            start_over: keep nothing, except as a copy under `earlier`.
            search: the finder's, if the findings are its.
        """
        run, kept = Run(listed=bool(request), finding=search is not None), list[Finding]()

        def revise(prior: ScanResult) -> tuple[ScanResult, bool]:
            fresh = [replace(finding, listed=run.listed) for finding in findings]
            merged = merge([f.measured(scan) for f in prior.findings], fresh, scan.grid, run, prior.deleted)
            kept.extend(merged.kept)
            searched = search or (prior.search if not run.listed or any(f.found for f in kept) else None)
            result = replace(prior, findings=merged.findings, deleted=merged.deleted, search=searched)
            return replace(result, notes=(*notes, *scan.info.notes), request=request), merged.superseded

        stored = self.update(source, scan, revise, start_over)
        if not request and (names := ", ".join(finding.id for finding in kept if holds_work(finding))):
            logger.warning("Kept the earlier work on nodule %s. To set it aside, use --start-over", names)
        return stored

    def update(
        self,
        source: Source,
        scan: Scan,
        revise: Revise,
        start_over: bool = False,
        identity: ScanIdentity | None = None,
        files: bool = True,
    ) -> Stored:
        """Change the scan's result, or an empty one, while no other process can.

        Args:
            identity: the scan's, if it is known already.
            files: with `False` only the record is written, and `ScanResult.complete` makes the rest.
        """
        identity = identity or ScanIdentity.of(scan, source)
        self._places.add(identity.place)
        for folder in self._candidates(source.name, identity):
            if not (is_free(folder) or self._may_hold(_label(folder), identity)):
                continue
            with locked(folder):  # Another process may have taken the folder meanwhile.
                earlier = None
                if not is_free(folder) and not (earlier := self._open(folder, scan, identity, start_over)):
                    continue
                result, superseded = revise(_prior(earlier, identity, scan, start_over))
                keep = superseded or bool(start_over and earlier)
                result = result.replacing(earlier, folder, scan, keep) if files else result.recorded(folder)
            remember(source)
            return Stored(folder, result)
        raise AssertionError("there is always another suffix")

    def peek(self, source: Source, scan: Scan, start_over: bool = False) -> ScanResult:
        """What `update` would now start from. Nothing is written."""
        stored = self.find(source, scan, start_over)
        return _prior(stored.result if stored else None, ScanIdentity.of(scan, source), scan, start_over)

    def find(
        self, source: Source, scan: Scan, start_over: bool = False, identity: ScanIdentity | None = None
    ) -> Stored | None:
        identity = identity or ScanIdentity.of(scan, source)
        for folder in self._candidates(source.name, identity):
            if is_free(folder):
                break
            if result := self._open(folder, scan, identity, start_over):
                return Stored(folder, result)
        return None

    def _may_hold(self, label: _Label | None, identity: ScanIdentity) -> bool:
        if label is None or (label.place != identity.place and label.place in self._places):
            return False
        return label.scan.content == identity.content if label.scan else bool(label.source)

    def _open(self, folder: Path, scan: Scan, identity: ScanIdentity, start_over: bool) -> ScanResult | None:
        label = _label(folder)
        if label is None or not self._may_hold(label, identity):
            return None
        try:
            result = ScanResult.load(folder, edits=not start_over)
        except InputError as error:
            if label.scan is None:  # Of format 1, so there is no telling whose it is.
                return None
            raise InputError(f"{error}. Mend it, or move it out of the result's folder") from error
        return result if result.is_of(scan, identity.content, identity.place) else None

    def _candidates(self, name: str, identity: ScanIdentity) -> Iterator[Path]:
        known = self._known(name)
        yield from (folder for folder, label in known if label.place == identity.place)
        yield from (folder for folder, label in known if label.scan and label.scan.content == identity.content)
        if self._names[name.casefold()] < 2:
            yield self.out / name
        for attempt in itertools.count():
            yield self.out / f"{name}-{digest(identity.place, identity.content, attempt)[:8]}"

    def _known(self, name: str) -> list[tuple[Path, _Label]]:
        """The results under this name when it was first asked for, so that a cohort reads each only once."""
        if name not in self._labels:
            self._labels[name] = [(folder, label) for folder in self._folders[name] if (label := _label(folder))]
        return self._labels[name]

    @cached_property
    def _folders(self) -> dict[str, list[Path]]:
        folders = defaultdict(list)
        for path in sorted(self.out.iterdir()) if self.out.is_dir() else ():
            for name in {path.name, re.sub(r"-[0-9a-f]{8}$", "", path.name)}:
                folders[name].append(path)
        return folders
