"""`nodules find`: every nodule of each scan, with no prompt."""

from __future__ import annotations

import sys
from argparse import Namespace

from custom_nets.errors import InputError, find_user_error, with_notes
from lungct.results.identity import Source
from lungct.results.store import ResultStore
from lungct.scans.read import read_scan
from nodule_tools.segment import load_segmenter, print_result


def run(args: Namespace) -> int:
    segmenter, failed = load_segmenter(args), 0
    sources = [Source(path, args.series) for path in dict.fromkeys(args.scans)]
    store = ResultStore(args.out, sources)
    for source in sources:
        if len(sources) > 1:
            print(source.path)
        try:
            scan = read_scan(source.path, source.series)
            findings, search = segmenter.search(scan, args.min_score)
            print_result(store.add(source, scan, findings, start_over=args.start_over, search=search))
        except (InputError, OSError, MemoryError) as error:  # The other scans go on.
            print(f"error: {with_notes(find_user_error(error) or error)}", file=sys.stderr)
            failed += 1
    return int(failed > 0)
