"""Any folder of images with masks."""

from __future__ import annotations

import re
from argparse import Namespace
from functools import partial
from pathlib import Path

from custom_nets.scan import Scan
from lungct.scans.dicom_series import find_series
from lungct.scans.read import VOLUME_SUFFIXES, scan_name
from lungct.training.datalist import load_splits
from lungct.training.labels import read_label, split_nodules
from nodule_tools.prepare.case import Case, Faults, Readings

IMAGE_FOLDERS, MASK_FOLDERS = ("images", "imagesTr"), ("labels", "masks", "labelsTr")
MASK_SUFFIX = re.compile(r"[_.-](mask|label|seg)$", re.IGNORECASE)


def _nodules(mask: Path, scan: Scan) -> list[Readings]:
    return [[nodule] for nodule in split_nodules(read_label(mask, scan.grid), scan.grid)]


def _volumes(source: Path, folders: tuple[str, ...]) -> list[Path]:
    """Files and, in a folder of images, DICOM folders."""
    paths = [path for name in folders for path in sorted((source / name).glob("[!.]*"))]
    return [p for p in paths if p.name.lower().endswith(VOLUME_SUFFIXES) or (p.is_dir() and folders == IMAGE_FOLDERS)]


def find_cases(args: Namespace, faults: Faults) -> list[Case]:
    images, masks = _volumes(args.source, IMAGE_FOLDERS), _volumes(args.source, MASK_FOLDERS)
    if not images:
        beside = _volumes(args.source, (".",))
        images = [path for path in beside if not MASK_SUFFIX.search(scan_name(path))]
        masks += [path for path in beside if path not in images]
    by_name: dict[str, Path] = {}
    for mask in masks:
        if (first := by_name.setdefault(MASK_SUFFIX.sub("", scan_name(mask)), mask)) != mask:
            faults.append(f"{mask} and {first} are masks of the same image")
    patients = {}
    if (args.source / "dataset.json").exists():
        patients = {e["image"]: str(e.get("patient", "")) for split in load_splits(args.source).values() for e in split}
    cases = []
    for image in images:
        name = scan_name(image)
        mask_file = by_name.pop(name, None) or by_name.pop(name.removesuffix("_0000"), None)  # nnU-Net's suffix
        if mask_file is None:
            faults.append(f"{image} has no mask")
            continue
        with faults.noting():
            stated = str(find_series(image)[0].header.get("PatientID", "")) if image.is_dir() else ""
            cases.append(Case(name, image, partial(_nodules, mask_file), patients.get(str(image.resolve()), stated)))
    faults += [f"{mask} has no image" for mask in by_name.values()]
    return cases
