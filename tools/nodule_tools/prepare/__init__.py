"""`nodules prepare`: from annotated scans to a training folder, split by patient."""

from __future__ import annotations

import importlib
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from custom_nets.errors import InputError
from lungct.files import move_in, read_json, write_json
from lungct.own_files import OwnFile
from lungct.scans.read import scan_name
from lungct.tables import read_table
from lungct.training.datalist import FILE_KEYS, SPLITS, Entry, patient_folds
from nodule_tools.prepare.case import Case, Faults
from nodule_tools.prepare.crops import write_crops

DATASET_FORMAT = 1


def _with_patients(cases: list[Case], table: Path, faults: Faults) -> list[Case]:
    patients = {scan_name(row.text("image")): row.text("patient") for row in read_table(table, [("image", "patient")])}
    cases = [replace(case, patient=patients.get(case.name) or case.patient) for case in cases]
    faults += [f"{case.image} has no patient in {table}" for case in cases if not case.patient]
    return [case for case in cases if case.patient]


def _report(faults: Faults, skip: bool) -> None:
    for fault in faults:
        print(f"{'skipped' if skip else 'fault'}: {fault}", file=sys.stderr)
    if faults and not skip:
        raise InputError(
            f"the data has {len(faults)} fault(s): fix them, or pass --skip-faulty to leave those scans out"
        )
    faults.clear()


def _has_nodule(entry: Entry) -> bool:
    return not entry.keys() & {"chest", "negatives"}


def split_by_patient(entries: list[Entry]) -> dict[str, list[Entry]]:
    """A tenth of the patients for testing, and a tenth for validation or, of fewer than 80, two.

    Three patients fill all three splits. Those with no nodule are dealt apart, so that no split has only them.
    """
    folds = patient_folds([entry["patient"] for entry in entries if _has_nodule(entry)], 10)
    names = {1: "validation", 2: "testing", **({6: "validation"} if len(folds) < 80 else {})}
    folds |= patient_folds([entry["patient"] for entry in entries if entry["patient"] not in folds], 10)
    splits: dict[str, list[Entry]] = {split: [] for split in SPLITS}
    for entry in entries:
        splits[names.get(folds[entry["patient"]], "training")].append(entry)
    return splits


def run(args: Namespace) -> None:
    listing, faults = args.out / "dataset.json", Faults()
    if not args.source.is_dir():
        raise InputError(f"{args.source} is not a folder")
    if args.lung_masks and args.kind != "luna16":
        raise InputError("--lung-masks is for luna16 only")
    if args.out.resolve() == args.source.resolve() or (listing.exists() and "prepared" not in read_json(listing)):
        raise InputError(f"{args.out} holds data that `nodules prepare` did not write: choose another --out")
    cases = importlib.import_module(f"{__name__}.{args.kind}").find_cases(args, faults)
    if (args.source / "patients.csv").exists():
        cases = _with_patients(cases, args.source / "patients.csv", faults)
    _report(faults, args.skip_faulty)
    if not cases:
        raise InputError(f"{args.source} holds no annotated {args.kind} scans: docs/training.md has the layouts")

    args.out.mkdir(parents=True, exist_ok=True)
    # An earlier data set stays as it is until the new one is complete.
    with TemporaryDirectory(prefix=".partial-", dir=args.out) as name:
        staging, entries = Path(name), []
        chests = patient_folds([case.name for case in cases], len(cases))
        for case in tqdm(cases, unit="scan", disable=None):
            with faults.noting():
                entries += write_crops(case, staging, args.min_readers, chests[case.name] < args.chests)
        _report(faults, args.skip_faulty)
        if not any(map(_has_nodule, entries)):
            raise InputError(f"the {len(cases)} scans in {args.source} have no outlined nodule")
        splits = split_by_patient(entries)
        write_json(staging / listing.name, {"prepared": {"format": DATASET_FORMAT, "kind": args.kind}, **splits})
        crops = dict.fromkeys(entry[key] for entry in entries for key in FILE_KEYS if key in entry)
        with OwnFile(listing, "").writing():
            move_in(staging, args.out, [*crops, listing.name])
    for split, members in splits.items():
        others = {"rejected findings": "negatives", "whole chests": "chest"}
        counts = {title: sum(key in entry for entry in members) for title, key in others.items()}
        nodules = [entry for entry in members if _has_nodule(entry)]
        more = "".join(f", {count} {title}" for title, count in counts.items() if count)
        print(f"{split}: {len(nodules)} nodules of {len({entry['patient'] for entry in nodules})} patients{more}")
    if by_model := sum(bool(entry.get("model_labelled")) for entry in entries):
        print(f"{by_model} of the outlines are model-labelled, and marked so. Scores against them flatter that model.")
    if not all(case.patient for case in cases):
        print("Each scan counts as a patient of its own. If some share one, list image,patient in SOURCE/patients.csv.")
    print(f"Wrote {listing}")
