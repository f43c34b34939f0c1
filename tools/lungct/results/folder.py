"""A scan's result folder: where it goes, how it appears at once, and reading it back."""

from __future__ import annotations

import hashlib
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from custom_nets.errors import InputError
from lungct.files import PathLike, read_json, write_json
from lungct.scans.read import scan_name

RESULT_FORMAT = 1
RECORD = "result.json"
FILES = ("mask.nii.gz", "nodules.csv", "report.html", "seg.dcm", "sr.dcm")


def source_id(scan: PathLike, series: str = "") -> str:
    """Tells scans apart without giving away their paths."""
    return hashlib.sha256(repr((str(Path(scan).resolve()), series)).encode()).hexdigest()[:16]


def result_folder(output_dir: PathLike, scan: PathLike, series: str = "", shared_name: bool = False) -> Path:
    """`output_dir/<scan name>`, with a suffix if that name is shared or holds anything but this scan's result."""
    folder, source = Path(str(output_dir), scan_name(scan)), source_id(scan, series)
    if (folder / RECORD).is_file():
        try:
            taken = read_json(folder / RECORD)["source"] != source
        except (InputError, KeyError, TypeError):
            taken = True
    else:
        taken = folder.is_file() or any((folder / name).exists() for name in FILES)
    suffixed = folder.with_name(f"{folder.name}-{source[:8]}")
    return suffixed if taken or shared_name or suffixed.exists() else folder


@contextmanager
def staged(folder: Path, record: dict[str, Any]) -> Iterator[Path]:
    """Yield a hidden folder to write into. Its files and `record` replace the result only if the block finishes."""
    staging = folder.with_name(f".partial-{record['source']}-{uuid.uuid4().hex[:8]}")
    try:
        for left_by_a_kill in folder.parent.glob(f".partial-{record['source']}-*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        staging.mkdir(parents=True)
        yield staging
        files = sorted(path.name for path in staging.iterdir())
        write_json(staging / RECORD, {"format": RESULT_FORMAT, **record, "files": files})
        if not folder.exists():
            staging.rename(folder)
            return
        # Other files in the folder are the user's, and stay. Until the last step, the record says "unfinished".
        write_json(folder / RECORD, {"format": RESULT_FORMAT, "source": record["source"]})
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
        for name in (*files, RECORD):
            (staging / name).replace(folder / name)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def read_result(folder: Path) -> dict[str, Any]:
    """The record of a finished result."""
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not a scan's result folder: it has no {RECORD}")
    record = read_json(folder / RECORD)
    if not isinstance(record, dict) or record.get("format") != RESULT_FORMAT:
        raise InputError(f"{folder / RECORD} is not of format {RESULT_FORMAT}: it may be from a newer release")
    if "nodules" not in record:
        raise InputError(f"{folder} is unfinished: segment that scan again")
    return record
