"""What the page is told. static/types.d.ts describes the same shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from lungct.results.finding import Finding
from lungct.results.folder import RECORD
from lungct.results.scan_result import ScanResult
from lungct.results.table import nodule_row
from lungct.tracking.comparison import Comparison
from lungct.tracking.course import list_courses
from nodule_viewer.library import Entry, Library
from nodule_viewer.planes import Planes
from nodule_viewer.session import Session
from nodule_viewer.workspace import Workspace

Reply = dict[str, Any]

IN_COHORT = ("id", "status", "note", "decision", "made_by", "volume_mm3", "mean_diameter_mm", "type", "side", "score")


def nodule(finding: Finding, planes: Planes | None) -> Reply:
    reply = {**nodule_row(finding), "value": finding.value, "track": finding.track}
    if planes is None:
        return reply
    found, prompt = finding.measurements, finding.prompt
    centre = np.mean(found.long_axis, axis=0) if found and found.long_axis else finding.point_lps
    return reply | {
        "centre": None if centre is None else planes.voxel(centre),
        "mask": finding.mask and planes.runs(finding.mask),
        "axes": planes.voxel([found.long_axis, found.short_axis]) if found and found.long_axis else [],
        "included": planes.voxel(prompt.include_lps if prompt else ()),
        "excluded": planes.voxel(prompt.exclude_lps if prompt else ()),
    }


def status(workspace: Workspace, session: Session) -> Reply:
    """`revision` changes whenever the result does, in whichever program."""
    folder, saver = session.folder, workspace.saver
    files = [folder / RECORD, folder / "mask.nii.gz"] if folder else []
    return {
        "revision": " ".join(str(file.stat().st_mtime_ns) for file in files if file.exists()),
        "writing": saver.is_busy(folder),
        "saveError": saver.errors.get(folder, "") if folder else "",
    }


def findings(result: ScanResult, planes: Planes | None) -> Reply:
    return {
        "nodules": [nodule(finding, planes) for finding in result.findings],
        "notes": [*result.notes, *result.file_notes],
        "searched": result.search is not None,
    }


def state(workspace: Workspace, session: Session) -> Reply:
    before = status(workspace, session)
    reply = findings(workspace.result(session), session.planes)
    history = {"canUndo": bool(session.done), "canRedo": bool(session.undone)}
    return {**reply, **status(workspace, session), "revision": before["revision"], **history}


def _summary(entry: Entry) -> Reply:
    rows = [(finding, nodule_row(finding)) for finding in entry.result.findings] if entry.result else []
    return {
        "key": entry.key,
        "name": entry.name,
        "error": entry.error,
        "searched": bool(entry.result and entry.result.search),
        "nodules": [{"value": finding.value, **{name: row[name] for name in IN_COHORT}} for finding, row in rows],
    }


def cohort(library: Library) -> Reply:
    courses = [
        {"name": course.name, "patient": course.patient, "scans": [visit.folder for visit in course.visits]}
        for course in list_courses(library.out)
    ]
    return {"scans": list(map(_summary, library.entries())), "given": len(library.given), "courses": courses}


def follow_up(comparison: Comparison, library: Library) -> Reply:
    course = comparison.course
    return {
        "patient": course.patient,
        "notes": course.notes,
        "visits": [
            {"key": library.key_of(library.out / v.folder), "name": v.folder, "day": v.day} for v in course.visits
        ],
        "nodules": [
            {
                "id": history.id,
                "track": next(finding.track for finding in history.findings if finding),
                "ids": [finding and finding.id for finding in history.findings],
                "rows": history.rows,
            }
            for history in comparison.histories
        ],
    }
