"""Results that a person has reviewed."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from pathlib import Path

from custom_nets.errors import InputError
from custom_nets.scan import Scan
from lungct.results.cohort_table import listed_cell
from lungct.results.finding import Finding
from lungct.results.folder import RECORD
from lungct.results.identity import content_digest
from lungct.results.places import likely_sources
from lungct.results.scan_result import ScanResult
from lungct.scans.dicom_series import find_series
from lungct.tracking.course import list_courses
from nodule_tools.prepare.case import Case, Faults, Readings, Review


def _accepted(result: ScanResult) -> list[Finding]:
    return [finding for finding in result.findings if finding.decision == "accepted" and finding.mask]


def _nodules(result: ScanResult, folder: Path, scan: Scan) -> list[Readings]:
    if not result.is_of(scan, content_digest(scan), result.scan.place):
        raise InputError(f"the scan of {folder} has changed since it was reviewed")
    return [[finding.mask] for finding in _accepted(result) if finding.mask]


def _origin(finding: Finding) -> dict[str, object]:
    by_model = finding.model is not None and finding.made_by != "import"
    return {
        "model_labelled": by_model,
        "made_by": finding.made_by,
        **({"model": str(finding.model)} if by_model else {}),
    }


def _review(result: ScanResult) -> Review:
    """A deleted finding may have been a nodule with a bad outline, so it is no negative."""
    unsure = [f.mask for f in (*(f for f in result.findings if not f.decision), *result.deleted) if f.mask]
    return Review(
        origins=list(map(_origin, _accepted(result))),
        rejected=[finding.mask for finding in result.findings if finding.mask and finding.decision == "rejected"],
        unsure=unsure,
        searched=result.search is not None,
    )


def find_cases(args: Namespace, faults: Faults) -> list[Case]:
    courses = list_courses(args.source)
    tracked = {visit.folder: course.patient or course.name for course in courses for visit in course.visits}
    cases = []
    for folder in sorted(record.parent for record in args.source.glob(f"*/{RECORD}")):
        with faults.noting():
            result = ScanResult.load(folder)
            if not any(finding.decision and finding.mask for finding in result.findings):
                continue
            source = next(likely_sources(folder, result.scan.place, [args.scans] if args.scans else []), None)
            if source is None:
                raise InputError(f"the scan of {folder} is not where it was: give its folder as --scans")
            image = Path(source.path)
            stated = find_series(image, source.series)[0].text("PatientID") if image.is_dir() else ""
            patient = listed_cell(folder, "patient") or stated or tracked.get(folder.name, "")
            nodules = partial(_nodules, result, folder)
            cases.append(Case(folder.name, image, nodules, patient, source.series, review=_review(result)))
    if not cases and not faults:
        raise InputError(f"{args.source} holds no accepted or rejected nodule: review them with `nodules view` first")
    return cases
