"""LNDb: MHD scans, a mask for each reader, and a table that joins the readers' findings."""

from __future__ import annotations

import re
from argparse import Namespace
from collections import defaultdict
from functools import partial
from pathlib import Path

from custom_nets.errors import InputError
from custom_nets.geometry import Patch
from custom_nets.scan import Scan
from lungct.tables import Row, read_table
from lungct.training.labels import read_label
from nodule_tools.prepare.case import Case, Faults, Readings, find_files

#: For each reader's mask file, the value there of each nodule that the reader found.
Findings = dict[Path, dict[int, int]]


def _whole_numbers(row: Row, column: str) -> list[int]:
    parts = [part.strip() for part in row.text(column).split(",")]
    if not all(part.isdecimal() for part in parts):
        raise InputError(f'{row.where}: {column} must be whole numbers such as "1,2", but is {row.text(column)!r}')
    return [int(part) for part in parts]


def _findings(name: str, rows: list[Row], files: dict[str, Path]) -> Findings:
    findings: Findings = defaultdict(dict)
    for nodule, row in enumerate(rows):
        readers, values = _whole_numbers(row, "radid"), _whole_numbers(row, "radfindingid")
        if len(readers) != len(values):
            raise InputError(f"{row.where}: RadID and RadFindingID must list as many numbers")
        for reader, value in zip(readers, values, strict=True):
            if f"{name}_rad{reader}" not in files:
                raise InputError(f"{row.where}: the mask {name}_rad{reader}.mhd is missing")
            findings[files[f"{name}_rad{reader}"]][nodule] = value
    return findings


def _nodules(findings: Findings, scan: Scan) -> list[Readings]:
    """A finding under 3 mm has no mask, and is left out."""
    nodules = defaultdict(list)
    for path, values in findings.items():
        label = read_label(path, scan.grid)
        for nodule, value in values.items():
            if (mask := label == value).any():
                part = Patch(scan.grid.whole, mask).trimmed()
                nodules[nodule].append(Patch(part.region, part.values.copy()))
    return [nodules[nodule] for nodule in sorted(nodules)]


def find_cases(args: Namespace, faults: Faults) -> list[Case]:
    tables = find_files(args.source, "trainNodules_gt.csv")
    if not tables:
        raise InputError(f"{args.source} holds no trainNodules_gt.csv")
    rows = defaultdict(list)
    for row in read_table(tables[0], [("LNDbID", "RadID", "RadFindingID", "Nodule")]):
        if row.number("nodule"):
            rows[f"LNDb-{int(row.number('lndbid')):04d}"].append(row)
    files, cases = {path.stem: path for path in find_files(args.source, "LNDb-*.mhd")}, []
    for name, path in files.items():
        if re.fullmatch(r"LNDb-\d+", name) and name in rows:
            with faults.noting():
                cases.append(Case(name, path, partial(_nodules, _findings(name, rows[name], files)), patient=name))
    return cases
