"""One scan in memory, and the changes that are made to its result."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from custom_nets.errors import InputError
from custom_nets.scan import Scan
from lungct.results.finding import Finding, located, same_voxels
from lungct.results.identity import ScanIdentity, Source
from lungct.results.location import Locator
from lungct.results.merge import Run, merge
from lungct.results.scan_result import ScanResult
from lungct.results.store import ResultStore
from nodule_tools.segmenter import Segmenter
from nodule_viewer import actions
from nodule_viewer.editor import Edited, Editor
from nodule_viewer.planes import Planes

UNDO_STEPS = 100


def _alike(first: ScanResult, second: ScanResult) -> bool:
    def same(one: Finding, other: Finding) -> bool:
        said = [(finding.id, finding.decision, finding.track) for finding in (one, other)]
        return said[0] == said[1] and same_voxels(one.mask, other.mask)

    return len(first.findings) == len(second.findings) and all(map(same, first.findings, second.findings))


class Session:
    """The result on disk is the only truth: each change loads it, and has written its record before it returns.

    Attributes:
        folder: the result's, once there is one.
        undone, done: pairs of the result before and after each change.
    """

    def __init__(
        self, source: Source, scan: Scan, out: Path, segmenter: Callable[[], Segmenter], min_score: float | None
    ) -> None:
        self.min_score = min_score
        self.source, self.scan, self.planes, self.segmenter = source, scan, Planes(scan), segmenter
        self.out, self.folder = out, out / source.folder if source.folder else None
        self.done: list[tuple[ScanResult, ScanResult]] = []
        self.undone: list[tuple[ScanResult, ScanResult]] = []
        self._changing = threading.Lock()

    @cached_property
    def identity(self) -> ScanIdentity:
        return ScanIdentity.of(self.scan, self.source)

    @cached_property
    def editor(self) -> Editor:
        return Editor(self.scan, Locator(self.scan), lambda scan, prompts: self.segmenter().answer(scan, prompts))

    def result(self) -> ScanResult:
        if self.folder is None and (
            stored := ResultStore(self.out).find(self.source, self.scan, identity=self.identity)
        ):
            self.folder = stored.folder
        if self.folder is None:
            return ScanResult(self.identity, (), self.scan.info.notes)
        return self._measured(ScanResult.load(self.folder))

    def _measured(self, result: ScanResult) -> ScanResult:
        """A mask may have been edited in another program, and an earlier release measured less."""
        fresh = [f.measured(self.scan) if f.stale or (f.mask and not f.location) else f for f in result.findings]
        return replace(result, findings=tuple(fresh))

    def act(self, action: actions.Action) -> str:
        """Returns the id of the nodule to select."""
        if isinstance(action, actions.Undo | actions.Redo):
            return self._travel(back=isinstance(action, actions.Undo))
        change = self._search() if isinstance(action, actions.Find) else None
        with self._changing:
            before, after, selected = self._save(change or (lambda r: action.apply(r, self.editor, self.planes)))  # type: ignore[union-attr]
            if after is not before:
                self.done, self.undone = [*self.done[-UNDO_STEPS:], (before, after)], []
        return selected

    def _search(self) -> Callable[[ScanResult], Edited]:
        """The slow part comes first, so that other changes can be made meanwhile."""
        found, search = self.segmenter().search(self.scan, self.min_score)
        found = located(found, self.scan)

        def add(result: ScanResult) -> Edited:
            merged = merge(result.findings, found, self.scan.grid, Run(finding=True), result.deleted)
            findings = tuple(finding.measured(self.scan) for finding in merged.findings)
            waiting = next((finding.id for finding in findings if finding.found and not finding.decision), "")
            return replace(result, findings=findings, search=search), waiting

        return add

    def _travel(self, back: bool) -> str:
        with self._changing:
            source, target = (self.done, self.undone) if back else (self.undone, self.done)
            if not source:
                return ""
            wanted, expected = source[-1] if back else source[-1][::-1]

            def restore(result: ScanResult) -> Edited:
                if not _alike(result, expected):
                    self.done, self.undone = [], []
                    raise InputError("another program has changed this result since, so that cannot be undone")
                changed = [f.id for f in wanted.findings if not any(f is other for other in expected.findings)]
                restored = replace(result, findings=wanted.findings, deleted=wanted.deleted, search=wanted.search)
                return restored, changed[0] if len(changed) == 1 else ""

            selected = self._save(restore)[2]
            target.append(source.pop())
            return selected

    def _save(self, change: Callable[[ScanResult], Edited]) -> tuple[ScanResult, ScanResult, str]:
        steps = []

        def revise(prior: ScanResult) -> tuple[ScanResult, bool]:
            before = self._measured(prior)
            steps.append((before, *change(before)))
            return steps[0][1], False

        source = replace(self.source, folder=self.folder.name if self.folder else "")
        self.folder = (
            ResultStore(self.out).update(source, self.scan, revise, identity=self.identity, files=False).folder
        )
        return steps[0]
