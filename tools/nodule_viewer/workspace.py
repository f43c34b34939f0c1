"""What the viewer holds while it runs: the library, the model, and the few scans that are in memory."""

from __future__ import annotations

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from lungct.results.identity import Source, content_digest
from lungct.results.places import likely_sources, remember
from lungct.results.scan_result import ScanResult
from lungct.scans.checks import SeriesChoiceError
from lungct.scans.read import read_scan
from nodule_tools.phantom import crop
from nodule_tools.segmenter import Segmenter
from nodule_viewer.library import Entry, Library
from nodule_viewer.saver import Saver
from nodule_viewer.session import Session

#: Two scans always stay in memory, and more while they fit in this.
MAX_BYTES = 1.5e9


class MissingScanError(InputError):
    pass


def _warmed(segmenter: Segmenter) -> Segmenter:
    """A network's first pass is several times slower than the rest."""
    segmenter.answer(crop(), [Prompt((0, 0, 0))])
    segmenter.finder.get("network", "finder", "search")
    return segmenter


class Workspace:
    def __init__(self, library: Library, segmenter: Segmenter, min_score: float | None = None) -> None:
        self.library, self.saver, self.min_score = library, Saver(), min_score
        self.segmenter: Callable[[], Segmenter] = ThreadPoolExecutor(1).submit(_warmed, segmenter).result
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self._opening: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._listing = threading.Lock()

    def preload(self, key: str) -> None:
        """An error shows when the scan is asked for."""

        def load() -> None:
            with suppress(InputError, OSError, MemoryError):
                self.session(key)

        threading.Thread(target=load, daemon=True).start()

    def session(self, key: str) -> Session:
        with self._listing:
            if key in self._sessions:
                self._sessions.move_to_end(key)
                return self._sessions[key]
        entry = self.library.entry(key)
        with self._opening[key]:
            if session := self._sessions.get(key):
                return session
            if entry.error:
                raise InputError(entry.error)
            if entry.source is None:
                return self._reopen(entry, self._likely(entry))
            return self._keep(key, self._session(entry.source, read_scan(entry.source.path, entry.source.series)))

    def locate(self, key: str, path: Path) -> None:
        entry = self.library.entry(key)
        if entry.result is None or not path.exists():
            raise InputError(f"{path} does not exist")
        self.library.found_at(path / "inside")
        try:
            self._reopen(entry, [Source(path), *self._likely(entry)])
        except MissingScanError:
            raise InputError(f"{path} is not the scan of this result, and does not hold it") from None
        self.library.found_at(path)

    def _likely(self, entry: Entry) -> Iterable[Source]:
        assert entry.result and entry.folder
        return likely_sources(entry.folder, entry.result.scan.place, self.library.homes)

    def _reopen(self, entry: Entry, sources: Iterable[Source]) -> Session:
        assert entry.result and entry.folder
        for source in sources:
            try:
                scan = read_scan(source.path, source.series)
            except SeriesChoiceError as choice:
                with suppress(MissingScanError):
                    return self._reopen(
                        entry, [replace(source, series=label) for label in choice.options if not source.series]
                    )
                continue
            except (InputError, OSError):
                continue
            if entry.result.is_of(scan, content_digest(scan), source.place):
                remember(source, entry.result.scan.place)
                return self._keep(entry.key, self._session(replace(source, folder=entry.folder.name), scan))
        raise MissingScanError("the scan is not where it was")

    def _session(self, source: Source, scan: Scan) -> Session:
        return Session(source, scan, self.library.out, self.segmenter, self.min_score)

    def _keep(self, key: str, session: Session) -> Session:
        with self._listing:
            self._sessions[key] = session
            while len(self._sessions) > 2 and sum(s.scan.voxels.nbytes for s in self._sessions.values()) > MAX_BYTES:
                self._sessions.popitem(last=False)
        return session

    def result(self, session: Session) -> ScanResult:
        """Files that a killed viewer left out of date are made now."""
        result, folder = session.result(), session.folder
        if (
            folder
            and not result.is_whole(folder)
            and not self.saver.is_busy(folder)
            and folder not in self.saver.errors
        ):
            self.saver.schedule(folder, session.scan)
        return result

    def close(self) -> None:
        self.saver.finish()
