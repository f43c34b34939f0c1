"""`nodules batch`: a cohort, resumable, in one process or under `torchrun`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path

import torch.distributed as dist
from tqdm import tqdm

import custom_nets
from custom_nets.errors import InputError, find_user_error, with_notes
from custom_nets.scan import Scan
from lungct.distributed import gather, rank, world_size
from lungct.results.cohort_table import cohort_table
from lungct.results.identity import digest
from lungct.results.imports import import_outlines, scored
from lungct.results.scan_result import ScanResult
from lungct.results.store import ResultStore, Stored
from lungct.results.table import Cells, columns_for, nodule_row
from lungct.tables import write_table
from lungct.tracking.comparison import ComparisonFiles
from nodule_tools.cohort import Job, file_stamps, read_cohort
from nodule_tools.error_rows import public_note
from nodule_tools.patients import Patients, by_patient
from nodule_tools.segment import load_segmenter
from nodule_tools.segmenter import Segmenter
from nodule_tools.tracker import Tracker
from nodule_tools.two_at_once import two_at_once

Rows = list[Cells]


class Batch:
    """Works through some of a cohort's scans."""

    def __init__(self, jobs: Sequence[Job], segmenter: Segmenter, out: Path, min_score: float | None = None) -> None:
        self.min_score = min_score
        self.segmenter, self.store = segmenter, ResultStore(out, [job.source for job in jobs])

    def __call__(self, jobs: Sequence[Job]) -> Iterator[Stored | Exception]:
        """Each scan's result or error."""
        return two_at_once(self._result, jobs)

    def _result(self, job: Job) -> Stored:
        """If the result of exactly this work is there, the scan is not read."""
        settings = (custom_nets.__version__, self.segmenter.bundle.settings_id, self.segmenter.saver.model)
        stamps = [file_stamps(path) for path in (job.image, *(mask.path for mask in job.masks))]
        masks = [replace(mask, path=Path(mask.path.name)) for mask in job.masks]
        request = digest(settings, job.frame, job.prompts, job.prompt_rows, masks, stamps)
        if job.finds:
            request = digest(request, self.segmenter.finder.settings_id, self.min_score)
        if stored := self.store.finished(job.source, request):
            return stored
        data = self.segmenter.read(
            {"image": job.image, "series": job.series, "prompts": job.prompts, "frame": job.frame}
        )
        scan = Scan.from_tensor(data["image"])
        if job.finds:
            findings, search = self.segmenter.search(scan, self.min_score)
            return self.store.add(job.source, scan, findings, request=request, search=search)
        imported, notes = import_outlines(job.masks, scan, may_be_empty=True)
        answers = zip(self.segmenter.outline(data), job.prompt_rows, strict=True)
        findings = scored(imported, [replace(finding, list_row=row) for finding, row in answers], scan.grid)
        return self.store.add(job.source, scan, findings, notes, request)


def _failure(error: Exception, whose: str, jobs: Sequence[Job], out: Path) -> Cells:
    cause = find_user_error(error)
    said = with_notes(cause) if cause else f"{type(error).__name__}: {with_notes(error)}"
    tqdm.write(f"error: {whose}: {said}", file=sys.stderr)
    inputs = {mask.path: "the mask" for job in jobs for mask in job.masks} | {job.image: "the scan" for job in jobs}
    return {"status": "error", "note": public_note(error, inputs, out)}


def _rows(job: Job, outcome: Stored | Exception, out: Path) -> Rows:
    if isinstance(outcome, Exception):
        failed = {"image": job.listed, **_failure(outcome, job.listed, [job], out)}
        names = [prompt.id or str(n) for n, prompt in enumerate(job.prompts, start=1)]
        asked = [*zip(names, job.prompt_rows, strict=True)] or [(m.id, m.list_row) for m in job.masks] or [("", 0)]
        return [{**job.cells(row), **failed, "id": name} for name, row in asked]
    place = {"image": job.listed, "folder": outcome.folder.name}
    note = "no findings" if job.finds else "the mask is empty" if job.masks else "the scan has no prompts"
    rows = [{**job.cells(finding.list_row), **place, **nodule_row(finding)} for finding in outcome.result.findings]
    return rows or [{**job.cells(0), **place, "status": "no nodule", "note": note}]


def _work(jobs: Sequence[Job], segmenter: Segmenter, args: Namespace) -> tuple[dict[int, Rows], Rows]:
    """The rows of this process's scans, by their index, and one for each of its patients who could not be tracked."""
    groups, batch = by_patient(jobs)[rank() :: world_size()], Batch(jobs, segmenter, args.out, args.min_score)
    mine = [jobs[index] for group in groups for index in group]
    interval = 0.2 if sys.stderr.isatty() else 30
    results = iter(tqdm(batch(mine), total=len(mine), unit="scan", disable=rank() > 0, mininterval=interval))
    patients = cache(lambda: Patients(Tracker(segmenter, batch.store, args.min_score, args.same_patient)))
    done, untracked = dict[int, Rows](), []
    for group in groups:
        own, outcomes = [jobs[index] for index in group], [next(results) for _ in group]
        stored = [outcome for outcome in outcomes if isinstance(outcome, Stored)]
        if len(group) > 1:
            try:
                if len(stored) < len(group):
                    raise InputError("one of the patient's scans failed")
                patients().track(own, stored)
                outcomes = [Stored(one.folder, ScanResult.load(one.folder)) for one in stored]
            except Exception as error:
                failure = _failure(error, f"patient {own[0].patient}", own, args.out)
                untracked.append({"patient": own[0].patient, "verdict": "unsure", **failure})
        done |= {index: _rows(jobs[index], outcome, args.out) for index, outcome in zip(group, outcomes, strict=True)}
    next(results, None)
    return done, untracked


def run(args: Namespace) -> int:
    table = cohort_table(args.out)
    if table.path.resolve() == args.list.resolve():
        raise InputError(f"the results' table would overwrite {args.list}: choose another --out")
    table.check()
    jobs, segmenter = read_cohort(args.list, args.min_score, args.frame, args.structure), load_segmenter(args)
    tracks = any(len(group) > 1 for group in by_patient(jobs))
    if tracks:
        ComparisonFiles(args.out).check()
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        dist.init_process_group("gloo", timeout=timedelta(days=30))
    args.out.mkdir(parents=True, exist_ok=True)
    if rank() == 0:  # An earlier run's table must not pass for this one's.
        table.remove()

    own, untracked = _work(jobs, segmenter, args)
    done, untracked = dict(gather(list(own.items()))), gather(untracked)
    rows = [row for index in sorted(done) for row in done[index]]
    failed = sum(scan[0]["status"] == "error" for scan in done.values())
    if rank() == 0:
        theirs = dict.fromkeys(name for job in jobs for cells in job.rows.values() for name in cells)
        with table.writing() as path:
            write_table(path, ("image", "folder", *columns_for(rows), *theirs), rows)
        print(
            f"{len(jobs) - failed} of {len(jobs)} scans done"
            + (f", {failed} failed" if failed else "")
            + f": {table.path}"
        )
        if tracks:
            (files := ComparisonFiles(args.out)).write_tracked(untracked)
            print(
                f"{len(untracked)} patient(s) could not be tracked. " * bool(untracked) + f"Changes: {files.table.path}"
            )
    if dist.is_initialized():
        dist.barrier()  # torchrun stops the other processes as soon as one fails.
        dist.destroy_process_group()
    return int(failed > 0 or bool(untracked))
