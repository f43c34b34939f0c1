"""CSV tables, read as spreadsheets save them and written so that text stays text."""

from __future__ import annotations

import csv
import io
import itertools
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from custom_nets.errors import InputError
from lungct.files import PathLike, atomic_path

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|median|count)(\s*[:(].*|\s+\d.*)?", re.IGNORECASE)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    """One row of a table.

    Attributes:
        cells: by their column's name in lower case without spaces.
        where: its file and line, for error messages.
        original: the cells by their column's name as the user wrote it.
    """

    cells: dict[str, str]
    where: str
    original: dict[str, str] = field(default_factory=dict)

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def required(self, column: str) -> str:
        if not self.text(column):
            raise InputError(f"{self.where}: {column} is empty")
        return self.text(column)

    def number(self, column: str) -> float:
        """A coordinate or size. These are too small for thousands separators, so a lone comma is a decimal one."""
        text = self.text(column).replace("\N{MINUS SIGN}", "-")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or "_" in text:
            raise InputError(f"{self.where}: {column} must be a plain number such as -172.5, but is {text!r}")
        return value


def read_text(path: PathLike) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error


def _column_name(cell: str) -> str:
    return re.sub(r"\s|[(\[]mm[)\]]", "", cell.casefold())


def _records(text: str, delimiter: str, where: Callable[[int], str]) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its cells. An unclosed quote would swallow the rows after it, so it is an error."""
    lines = io.StringIO(text + "\n").readlines()
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            if any("\n" in cell for cell in cells):
                list(
                    csv.reader(lines[start : reader.line_num], delimiter=delimiter, skipinitialspace=True, strict=True)
                )
            yield start + 1, cells
            start = reader.line_num
    except csv.Error as error:
        fault = "a quote is opened and not closed" if '"' in lines[start] else str(error)
        raise InputError(f"{where(start + 1)}: {fault}") from error


def split_line(line: str, where: str) -> list[str]:
    return next(_records(line, ",", lambda _: where))[1]


def read_table(path: PathLike, layouts: Sequence[Sequence[str]]) -> list[Row]:
    """The rows under the first line that names all the columns of one of the `layouts`."""
    text, faults = read_text(path), []
    for delimiter in ",;\t|":
        records = _records(text, delimiter, lambda number: f"{path}, line {number}")
        try:
            titles = next((cells for _, cells in itertools.islice(records, 51) if _is_header(cells, layouts)), None)
        except InputError as fault:
            faults.append(fault)
            continue
        if titles:
            return _without_totals(_rows(records, titles, path))
    wanted = " or ".join(",".join(layout) for layout in layouts[:5])
    raise faults[0] if len(faults) == 4 else InputError(f"{path} has no header line with the columns {wanted}")


def _is_header(cells: Sequence[str], layouts: Sequence[Sequence[str]]) -> bool:
    names = set(map(_column_name, cells))
    return any({name.casefold() for name in layout} <= names for layout in layouts)


def _rows(lines: Iterable[tuple[int, list[str]]], titles: list[str], path: PathLike) -> list[Row]:
    header = [_column_name(title) for title in titles]
    repeated = sorted({name for name in header if name and header.count(name) > 1})
    if repeated:
        raise InputError(f"{path} has more than one column named {repeated[0]}")
    rows, titles = [], [as_text(title) for title in titles]
    for number, cells in lines:
        cells = [as_text(cell) for cell in cells] + [""] * (len(header) - len(cells))
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells under {len(header)} columns. "
                "If numbers have decimal commas, separate the columns with semicolons"
            )
        if any(cells) and [_column_name(cell) for cell in cells] != header:
            original = {title: cell for title, cell in zip(titles, cells, strict=False) if title}
            rows.append(Row(dict(zip(header, cells, strict=False)), f"{path}, line {number}", original))
    return rows


def _without_totals(rows: list[Row]) -> list[Row]:
    while len(rows) > 1 and SUMMARY.fullmatch(next(filter(None, rows[-1].cells.values()), "")):
        logger.warning("%s: passed over, as a row of totals", rows.pop().where)
    return rows


def _looks_like_formula(text: str) -> bool:
    """Also behind apostrophes, so that adding one can be undone."""
    text = text.lstrip("'")
    return text.startswith(FORMULA_STARTS) or text.lstrip().startswith(FORMULA_STARTS)


def as_text(cell: str) -> str:
    cell = cell.replace("\N{NO-BREAK SPACE}", " ").strip()
    return cell.removeprefix("'").strip() if _looks_like_formula(cell) else cell


def as_cell(value: Any) -> Any:
    if isinstance(value, str) and _looks_like_formula(value):
        return "'" + value
    return "" if isinstance(value, float) and math.isnan(value) else value


def write_table(path: PathLike, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_cell, columns))
        writer.writerows([as_cell(row.get(column)) for column in columns] for row in rows)
