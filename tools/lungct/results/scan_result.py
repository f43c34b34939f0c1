"""The one record of a scan's result, which every command reads and writes."""

from __future__ import annotations

import base64
import logging
import math
import shutil
import time
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from custom_nets.errors import InputError
from custom_nets.scan import Scan
from lungct.bundle import FinderRun
from lungct.files import PathLike, atomic_path, file_digest, move_in
from lungct.results import format1
from lungct.results.edits import read_drawn, same_grid, with_edits
from lungct.results.finding import Finding, label_masks, same_voxels, with_original
from lungct.results.folder import FILES, MASK, RECORD, keep_earlier, locked
from lungct.results.identity import ScanIdentity, content_digest
from lungct.results.table import Cells, nodule_row
from lungct.results.writers import write_files

logger = logging.getLogger(__name__)

FORMAT = 3


@dataclass(frozen=True)
class ScanResult:
    """A scan's findings. `result.json` holds all of it, and the folder's other files are made from it.

    Attributes:
        notes: about the scan as a whole.
        file_notes: why a file is missing.
        request: a digest of the work that a cohort asked for, by which it resumes.
        files: the digest of each of the folder's files, by which a person's changes are noticed.
        outdated: the digests of the files that are older than the record, until a save has replaced them.
        search: the finder's, if it has searched the scan.
        deleted: findings that a person removed, which neither the finder nor a cohort's list brings back.
    """

    scan: ScanIdentity
    findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()
    file_notes: tuple[str, ...] = ()
    request: str = ""
    files: dict[str, str] = field(default_factory=dict)
    outdated: dict[str, str] = field(default_factory=dict)
    format: int = FORMAT
    search: FinderRun | None = None
    deleted: tuple[Finding, ...] = ()

    @property
    def rows(self) -> list[Cells]:
        return [nodule_row(finding) for finding in self.findings]

    def is_of(self, scan: Scan, content: str, place: str) -> bool:
        """Whether this is the result of a scan, whose `content_digest` and whose place are given."""
        if self.scan.content:
            return self.scan.content == content
        grid = self.scan.grid
        if grid.shape != scan.grid.shape or not np.allclose(grid.affine_lps, scan.affine_lps, atol=0.01):
            return False
        shown = format1.pictures_show(scan, self.findings)
        return self.scan.date == scan.info.date and (self.scan.place == place if shown is None else shown)

    def is_whole(self, folder: Path) -> bool:
        """Whether the folder has all its files, and they need no measuring again."""
        there = all((folder / name).is_file() for name in self.files)
        return there and not self.outdated and not any(finding.stale for finding in self.findings)

    @classmethod
    def load(cls, folder: PathLike, edits: bool = True) -> ScanResult:
        """A result of any format. What a person has changed in its mask file is taken over, if `edits`."""
        record, mask = Path(folder, RECORD), Path(folder, MASK)
        if not record.is_file():
            raise InputError(f"{folder} is not a scan's result folder: it has no {RECORD}")
        try:
            text = record.read_bytes()
            version = msgspec.json.decode(text, type=_Version).format
            if version == 1:
                old = msgspec.json.decode(text, type=format1.Record)
                files = {name: file_digest(Path(folder, name)) for name in old.files}
                return cls(*old.with_mask(mask), old.notes, files=files, format=1)
            if version not in (2, FORMAT):  # Format 3 only adds fields.
                raise InputError(f"{record} is of format {version}, which needs a newer release")
            result = msgspec.json.decode(text, type=cls, dec_hook=_decode)
        except msgspec.DecodeError as error:
            raise InputError(f"{record} is damaged or unfinished: {error}") from error
        if not edits or MASK not in result._changed(Path(folder), (MASK,)):
            return result
        files = {**result.files, MASK: file_digest(mask)}
        return replace(result, findings=with_edits(result.findings, read_drawn(mask, result.scan.grid)), files=files)

    def save(self, folder: PathLike, scan: Scan) -> ScanResult:
        """Measure the findings and write all the files, or change nothing. Returns the result as it is now stored.

        The folder must be new, or still hold what this result was loaded from.
        """
        folder, content = Path(folder).absolute(), content_digest(scan)
        if not self.is_of(scan, content, self.scan.place):
            raise InputError(f"the result in {folder} is of another scan")
        with locked(folder):
            earlier = ScanResult.load(folder) if (folder / RECORD).exists() else None
            if earlier and (earlier.files != self.files or earlier.scan.content != self.scan.content):
                raise InputError(f"{folder} has been changed since this result was loaded: load it again")
            return replace(self, scan=replace(self.scan, content=content)).replacing(earlier, folder, scan)

    def recorded(self, folder: Path) -> ScanResult:
        """Write the record alone, which takes a few milliseconds, into a locked folder. It marks the files as old."""
        if self.format < FORMAT:
            logger.warning("The earlier files are kept in %s", keep_earlier(folder))
        result = replace(self, outdated={name: self.outdated.get(name, "") for name in FILES}, format=FORMAT)
        result._write(folder / RECORD)
        return result

    @classmethod
    def complete(cls, folder: Path, scan: Scan) -> ScanResult | None:
        """Make a `recorded` result's files without holding up a further change, after which it returns `None`."""
        stamps = [file_digest(folder / name) for name in (RECORD, MASK)]
        result = cls.load(folder)
        for left in folder.glob(".making-*"):  # By a kill.
            if left.stat().st_mtime < time.time() - 600:
                shutil.rmtree(left, ignore_errors=True)
        with TemporaryDirectory(prefix=".making-", dir=folder, ignore_cleanup_errors=True) as staging:
            made = result._made(Path(staging), scan)
            with locked(folder):
                if stamps != [file_digest(folder / name) for name in (RECORD, MASK)]:
                    return None
                return made._moved_in(result, folder, Path(staging), keep=False)

    def replacing(self, earlier: ScanResult | None, folder: Path, scan: Scan, keep: bool = False) -> ScanResult:
        """`save`, for a caller that has locked the folder and loaded what is in it. `keep` keeps a copy of that."""
        staging = folder / ".partial"
        shutil.rmtree(staging, ignore_errors=True)  # Left by a kill.
        try:
            staging.mkdir()
            return self._made(staging, scan)._moved_in(earlier, folder, staging, keep)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _made(self, staging: Path, scan: Scan) -> ScanResult:
        findings = [with_original(finding, self.findings, scan.grid).measured(scan) for finding in self.findings]
        pictured, file_notes = write_files(staging, scan, findings, self.notes, self.search)
        return replace(self, findings=pictured, file_notes=file_notes, outdated={}, format=FORMAT)

    def _moved_in(self, earlier: ScanResult | None, folder: Path, staging: Path, keep: bool) -> ScanResult:
        present = {name: file_digest(folder / name) for name in FILES}
        if earlier and present[MASK] and present[MASK] == earlier.files.get(MASK):
            if not same_grid(folder / MASK, staging / MASK):  # An editor has cropped or turned it.
                keep = True
            elif not earlier.outdated and _same_labels(earlier, self):  # It may have a person's program's header.
                shutil.copyfile(folder / MASK, staging / MASK)
        result = replace(self, files={n: file_digest(staging / n) for n in FILES if (staging / n).exists()})
        # The record goes in first. Until it is written again, it says which of the other files are the old ones.
        replace(result, outdated=present)._write(staging / RECORD)
        changed = earlier._changed(folder) if earlier else any(present.values())
        if keep or changed or (earlier and earlier.format < FORMAT):
            logger.warning("The earlier files are kept in %s", keep_earlier(folder))
        move_in(staging, folder, (RECORD, *FILES))
        result._write(folder / RECORD)
        return result

    def _changed(self, folder: Path, names: tuple[str, ...] = FILES) -> list[str]:
        """The files that someone else has written."""
        return [n for n in names if file_digest(folder / n) not in ("", self.files.get(n), self.outdated.get(n))]

    def _write(self, path: Path) -> None:
        with atomic_path(path) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(self, enc_hook=_encode), indent=1) + b"\n")


@dataclass(frozen=True)
class _Version:
    format: int


def _same_labels(first: ScanResult, second: ScanResult) -> bool:
    these, those = label_masks(first.findings), label_masks(second.findings)
    return len(these) == len(those) and all(map(same_voxels, these, those))


def _encode(value: Any) -> Any:
    if isinstance(value, slice):
        return [int(value.start), int(value.stop)]
    if isinstance(value, np.ndarray) and value.dtype == bool:
        return {"shape": value.shape, "bits": base64.b64encode(zlib.compress(np.packbits(value).data)).decode()}
    return value.tolist()


def _decode(kind: type, value: Any) -> Any:
    if kind is slice:
        return slice(*value)
    if isinstance(value, list):
        return np.array(value, dtype=float)
    try:
        bits = np.frombuffer(zlib.decompress(base64.b64decode(value["bits"])), np.uint8)
        return np.unpackbits(bits)[: math.prod(value["shape"])].reshape(value["shape"]).astype(bool)
    except (KeyError, zlib.error) as error:
        raise ValueError("a mask cannot be read") from error
