"""`nodules batch`: a cohort, resumable, in one process or under `torchrun`."""

from __future__ import annotations

import hashlib
import os
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from tqdm import tqdm

import custom_nets
from custom_nets.errors import InputError, one_line
from lungct.distributed import gather, rank, world_size
from lungct.results.folder import read_result
from lungct.results.table import COLUMNS
from lungct.tables import write_table
from nodule_tools.cohort import Job, read_cohort
from nodule_tools.segment import load_segmenter
from nodule_tools.segmenter import Data, Segmenter

Rows = list[dict[str, Any]]


def _start(job: Job, segmenter: Segmenter, frame: str) -> Data:
    """The loaded scan or, if its folder holds the result of exactly this work, just that `result`."""
    work = (
        custom_nets.__version__,
        segmenter.settings_id,
        segmenter.saver.model,
        frame,
        job.prompts,
        job.file_stamps(),
    )
    fingerprint = hashlib.sha256(repr(work).encode()).hexdigest()
    try:
        record = read_result(job.folder)
        if record["fingerprint"] == fingerprint and all((job.folder / name).is_file() for name in record["files"]):
            return {"result": record}
    except InputError:
        pass
    request = {"image": job.image, "series": job.series, "prompts": job.prompts, "frame": frame}
    return segmenter.read({**request, "result_dir": job.folder, "fingerprint": fingerprint})


def _finish(job: Job, loading: Future[Data], segmenter: Segmenter) -> Rows:
    try:
        data = loading.result()
        if "image" in data:
            data = segmenter.infer(data)
            segmenter.save(data)
        rows: Rows = data["result"]["nodules"] or [{"status": "no nodule", "note": "the scan has no prompts"}]
    except Exception as error:  # Whatever is wrong with one scan, the others go on.
        note = one_line(error) if isinstance(error, InputError) else f"{type(error).__name__}: {one_line(error)}"
        tqdm.write(f"error: {job.listed}: {note}", file=sys.stderr)
        names = [prompt.id or str(n) for n, prompt in enumerate(job.prompts, start=1)] or [""]
        return [{"image": job.listed, "id": name, "status": "error", "note": note} for name in names]
    return [{"image": job.listed, "folder": job.folder.name, **row} for row in rows]


def segment_all(jobs: Sequence[Job], segmenter: Segmenter, frame: str = "lps") -> Iterator[Rows]:
    """Each scan's rows. The next scan is read while one is segmented, so at most two are in memory."""
    with ThreadPoolExecutor(1) as reader:
        loading = deque(reader.submit(_start, job, segmenter, frame) for job in jobs[:1])
        for index, job in enumerate(jobs):
            loading += [reader.submit(_start, following, segmenter, frame) for following in jobs[index + 1 : index + 2]]
            yield _finish(job, loading.popleft(), segmenter)


def run(args: Namespace) -> int:
    table = args.out / "nodules.csv"
    if table.resolve() == args.list.resolve():
        raise InputError(f"the results' table would overwrite {args.list}: choose another --out")
    jobs, segmenter = read_cohort(args.list, args.out, args.min_score), load_segmenter(args)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        # Waits for all, so that each has named the folders before any is written.
        dist.init_process_group("gloo", timeout=timedelta(days=30))
        dist.barrier()
    args.out.mkdir(parents=True, exist_ok=True)
    if rank() == 0:  # An earlier run's table must not pass for this one's.
        table.unlink(missing_ok=True)

    mine = range(rank(), len(jobs), world_size())
    results = segment_all([jobs[index] for index in mine], segmenter, args.frame)
    progress = tqdm(
        results, total=len(mine), unit="scan", disable=rank() > 0, mininterval=0.2 if sys.stderr.isatty() else 30
    )
    done = dict(gather(list(zip(mine, progress, strict=True))))
    rows = [row for index in sorted(done) for row in done[index]]
    failed = sum(scan[0]["status"] == "error" for scan in done.values())
    if rank() == 0:
        write_table(table, ("image", "folder", *COLUMNS), rows)
        print(
            f"{len(jobs) - failed} of {len(jobs)} scans done" + (f", {failed} failed" if failed else "") + f": {table}"
        )
    if dist.is_initialized():
        dist.barrier()  # torchrun stops the other processes as soon as one fails.
        dist.destroy_process_group()
    return int(failed > 0)
