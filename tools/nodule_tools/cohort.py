"""The scans of a cohort, each with its prompts."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt
from lungct.files import read_json
from lungct.prompts.csv_files import listed_path, prompts_from_rows
from lungct.prompts.detector import detection_prompts
from lungct.prompts.files import expecting_prompts
from lungct.results.folder import result_folder
from lungct.scans.read import ITK_SUFFIXES, NIFTI_SUFFIXES, scan_name
from lungct.tables import Row, read_table


@dataclass(frozen=True)
class Job:
    """One scan. `listed` is its path as the list gives it."""

    image: Path
    listed: str
    series: str
    prompts: list[Prompt]
    folder: Path

    def file_stamps(self) -> list[tuple[str, int, int]]:
        """Changes whenever one of the scan's files does."""
        if not self.image.exists():
            return []
        files = [self.image]
        if self.image.is_dir():
            files = [file for file in sorted(self.image.rglob("*")) if not file.is_relative_to(self.folder)] or files
        elif self.image.suffix.lower() in ITK_SUFFIXES:
            from lungct.scans.itk_files import data_file

            files.append(data_file(self.image)[0])
        elif not self.image.name.lower().endswith(NIFTI_SUFFIXES):  # One slice of a DICOM series.
            files = sorted(self.image.parent.iterdir())
        return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def read_cohort(path: Path, out: Path, min_score: float) -> list[Job]:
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
    names = Counter(scan_name(image).casefold() for image, _ in prompts)
    return [
        Job(
            image,
            listed[image],
            series,
            found,
            result_folder(out, image, series, names[scan_name(image).casefold()] > 1),
        )
        for (image, series), found in prompts.items()
    ]
