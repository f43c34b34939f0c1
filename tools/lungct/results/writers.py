"""The files that are made from a scan's findings."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from custom_nets.scan import Scan
from lungct.bundle import FinderRun
from lungct.results.finding import Finding, label_masks, located
from lungct.results.folder import MASK, REPORT, TABLE
from lungct.results.mask_file import write_mask
from lungct.results.overview import projections
from lungct.results.pages import render
from lungct.results.pictures import Painter
from lungct.results.table import columns_for, nodule_row
from lungct.scans.dicom_info import DicomInfo
from lungct.tables import write_table

logger = logging.getLogger(__name__)


def write_files(
    folder: Path, scan: Scan, findings: Sequence[Finding], notes: Sequence[str], search: FinderRun | None
) -> tuple[tuple[Finding, ...], tuple[str, ...]]:
    """Returns the findings with their locations and pictures, and a note on any DICOM file that could not be made."""
    findings = located(findings, scan)
    rows = [nodule_row(finding) for finding in findings]
    write_mask(folder / MASK, label_masks(findings), scan.grid, scan.info.placed)
    write_table(folder / TABLE, columns_for(rows), rows)
    file_notes = _write_dicom(folder, scan, [finding for finding in findings if finding.shown_mask])
    for note in file_notes:
        logger.warning("%s", note)
    painters = [f.point_lps and Painter(scan, f.point_lps, f.mask, f.measurements) for f in findings]
    planes = [painter.three_planes() if painter else [] for painter in painters]
    page = render(
        "report.html",
        nodules=list(zip(rows, planes, [p.every_slice() if p else [] for p in painters], strict=True)),
        search=search,
        overview=projections(scan, findings),
        notes=[*notes, *file_notes],
        models=list(dict.fromkeys(finding.model for finding in findings if finding.model)),
        spacing_mm=scan.grid.spacing_mm.tolist(),
    )
    (folder / REPORT).write_text(page, encoding="utf-8")
    return tuple(replace(f, picture=p[0]) if p else f for f, p in zip(findings, planes, strict=True)), file_notes


def _write_dicom(folder: Path, scan: Scan, findings: Sequence[Finding]) -> tuple[str, ...]:
    if not (isinstance(scan.info, DicomInfo) and findings):
        return ()
    try:
        # Imported here because MONAI Label's pydicom 2 cannot load highdicom.
        from lungct.results.dicom.files import write_dicom

        return tuple(write_dicom(folder, scan, findings))
    except Exception as error:  # The mask and the table matter more. The message may quote a patient's header.
        return (f"Not every DICOM file could be made ({type(error).__name__}). The mask and the table are whole.",)
