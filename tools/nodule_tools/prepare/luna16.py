"""LUNA16: MHD scans and a table of centres, with the outlines from LIDC's XML."""

from __future__ import annotations

from argparse import Namespace
from collections import defaultdict
from functools import partial

import numpy as np

from custom_nets.errors import InputError
from custom_nets.scan import Scan
from lungct.tables import Row, read_table
from nodule_tools.prepare.case import Case, Faults, Readings, find_files
from nodule_tools.prepare.lidc_xml import SeriesAnnotations, read_annotations
from nodule_tools.prepare.outlines import lidc_nodules


def _nodules(rows: list[Row], series: SeriesAnnotations, scan: Scan) -> list[Readings]:
    """The outlined nodule nearest to each row's centre. A sphere is no substitute for one that is missing."""
    outlined = lidc_nodules(series, scan.grid, {})
    centres = [scan.grid.to_world(np.concatenate([mask.voxels() for mask in masks]).mean(axis=0)) for masks in outlined]
    chosen = {}
    for row in rows:
        gaps = [np.linalg.norm(centre - [row.number(f"coord{axis}") for axis in "xyz"]) for centre in centres]
        if min(gaps, default=np.inf) > max(row.number("diameter_mm") / 2, 3):
            raise InputError(f"{row.where}: {series.file} has no outline at this centre")
        chosen[np.argmin(gaps)] = outlined[np.argmin(gaps)]
    return list(chosen.values())


def find_cases(args: Namespace, faults: Faults) -> list[Case]:
    tables = find_files(args.source, "annotations.csv") or find_files(args.source, "*annotations.csv")
    if not tables:
        raise InputError(f"{args.source} holds no annotations.csv")
    rows = defaultdict(list)
    for row in read_table(tables[0], [("seriesuid", "coordX", "coordY", "coordZ", "diameter_mm")]):
        rows[row.text("seriesuid")].append(row)
    annotations = read_annotations(args.xml or args.source, faults)
    if not annotations:
        raise InputError("LUNA16 has no outlines of its own: give LIDC's annotation XML with --xml")
    lungs = {path.stem: path for path in find_files(args.lung_masks, "*.mhd")} if args.lung_masks else {}
    cases = []
    for path in find_files(args.source, "*.mhd"):
        # The lung masks have the scans' names.
        is_lung_mask = "seg-lungs" in path.parent.name or (path.stem in lungs and path.samefile(lungs[path.stem]))
        if is_lung_mask or path.stem not in rows:
            continue
        if path.stem not in annotations:
            faults.append(f"{path} has no annotation XML")
        elif args.lung_masks and path.stem not in lungs:
            faults.append(f"{path} has no lung mask in {args.lung_masks}")
        else:
            nodules = partial(_nodules, rows[path.stem], annotations[path.stem])
            cases.append(Case(path.stem, path, nodules, lung_mask=lungs.get(path.stem)))
    return cases
