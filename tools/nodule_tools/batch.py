"""`nodules batch`: a cohort, resumable, in one process or under `torchrun`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from tqdm import tqdm

import custom_nets
from custom_nets.errors import InputError, one_line
from custom_nets.scan import Scan
from lungct.distributed import gather, rank, world_size
from lungct.results.identity import digest
from lungct.results.store import ResultStore, Stored
from lungct.results.table import Cells, columns_for
from lungct.tables import write_table
from nodule_tools.cohort import Job, file_stamps, read_cohort
from nodule_tools.segment import load_segmenter
from nodule_tools.segmenter import Segmenter

Rows = list[Cells]


class Batch:
    """Works through some of a cohort's scans."""

    def __init__(self, jobs: Sequence[Job], segmenter: Segmenter, out: Path, frame: str = "lps") -> None:
        self.segmenter, self.frame, self.store = segmenter, frame, ResultStore(out, [job.source for job in jobs])

    def __call__(self, jobs: Sequence[Job]) -> Iterator[Rows]:
        """Each scan's rows. The next scan is read while one is segmented, so at most two are in memory."""
        with ThreadPoolExecutor(1) as reader:
            loading = deque(reader.submit(self._start, job) for job in jobs[:1])
            for index, job in enumerate(jobs):
                loading += [reader.submit(self._start, following) for following in jobs[index + 1 : index + 2]]
                yield self._finish(job, loading.popleft())

    def _start(self, job: Job) -> Stored | Callable[[], Stored]:
        """The result of exactly this work if it is there. Or else, with the scan read, what is left to do."""
        segmenter = self.segmenter
        settings = (custom_nets.__version__, segmenter.settings_id, segmenter.saver.model, self.frame)
        request = digest(settings, job.prompts, file_stamps(job.image))
        if stored := self.store.finished(job.source, request):
            return stored
        data = segmenter.read({"image": job.image, "series": job.series, "prompts": job.prompts, "frame": self.frame})
        scan = Scan.from_tensor(data["image"])
        return lambda: self.store.add(job.source, scan, segmenter.outline(data), request=request)

    def _finish(self, job: Job, loading: Future[Stored | Callable[[], Stored]]) -> Rows:
        try:
            started = loading.result()
            stored = started if isinstance(started, Stored) else started()
        except Exception as error:  # Whatever is wrong with one scan, the others go on.
            note = one_line(error) if isinstance(error, InputError) else f"{type(error).__name__}: {one_line(error)}"
            tqdm.write(f"error: {job.listed}: {note}", file=sys.stderr)
            names = [prompt.id or str(n) for n, prompt in enumerate(job.prompts, start=1)] or [""]
            return [{"image": job.listed, "id": name, "status": "error", "note": note} for name in names]
        rows = stored.result.rows or [{"status": "no nodule", "note": "the scan has no prompts"}]
        return [{"image": job.listed, "folder": stored.folder.name, **row} for row in rows]


def run(args: Namespace) -> int:
    table = args.out / "nodules.csv"
    if table.resolve() == args.list.resolve():
        raise InputError(f"the results' table would overwrite {args.list}: choose another --out")
    jobs, segmenter = read_cohort(args.list, args.min_score), load_segmenter(args)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        dist.init_process_group("gloo", timeout=timedelta(days=30))
    args.out.mkdir(parents=True, exist_ok=True)
    if rank() == 0:  # An earlier run's table must not pass for this one's.
        table.unlink(missing_ok=True)

    mine = range(rank(), len(jobs), world_size())
    results = Batch(jobs, segmenter, args.out, args.frame)([jobs[index] for index in mine])
    progress = tqdm(
        results, total=len(mine), unit="scan", disable=rank() > 0, mininterval=0.2 if sys.stderr.isatty() else 30
    )
    done = dict(gather(list(zip(mine, progress, strict=True))))
    rows = [row for index in sorted(done) for row in done[index]]
    failed = sum(scan[0]["status"] == "error" for scan in done.values())
    if rank() == 0:
        write_table(table, ("image", "folder", *columns_for(rows)), rows)
        print(
            f"{len(jobs) - failed} of {len(jobs)} scans done" + (f", {failed} failed" if failed else "") + f": {table}"
        )
    if dist.is_initialized():
        dist.barrier()  # torchrun stops the other processes as soon as one fails.
        dist.destroy_process_group()
    return int(failed > 0)
