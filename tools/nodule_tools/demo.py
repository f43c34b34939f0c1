"""`nodules demo`: segment a generated phantom."""

from __future__ import annotations

from argparse import Namespace

from lungct.results.identity import Source
from lungct.results.store import ResultStore
from lungct.tables import write_table
from nodule_tools.phantom import LESIONS, chest
from nodule_tools.segment import describe, load_segmenter
from nodule_tools.volumes import save_nifti

NOTICE = "This scan is synthetic: a generated phantom, not a patient. It says nothing about accuracy on real CT."


def run(args: Namespace) -> None:
    segmenter, scan = load_segmenter(args), chest()
    image, prompts = args.out / "phantom.nii.gz", args.out / "phantom_points.csv"
    save_nifti(image, scan.voxels, scan.affine_lps)
    points = [{"id": lesion.name, **dict(zip("xyz", lesion.centre_lps, strict=True))} for lesion in LESIONS]
    write_table(prompts, ("id", "x", "y", "z"), points)
    truth = "The true volumes are " + ", ".join(f"{one.volume_mm3:,.0f} mm³ ({one.name})" for one in LESIONS) + "."
    findings = segmenter.outline(segmenter.read({"image": scan.to_tensor(), "prompts": prompts}))
    stored = ResultStore(args.out).add(Source(image), scan, findings, notes=[f"{NOTICE} {truth}"])
    print(NOTICE)
    true = {one.name: "; true {:.0f} mm3, {} x {} mm".format(one.volume_mm3, *one.diameters_mm) for one in LESIONS}
    for row in stored.result.rows:
        print(describe(row) + true.get(row["id"], ""))
    print(f"Report: {stored.folder / 'report.html'}")
