"""CSV tables, read as spreadsheets save them and written so that text stays text."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from custom_nets.errors import InputError
from lungct.files import PathLike, atomic_path

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True)
class Row:
    """A row's cells by their column's name in lower case without spaces, and where it stands for error messages."""

    cells: dict[str, str]
    where: str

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


def read_table(path: PathLike, layouts: Sequence[Sequence[str]]) -> list[Row]:
    """The rows under the first line that names all the columns of one of the `layouts`."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                header = [_column_name(cell) for cell in cells]
                if any({name.casefold() for name in layout} <= set(header) for layout in layouts):
                    return _rows(((reader.line_num, cells) for cells in reader), header, path)
                if reader.line_num > 50:
                    break
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from error
    raise InputError(f"{path} has no header line with the columns {' or '.join(','.join(c) for c in layouts)}")


def _rows(lines: Iterable[tuple[int, list[str]]], header: list[str], path: PathLike) -> list[Row]:
    repeated = sorted({name for name in header if name and header.count(name) > 1})
    if repeated:
        raise InputError(f"{path} has more than one column named {repeated[0]}")
    rows = []
    for number, cells in lines:
        cells = [cell.replace("\N{NO-BREAK SPACE}", " ").strip() for cell in cells]
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells under {len(header)} columns. "
                "If numbers have decimal commas, separate the columns with semicolons"
            )
        if any(cells) and [_column_name(cell) for cell in cells] != header:
            rows.append(Row(dict(zip(header, cells, strict=False)), f"{path}, line {number}"))
    return rows


def _as_cell(value: Any) -> Any:
    if isinstance(value, str) and (value.startswith(FORMULA_STARTS) or value.lstrip().startswith(FORMULA_STARTS)):
        return "'" + value
    return "" if isinstance(value, float) and math.isnan(value) else value


def write_table(path: PathLike, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_as_cell(row.get(column)) for column in columns] for row in rows)
