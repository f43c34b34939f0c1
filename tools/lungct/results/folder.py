"""The files of a scan's result folder, and having that folder to oneself."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from custom_nets.errors import InputError
from lungct.files import unused_path

RECORD, MASK, TABLE, REPORT, LOCK = "result.json", "mask.nii.gz", "nodules.csv", "report.html", ".lock"
#: In the order in which they are replaced. The table is the likeliest to be open in another program.
FILES = (TABLE, REPORT, "seg.dcm", "sr.dcm", "rtstruct.dcm", MASK)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other process or thread is saving into the folder. A folder that stays empty is removed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK):
            yield
    except BaseException as error:
        with suppress(OSError):
            if [path.name for path in folder.iterdir()] == [LOCK]:
                shutil.rmtree(folder)
        if isinstance(error, OSError):
            raise InputError(f"cannot write {folder}: {error.strerror or error}") from error
        raise


def is_free(folder: Path) -> bool:
    return not folder.is_file() and not any((folder / name).exists() for name in (RECORD, *FILES))


def keep_earlier(folder: Path) -> Path:
    """Copy the result into a new numbered folder under `earlier`, where it opens like any other."""
    copy = unused_path(folder / "earlier" / "{}")
    copy.mkdir(parents=True)
    for name in (*FILES, RECORD):
        if (folder / name).is_file():
            shutil.copy2(folder / name, copy / name)
    return copy
