"""Writing the DICOM files, each of which may fail without the others."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

from pydicom import Dataset

from custom_nets.scan import Scan
from lungct.files import atomic_path
from lungct.results.dicom.report import make_report
from lungct.results.dicom.seg import make_seg
from lungct.results.dicom.segment import Segment
from lungct.results.dicom.source import Source
from lungct.results.finding import Finding
from lungct.scans.dicom_info import DicomInfo
from lungct.silence import without_warnings


def write_dicom(folder: Path, scan: Scan, findings: Sequence[Finding]) -> list[str]:
    """`seg.dcm`, `rtstruct.dcm` and `sr.dcm`. Returns a note on each that is missing or lacks something."""
    assert isinstance(scan.info, DicomInfo)
    masks = [(finding, finding.mask.trimmed()) for finding in findings if finding.mask]
    segments = [Segment(number, *pair) for number, pair in enumerate(masks, start=1)]
    notes = []

    def write(name: str, make: Callable[[], Dataset]) -> Dataset | None:
        try:
            dataset = make()
            with atomic_path(folder / name) as partial:
                dataset.save_as(partial, enforce_file_format=True)
        except Exception as error:  # Its message may quote the patient's header.
            notes.append(f"{name} could not be made ({type(error).__name__}). The mask and the table are whole.")
            return None
        return dataset

    def rtstruct() -> Dataset:
        from lungct.results.dicom.rtstruct import make_rtstruct  # Without shapely, the other two can still be made.

        return make_rtstruct(source, segments)

    with without_warnings():  # pydicom and highdicom quote the values that they object to.
        middle_slice = scan.voxels[:, :, scan.voxels.shape[2] // 2]
        source = Source(scan.grid, scan.info, hashlib.sha256(middle_slice.tobytes()).hexdigest())
        seg = write("seg.dcm", lambda: make_seg(source, segments))
        write("rtstruct.dcm", rtstruct)
        if seg is None:
            notes.append("sr.dcm could not be made, since it refers to seg.dcm.")
        else:
            write("sr.dcm", lambda: make_report(source, segments, seg))
    if not source.images:
        notes.append("The slices have no UIDs of their own, so the DICOM files are tied to the scan by position alone.")
    return notes
