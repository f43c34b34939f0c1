"""A simulated site for fine-tuning: a sharper kernel, and outlines that are drawn a voxel wider.

It writes images and masks for `nodules prepare masks`, from patients that the released weights were not trained on.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage

from custom_nets.finding.lungs import IN_PLANE
from lungct.scans.read import read_volume
from lungct.training.datalist import load_split, patient_folds
from lungct.training.labels import read_label
from nodule_tools.volumes import save_nifti


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a training folder, whose validation crops are used")
    parser.add_argument("--out", type=Path, required=True, help="gets `site`, and `others` for the remaining patients")
    parser.add_argument("--scans", type=int, default=20)
    args = parser.parse_args()
    crops = {entry["patient"]: entry for entry in load_split(args.data, "validation") if not entry.get("chest")}
    order, random = patient_folds(list(crops), len(crops)), np.random.default_rng(0)
    for patient, entry in crops.items():
        scan, folder = read_volume(entry["image"]), args.out / ("site" if order[patient] < args.scans else "others")
        hu = scan.hu(scan.grid.whole) + random.normal(0, 15, scan.grid.shape)
        hu += 1.5 * (hu - ndimage.uniform_filter(hu, (3, 3, 1)))
        wider = ndimage.binary_dilation(read_label(entry["label"], scan.grid) > 0, IN_PLANE)
        save_nifti(folder / "images" / f"{patient}.nii.gz", np.rint(hu).astype(np.int16), scan.affine_lps)
        save_nifti(folder / "labels" / f"{patient}.nii.gz", wider.astype(np.uint8), scan.affine_lps)


if __name__ == "__main__":
    main()
