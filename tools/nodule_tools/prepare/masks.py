"""Any folder of images with masks."""

from __future__ import annotations

import logging
import re
from argparse import Namespace
from collections import defaultdict
from functools import partial
from pathlib import Path

from custom_nets.scan import Scan
from lungct.outlines.choice import EmptyMaskError
from lungct.outlines.read import read_outlines
from lungct.scans.dicom_series import find_series
from lungct.scans.read import VOLUME_SUFFIXES, scan_name
from lungct.training.datalist import load_splits
from nodule_tools.prepare.case import Case, Faults, Readings

IMAGE_FOLDERS, MASK_FOLDERS = ("images", "imagesTr"), ("labels", "masks", "labelsTr")
MASK_SUFFIX = re.compile(r"[_.-](mask|label|seg|rtstruct|rtss)$", re.IGNORECASE)

logger = logging.getLogger(__name__)


def _nodules(mask: Path, structure: str, scan: Scan) -> list[Readings]:
    try:
        found = read_outlines(mask, scan, structure)
    except EmptyMaskError:  # A scan with no nodule.
        return []
    for note in (*found.notes, *(f"{nodule.name}: {doubt}" for nodule in found.nodules for doubt in nodule.doubts)):
        logger.warning("%s: %s", mask, note)
    return [[nodule.mask] for nodule in found.nodules]


def _entries(source: Path, folders: tuple[str, ...]) -> list[Path]:
    return [path for name in folders for path in sorted((source / name).glob("[!.]*"))]


def _is_volume(path: Path) -> bool:
    return path.name.lower().endswith(VOLUME_SUFFIXES)


def _is_mask(path: Path) -> bool:
    return path.is_file() and (_is_volume(path) or path.suffix.lower() == ".dcm")


def _images_and_masks(source: Path) -> tuple[list[Path], list[Path]]:
    """In folders of their own, or side by side with a suffix on each mask's name."""
    images = [path for path in _entries(source, IMAGE_FOLDERS) if _is_volume(path) or path.is_dir()]
    masks = list(filter(_is_mask, _entries(source, MASK_FOLDERS)))
    if not images:
        beside = _entries(source, (".",))
        masks += [path for path in beside if _is_mask(path) and MASK_SUFFIX.search(scan_name(path))]
        masked = {MASK_SUFFIX.sub("", scan_name(mask)) for mask in masks}
        images = [p for p in beside if p not in masks and (p.name in masked if p.is_dir() else _is_volume(p))]
    return images, masks


def find_cases(args: Namespace, faults: Faults) -> list[Case]:
    images, masks = _images_and_masks(args.source)
    by_name = defaultdict(list)
    for mask in masks:
        by_name[MASK_SUFFIX.sub("", scan_name(mask))].append(mask)
    patients = {}
    if (args.source / "dataset.json").exists():
        patients = {e["image"]: str(e.get("patient", "")) for split in load_splits(args.source).values() for e in split}
    cases = []
    for image in images:
        name = scan_name(image)
        own = by_name.pop(name, []) + by_name.pop(name.removesuffix("_0000"), [])  # nnU-Net's suffix
        if len(own) != 1:
            faults.append(
                f"{image} has {len(own)} masks: {', '.join(map(str, own))}" if own else f"{image} has no mask"
            )
            continue
        with faults.noting():
            stated = str(find_series(image)[0].header.get("PatientID", "")) if image.is_dir() else ""
            nodules = partial(_nodules, own[0], getattr(args, "structure", ""))
            cases.append(Case(name, image, nodules, patients.get(str(image.resolve()), stated)))
    faults += [f"{mask} has no image" for left in by_name.values() for mask in left]
    return cases
