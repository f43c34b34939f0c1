"""One entry point for every kind of prompts file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt
from lungct.files import read_json
from lungct.prompts.csv_files import naming_scan, read_csv_prompts
from lungct.prompts.detector import detection_prompts
from lungct.prompts.slicer import markup_prompts, read_fcsv


@contextmanager
def expecting_prompts(path: Path) -> Iterator[None]:
    """Report JSON of the wrong shape as a fault in the file."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is neither Slicer markups nor a detector's result: {error!r}") from error


def read_prompts(
    path: Path, scan: Path | None, series_uid: str, frame: str, min_score: float, one_of_many: bool
) -> tuple[list[Prompt], str]:
    """This scan's prompts, and the frame that they are in: `frame` unless the file has its own."""
    if path.suffix.lower() not in (".json", ".fcsv"):
        return read_csv_prompts(path, scan, series_uid, one_of_many), frame
    content = read_json(path) if path.suffix.lower() == ".json" else None
    with expecting_prompts(path):
        if isinstance(content, list):
            mine = naming_scan([str(result["image"]) for result in content], path, scan)
            if not mine:
                raise InputError(f"{path} has no detections for the scan {scan}")
            return [
                p for result in content if result["image"] in mine for p in detection_prompts(result, min_score)
            ], "lps"
        prompts = read_fcsv(path) if content is None else markup_prompts(content, path)
    if one_of_many:
        raise InputError(f"{path} does not say which scan it belongs to: pass --image")
    if not prompts:
        raise InputError(f"{path} holds no placed points or boxes")
    return prompts, "lps"
