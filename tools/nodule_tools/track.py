"""`nodules track`: one patient's scans."""

from __future__ import annotations

from argparse import Namespace

from custom_nets.errors import InputError
from lungct.results.identity import Source
from lungct.results.store import ResultStore
from lungct.tracking.comparison import Comparison, ComparisonFiles
from lungct.tracking.dates import parse_date, scan_date
from nodule_tools.compare import print_comparison
from nodule_tools.segment import load_segmenter
from nodule_tools.tracker import Appointment, Tracker


def run(args: Namespace) -> None:
    sources, files = [Source(path, args.series) for path in args.scans], ComparisonFiles(args.out)
    if len(sources) < 2:
        raise InputError("tracking needs two or more scans. For one, use `nodules find`")
    dates = [parse_date(text) for text in args.dates.split(",")] if args.dates else list(map(scan_date, sources))
    if len(dates) != len(sources):
        raise InputError(
            f"there are {len(sources)} scans and {len(dates)} dates: give one date for each, in their order"
        )
    files.check()
    first = dates.index(min(dates))
    prompts = {"prompts": args.prompts, "frame": args.frame} if args.prompts else None
    visits = [Appointment(source, dates[n], prompts if n == first else None) for n, source in enumerate(sources)]
    store = ResultStore(args.out, sources)
    course = Tracker(load_segmenter(args), store, args.min_score, args.same_patient, args.start_over)(visits)
    files.write_tracked()
    print_comparison(Comparison.load(args.out, course), files)
