"""`nodules measure`: outlines that were made or edited elsewhere."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from custom_nets.scan import Scan
from lungct.results.folder import MASK, RECORD
from lungct.results.identity import Source, content_digest
from lungct.results.imports import MaskFile, import_outlines, scored
from lungct.results.scan_result import ScanResult
from lungct.results.store import ResultStore, Stored
from lungct.scans.read import read_scan
from nodule_tools.segment import load_segmenter, print_result, read_prompted


def _own_result(mask: Path, scan: Scan, source: Source) -> ScanResult | None:
    """The result that a mask belongs to, with any edits, if it is one of this scan."""
    if not (mask.name == MASK and mask.is_file() and mask.with_name(RECORD).is_file()):
        return None
    result = ScanResult.load(mask.parent)
    return result if result.is_of(scan, content_digest(scan), source.place) else None


def run(args: Namespace) -> None:
    source, mask, outlined = Source(args.scan, args.series), args.mask.absolute(), []
    if args.clicks or args.prompts:
        segmenter = load_segmenter(args)
        data = read_prompted(segmenter, args)
        scan, outlined = Scan.from_tensor(data["image"]), segmenter.outline(data)
    else:
        scan = read_scan(args.scan, args.series)
    own = None if args.structure or outlined else _own_result(mask, scan, source)
    if own and not args.start_over and mask.parent.parent.resolve() == args.out.resolve():
        return print_result(Stored(mask.parent, own.save(mask.parent, scan)))
    notes: list[str] = []
    if own:
        findings = [finding.measured(scan) for finding in own.findings]
    else:
        imported, notes = import_outlines([MaskFile(args.mask, args.structure)], scan)
        findings = scored(imported, outlined, scan.grid)
    print_result(ResultStore(args.out).add(source, scan, findings, notes, start_over=args.start_over))
