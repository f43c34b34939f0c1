"""The scans of a cohort, each with its prompts."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt
from lungct.files import read_json
from lungct.prompts.csv_files import prompts_from_rows
from lungct.prompts.detector import detection_prompts
from lungct.prompts.files import expecting_prompts
from lungct.prompts.paths import listed_path
from lungct.results.folder import RECORD
from lungct.results.identity import Source
from lungct.scans.read import ITK_SUFFIXES, NIFTI_SUFFIXES
from lungct.tables import Row, read_table


@dataclass(frozen=True)
class Job:
    """One scan. `listed` is its path as the list gives it."""

    image: Path
    listed: str
    series: str
    prompts: list[Prompt]

    @property
    def source(self) -> Source:
        return Source(self.image, self.series)


def file_stamps(path: Path) -> list[tuple[str, int, int, int]]:
    """Changes whenever one of a scan's files does, even if the new file keeps the old one's size and date."""
    if not path.exists():
        return []
    files = [path]
    if path.is_dir():
        results = {record.parent for record in path.rglob(RECORD)}
        files = [file for file in sorted(path.rglob("[!.]*")) if file.parent not in results and file.suffix != ".csv"]
    elif path.suffix.lower() in ITK_SUFFIXES:
        from lungct.scans.itk_files import data_file

        files.append(data_file(path)[0])
    elif not path.name.lower().endswith(NIFTI_SUFFIXES):  # One slice of a DICOM series.
        files = sorted(path.parent.iterdir())
    stats = [(file.name, file.stat()) for file in files if file.is_file()]
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def read_cohort(path: Path, min_score: float) -> list[Job]:
    """In the order of first mention. A scan's rows need not be together."""
    listed: dict[Path, str] = {}
    prompts: dict[tuple[Path, str], list[Prompt]] = defaultdict(list)

    def scan(text: str) -> Path:
        image = listed_path(text, path)
        listed.setdefault(image, text)
        return image

    if path.suffix.lower() == ".json":
        with expecting_prompts(path):
            for result in read_json(path):
                prompts[scan(result["image"]), ""] += detection_prompts(result, min_score)
    else:
        rows: dict[tuple[Path, str], list[Row]] = defaultdict(list)
        for row in read_table(path, [("image", "x", "y", "z")]):
            rows[scan(row.required("image")), row.text("series")].append(row)
        prompts = {key: prompts_from_rows(group) for key, group in rows.items()}
    if not prompts:
        raise InputError(f"{path} lists no scans")
    return [Job(image, listed[image], series, found) for (image, series), found in prompts.items()]
