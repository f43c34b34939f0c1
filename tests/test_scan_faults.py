"""Scans with a fault, from the files to the mask and its status."""

import numpy as np
import pytest

from custom_nets.geometry import Grid, make_affine
from custom_nets.scan import Scan
from lungct.scans.itk_access import using_itk
from scenes import CENTRE, LESION, TILTED, overlap, point_flag, save, save_dicom, save_enhanced, scene, slices_of, truth


@pytest.fixture
def row_of(default_segmenter):
    return lambda image: default_segmenter.segment(image, [CENTRE])[1][0]


def without(scan, folder, missing):
    paths = save_dicom(scan, folder)
    for k in missing:
        paths[k].unlink()
    return folder


def test_enhanced_ct_and_gaps_elsewhere_give_the_clean_result(row_of, scan, tmp_path):
    clean = row_of(scan.to_tensor())
    assert clean["status"] == "ok"
    assert row_of(save_enhanced(scan, tmp_path / "a.dcm")) == clean
    uneven = row_of(without(scan, tmp_path / "uneven", (1, 3, 5)))
    assert (uneven["status"], uneven["volume_mm3"]) == ("ok", pytest.approx(clean["volume_mm3"], rel=0.02))


def test_a_gap_through_the_nodule_is_for_review(row_of, scan, tmp_path):
    row = row_of(without(scan, tmp_path, (17,)))
    assert row["status"] == "review" and "a gap or seam between slices runs through the nodule" in row["note"]
    assert row["volume_mm3"] == pytest.approx(LESION.volume_mm3, rel=0.25)


def test_a_nodule_that_is_cut_off_is_for_review(row_of, scan, tmp_path):
    padded = scan.voxels.copy()
    padded[46:] = -3024
    cut = {"end of the scan": slices_of(scan, range(19)), "edge of the field of view": Scan(padded, scan.affine_lps)}
    for reason, part in cut.items():
        row = row_of(save(part, tmp_path / reason))
        assert row["status"] == "review" and reason in row["note"]


def test_itk_finds_a_tilted_scans_mask_on_the_nodule(nodules, tmp_path):
    save_dicom(scene(axes=TILTED), tmp_path / "tilted")
    nodules("segment", tmp_path / "tilted", point_flag(CENTRE), "--out", tmp_path / "out")
    with using_itk() as itk:
        image = itk.imread(tmp_path / "out" / "tilted" / "mask.nii.gz")
        axes = itk.array_from_matrix(image.GetDirection()) * np.array(image.GetSpacing())
        mask = itk.array_from_image(image).T
        grid = Grid(mask.shape, make_affine(axes, np.array(image.GetOrigin())))
    assert overlap(mask, truth(LESION, grid)) > 0.85
    assert mask.sum() * grid.voxel_mm3 == pytest.approx(LESION.volume_mm3, rel=0.25)
