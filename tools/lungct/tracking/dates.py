"""When a scan was made."""

from __future__ import annotations

import re
from datetime import date
from pathlib import Path

from custom_nets.errors import InputError
from lungct.results.identity import Source
from lungct.scans.read import VOLUME_SUFFIXES

YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d))(?:[T ]\d\d?:\d\d.*)?")


def parse_date(text: str) -> date:
    """The year must come first: 03/04/2025 is March in one country and April in another."""
    try:
        if match := YEAR_FIRST.fullmatch(text.strip()):
            return date(*(int(part) for part in match.groups() if part))
    except ValueError:
        pass
    raise InputError(f"a date is year, month and day, such as 2025-01-31, but this is {text!r}")


def scan_date(source: Source) -> date:
    """From a DICOM header, without reading the pixels."""
    path, text = Path(source.path), ""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir() or not path.name.lower().endswith(VOLUME_SUFFIXES):
        from lungct.scans.dicom_series import choose_series

        text = choose_series(path, source.series).first.date
    try:
        return parse_date(text)
    except InputError:
        raise InputError(f"{path} does not say when it was made: give --dates, or a `date` column in a list") from None
