"""`nodules find`: every nodule of each scan, with no prompt."""

from __future__ import annotations

import sys
from argparse import Namespace

from custom_nets.errors import InputError, find_user_error, with_notes
from lungct.results.identity import Source
from lungct.results.store import ResultStore, Stored
from lungct.scans.read import read_scan
from nodule_tools.segment import load_segmenter, print_result
from nodule_tools.two_at_once import two_at_once


def run(args: Namespace) -> int:
    segmenter, failed = load_segmenter(args), 0
    sources = [Source(path, args.series) for path in dict.fromkeys(args.scans)]
    store = ResultStore(args.out, sources)

    def search(source: Source) -> Stored:
        scan = read_scan(source.path, source.series)
        findings, run = segmenter.search(scan, args.min_score)
        return store.add(source, scan, findings, start_over=args.start_over, search=run)

    for source, outcome in zip(sources, two_at_once(search, sources), strict=True):
        if len(sources) > 1:
            print(source.path)
        if isinstance(outcome, InputError | OSError | MemoryError):  # The other scans go on.
            print(f"error: {with_notes(find_user_error(outcome) or outcome)}", file=sys.stderr)
            failed += 1
        elif isinstance(outcome, Exception):
            raise outcome
        else:
            print_result(outcome)
    return int(failed > 0)
