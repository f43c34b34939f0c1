"""LIDC-IDRI as it is downloaded: folders of DICOM slices, and XML."""

from __future__ import annotations

from argparse import Namespace
from functools import partial

from custom_nets.errors import InputError
from custom_nets.scan import Scan
from lungct.scans.dicom_headers import read_header
from lungct.scans.dicom_info import DicomInfo
from nodule_tools.prepare.case import Case, Faults, Readings, find_files
from nodule_tools.prepare.lidc_xml import SeriesAnnotations, read_annotations
from nodule_tools.prepare.outlines import lidc_nodules


def _nodules(series: SeriesAnnotations, scan: Scan) -> list[Readings]:
    assert isinstance(scan.info, DicomInfo)
    slices = {str(image.header.get("SOPInstanceUID")): round(image.k) for image in scan.info.images}
    return lidc_nodules(series, scan.grid, slices)


def find_cases(args: Namespace, faults: Faults) -> list[Case]:
    annotations = read_annotations(args.xml or args.source, faults)
    first_slices = {path.parent: path for path in reversed(find_files(args.source, "*.[dD][cC][mM]"))}
    cases: dict[str, Case] = {}
    for folder, path in sorted(first_slices.items()):
        with faults.noting():
            found = read_header(path)
            if found is None or found.header.get("Modality") != "CT":
                continue
            uid, patient = str(found.header.get("SeriesInstanceUID")), str(found.header.get("PatientID", ""))
            if uid not in annotations:
                raise InputError(f"{folder} has no annotation XML for its series {uid}: pass --xml")
            cases[uid] = Case(f"{patient}_{uid[-8:]}", folder, partial(_nodules, annotations[uid]), patient, uid)
    return list(cases.values())
