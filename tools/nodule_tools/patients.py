"""Tracking a cohort's patients, once each of their scans has its own result."""

from __future__ import annotations

from collections.abc import Sequence

from lungct.results.identity import digest
from lungct.results.store import Stored
from lungct.tracking.course import list_courses
from lungct.tracking.dates import parse_date, scan_date
from nodule_tools.cohort import Job
from nodule_tools.tracker import Appointment, Tracker


def by_patient(jobs: Sequence[Job]) -> list[list[int]]:
    """The indices of each patient's jobs. One that names no patient is alone."""
    groups: dict[object, list[int]] = {}
    for index, job in enumerate(jobs):
        groups.setdefault(job.patient or index, []).append(index)
    return list(groups.values())


class Patients:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.finished = {course.request for course in list_courses(tracker.store.out)}

    def track(self, jobs: Sequence[Job], results: Sequence[Stored]) -> None:
        visits = [
            Appointment(job.source, parse_date(job.date) if job.date else scan_date(job.source), searched=job.finds)
            for job in jobs
        ]
        work = [(one.folder.name, one.result.request, visit.date) for one, visit in zip(results, visits, strict=True)]
        tracker = self.tracker
        request = digest(jobs[0].patient, work, tracker.segmenter.finder.settings_id, tracker.min_score)
        untracked = any(finding.mask and not finding.track for one in results for finding in one.result.findings)
        if request not in self.finished or untracked:
            tracker(visits, jobs[0].patient, request)
