"""Outlines from other programs as findings, and how a model's outlines agree with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from custom_nets.geometry import Grid
from custom_nets.scan import Scan
from custom_nets.segmentation.coverage import coverage_notes
from lungct.outlines.choice import EmptyMaskError
from lungct.outlines.read import read_outlines
from lungct.results.finding import Finding, distinct
from lungct.results.merge import clear_of, merge


@dataclass(frozen=True)
class MaskFile:
    """`id` names its nodule, if it has only one. `list_row` is the row of a cohort's list that gives it."""

    path: Path
    structure: str = ""
    id: str = ""
    list_row: int = 0


def import_outlines(
    files: Sequence[MaskFile], scan: Scan, may_be_empty: bool = False
) -> tuple[list[Finding], list[str]]:
    """The files' nodules, not yet measured, and notes on the files. Where two files overlap, the first wins."""
    findings: list[Finding] = []
    notes: list[str] = []
    for file in files:
        try:
            outlines, before = read_outlines(file.path, scan, file.structure), list(findings)
        except EmptyMaskError:
            if not may_be_empty:
                raise
            notes.append("A mask is empty.")  # In a cohort, that is how a scan without nodules is marked.
            continue
        notes += outlines.notes
        for outline in outlines.nodules:
            doubts = (*outline.doubts, *coverage_notes(scan, outline.mask))
            finding = Finding(
                id=file.id if file.id and len(outlines.nodules) == 1 else outline.name,
                value=len(findings) + 1,
                status="review" if doubts else "ok",
                note="; ".join(doubts),
                mask=outline.mask,
                made_by="import",
                list_row=file.list_row,
            )
            findings.append(clear_of(finding, before))
    return list(distinct(findings)), notes


def scored(imported: Sequence[Finding], outlined: Sequence[Finding], grid: Grid) -> list[Finding]:
    """The imported findings, each with its agreement with the model's answer to a prompt on it.

    The answer to a prompt that is on none of them is a finding of its own.
    """
    findings = merge(imported, outlined, grid).findings
    alone = "no imported outline is at this prompt"
    return [
        replace(f, status="review", note="; ".join(filter(None, (f.note, alone))))
        if imported and f.made_by == "model" and f.mask
        else f
        for f in findings
    ]
