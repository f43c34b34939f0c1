"""`nodules demo`: find the nodules of a generated phantom."""

from __future__ import annotations

import shlex
import sys
from argparse import Namespace
from math import dist

from lungct.results.identity import Source
from lungct.results.store import ResultStore
from lungct.tables import write_table
from nodule_tools.phantom import LESIONS, chest
from nodule_tools.segment import describe, load_segmenter
from nodule_tools.volumes import save_nifti

NOTICE = "This scan is synthetic: a generated phantom, not a patient. It says nothing about accuracy on real CT."


def run(args: Namespace) -> None:
    segmenter, scan = load_segmenter(args), chest()
    image = args.out / "phantom.nii.gz"
    save_nifti(image, scan.voxels, scan.affine_lps)
    points = [{"id": lesion.name, **dict(zip("xyz", lesion.centre_lps, strict=True))} for lesion in LESIONS]
    write_table(args.out / "phantom_points.csv", ("id", "x", "y", "z"), points)
    truth = "The true volumes are " + ", ".join(f"{one.volume_mm3:,.0f} mm³ ({one.name})" for one in LESIONS) + "."
    findings, search = segmenter.search(scan)
    stored = ResultStore(args.out).add(Source(image), scan, findings, notes=[f"{NOTICE} {truth}"], search=search)
    print(NOTICE)
    for finding, row in zip(stored.result.findings, stored.result.rows, strict=True):
        on = [one for one in LESIONS if dist(one.centre_lps, finding.point_lps or ()) < max(one.diameters_mm) / 2]
        print(describe(row), *("- true {:.0f} mm3, {} x {} mm".format(one.volume_mm3, *one.diameters_mm) for one in on))
    print(f"Report: {stored.folder / 'report.html'}")
    print(f"To look at it, run: {shlex.join([sys.executable, '-m', 'nodule_tools', 'view', '--out', str(args.out)])}")
