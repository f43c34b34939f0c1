"""Making a result's files from its record, shortly after the last change, while the user goes on."""

from __future__ import annotations

import logging
import threading
from pathlib import Path

from custom_nets.errors import find_user_error, one_line
from custom_nets.scan import Scan
from lungct.results.cohort_table import follow_result
from lungct.results.scan_result import ScanResult
from lungct.tracking.comparison import ComparisonFiles

QUIET_S = 1.0

logger = logging.getLogger(__name__)


class Saver:
    """`errors` has, for each result folder, why its files could not be written."""

    def __init__(self) -> None:
        self.errors: dict[Path, str] = {}
        self._waiting: dict[Path, tuple[threading.Timer, Scan]] = {}
        self._listing, self._writing = threading.Lock(), threading.Lock()

    def is_busy(self, folder: Path | None) -> bool:
        return folder in self._waiting

    def schedule(self, folder: Path, scan: Scan) -> None:
        with self._listing:
            if folder in self._waiting:
                self._waiting[folder][0].cancel()
            self._waiting[folder] = (timer := threading.Timer(QUIET_S, self._write, [folder])), scan
            timer.daemon = True
            timer.start()

    def finish(self) -> None:
        for folder in list(self._waiting):
            self._write(folder)

    def _write(self, folder: Path) -> None:
        with self._writing:
            if (waiting := self._waiting.get(folder)) is None:
                return
            try:
                if result := ScanResult.complete(folder, waiting[1]):
                    follow_result(folder, result)
                    if any(finding.track for finding in (*result.findings, *result.deleted)):
                        ComparisonFiles(folder.parent).write_tracked(changed=folder.name)
                self.errors.pop(folder, None)
            except Exception as error:  # The page shows it, and the record is safe.
                self.errors[folder] = one_line(find_user_error(error) or error)
                logger.error("The files in %s are out of date: %s", folder, self.errors[folder])
            with self._listing:
                if self._waiting.get(folder) is waiting:
                    del self._waiting[folder]
