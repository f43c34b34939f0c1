"""Files that a command writes straight into `--out`, where the user may keep a file of the same name."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from custom_nets.errors import InputError
from lungct.files import file_digest, unused_path, write_text

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OwnFile:
    """A hidden file beside it holds its digest.

    Attributes:
        start: how every version of it begins, which marks one that a person has changed, or an older release wrote.
    """

    path: Path
    start: str

    @property
    def _digest_file(self) -> Path:
        return self.path.with_name(f".{self.path.name}.digest")

    def _is_as_written(self) -> bool:
        return self._digest_file.is_file() and self._digest_file.read_text() == file_digest(self.path)

    def check(self) -> None:
        """Refuse, before any work is done, to replace somebody else's file."""
        try:
            foreign = not self.path.read_bytes().startswith(self.start.encode())
        except FileNotFoundError:
            return
        if foreign:
            raise InputError(
                f"this would overwrite {self.path}, which it did not write: move it, or choose another --out"
            )

    def _keep_changes(self) -> None:
        self.check()
        if self.path.exists() and not self._is_as_written():
            kept = unused_path(self.path.with_suffix(".earlier-{}" + self.path.suffix))
            shutil.copy2(self.path, kept)
            logger.warning("%s may have been changed by hand, so a copy is kept as %s", self.path, kept.name)

    def remove(self) -> None:
        self._keep_changes()
        self.path.unlink(missing_ok=True)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield the path, which the block replaces in one step."""
        self._keep_changes()
        yield self.path
        write_text(self._digest_file, file_digest(self.path))
