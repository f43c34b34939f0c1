"""`nodules demo`: segment a generated phantom."""

from __future__ import annotations

from argparse import Namespace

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
    data = segmenter.infer(segmenter.read({"image": image, "prompts": prompts, "notes": [f"{NOTICE} {truth}"]}))
    folder = segmenter.save(data)
    print(NOTICE)
    for row, lesion in zip(data["result"]["nodules"], LESIONS, strict=True):
        long_mm, short_mm, _ = lesion.diameters_mm
        print(f"{describe(row)}; true {lesion.volume_mm3:.0f} mm3, {long_mm} x {short_mm} mm")
    print(f"Report: {(folder / 'report.html').resolve()}")
