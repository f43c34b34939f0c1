"""`nodules measure`, and masks in a cohort."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, spatial

from custom_nets.scan import Scan
from lungct.results.scan_result import ScanResult
from nodule_tools.phantom import Lesion
from scenes import CENTRE, LESION, point_flag, read_mask, read_rows, reoriented, save, scene, truth

OTHER = Lesion("b", (-6, -10, 15), (8, 8, 8))


@pytest.fixture
def case(tmp_path):
    """A scan with two lesions, and a mask of them that is stored in another order. Returns the labels too."""
    scan = scene([LESION, OTHER])
    wider = replace(LESION, diameters_mm=(17, 13, 14))
    labels = (truth(wider, scan.grid) * 1 + truth(OTHER, scan.grid) * 2).astype(np.uint8)
    save(reoriented(Scan(labels, scan.affine_lps), (1, 2, 0), (True, False, True)), tmp_path / "drawn.nii.gz")
    return save(scan, tmp_path / "scan.nii"), tmp_path / "drawn.nii.gz", labels, scan.grid


def test_an_imported_mask_gives_the_usual_result(nodules, case, tmp_path):
    scan, mask, labels, grid = case
    nodules("measure", scan, "--mask", mask, "--out", tmp_path / "out")
    rows = read_rows(tmp_path / "out" / "scan" / "nodules.csv")
    assert (read_mask(tmp_path / "out" / "scan") == labels).all()
    assert [(row["id"], row["status"], row["made_by"], row["volume_low_mm3"]) for row in rows] == [
        (name, "ok", "import", "") for name in "12"
    ]
    assert float(rows[1]["volume_mm3"]) == pytest.approx((labels == 2).sum() * grid.voxel_mm3, abs=0.06)
    nodules("measure", scan, "--mask", mask, "--out", tmp_path / "out")
    assert not (tmp_path / "out" / "scan" / "earlier").exists()
    nodules("measure", scan, "--mask", mask, "--structure", "2", "--out", tmp_path / "out")
    assert ((read_mask(tmp_path / "out" / "scan") > 0) == (labels == 2)).all()
    assert (read_mask(tmp_path / "out" / "scan" / "earlier" / "1") == labels).all()


def test_agreement_is_that_of_the_slow_obvious_method(nodules, default_segmenter, case, tmp_path):
    scan, mask, labels, grid = case
    nodules("measure", scan, "--mask", mask, point_flag(), "--out", tmp_path)
    scored, unprompted = read_rows(tmp_path / "scan" / "nodules.csv")
    ours, theirs = default_segmenter.segment(scan, [CENTRE])[0] > 0, labels == 1
    surfaces = [grid.to_world(np.argwhere(one & ~ndimage.binary_erosion(one))) for one in (ours, theirs)]
    distances = spatial.distance.cdist(*surfaces)
    assert [float(scored[name]) for name in ("dice", "surface_distance_mm")] == pytest.approx(
        [2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()), np.r_[distances.min(0), distances.min(1)].mean()],
        abs=0.006,
    )
    assert float(scored["volume_difference_percent"]) == pytest.approx(100 * (ours.sum() / theirs.sum() - 1), abs=0.06)
    assert (unprompted["dice"], (read_mask(tmp_path / "scan") == labels).all()) == ("", True)


def test_a_nodule_that_the_model_misses_scores_0(nodules, scan, scan_file, tmp_path):
    labels = truth(Lesion("", (-8, -8, 15), (8, 8, 8)), scan.grid).astype(np.uint8)
    mask = save(Scan(labels, scan.affine_lps), tmp_path / "m.nii")
    nodules("measure", scan_file, "--mask", mask, "--point=-8,-8,15", point_flag(), "--out", tmp_path)
    missed, extra = read_rows(tmp_path / "scan" / "nodules.csv")
    assert (missed["dice"], missed["surface_distance_mm"], missed["volume_difference_percent"]) == ("0.0", "", "-100.0")
    assert (extra["made_by"], extra["status"], "no imported outline" in extra["note"]) == ("model", "review", True)


def test_an_outline_at_the_end_of_the_scan_is_for_review(nodules, tmp_path):
    scan = scene(centre=(8.1, -17.2, 52))
    mask = save(Scan(truth(LESION, scan.grid).astype(np.uint8), scan.affine_lps), tmp_path / "m.nii")
    printed = nodules("measure", save(scan, tmp_path / "s.nii"), "--mask", mask, "--out", tmp_path)
    assert "1: review" in printed
    assert "end of the scan" in printed


@pytest.mark.parametrize("out", ["out", "another"])
def test_a_mask_that_was_edited_in_place_is_recorded_as_edited(nodules, case, tmp_path, out):
    scan, _, _, grid = case
    (tmp_path / "p.csv").write_text("id,x,y,z\na,12,-20,31\nb,-6,-10,15\n")
    nodules("segment", scan, "--prompts", tmp_path / "p.csv", "--out", tmp_path / "out")
    folder = tmp_path / "out" / "scan"
    labels = read_mask(folder)
    labels[:, :, 19:] = 0
    save(Scan(labels, grid.affine_lps), folder / "mask.nii.gz")
    nodules("compare", folder, folder, "--days", 9, "--out", tmp_path)
    assert "run `nodules measure`" in read_rows(tmp_path / "comparison.csv")[0]["note"]
    nodules("measure", scan, "--mask", folder / "mask.nii.gz", "--out", tmp_path / out)
    a, b = ScanResult.load(tmp_path / out / "scan").findings
    assert [(f.id, f.made_by, f.stale) for f in (a, b)] == [("a", "edit", False), ("b", "model", False)]
    assert a.measurements.volume_mm3 == pytest.approx((labels == 1).sum() * grid.voxel_mm3, rel=1e-5)


def test_a_cohort_of_masks_with_and_without_points(nodules, case, tmp_path):
    scan, _, labels, grid = case
    for name in ("plain", "none", "lost"):
        (tmp_path / f"{name}.nii").write_bytes(scan.read_bytes())
    save(Scan(labels * 0, grid.affine_lps), tmp_path / "empty.nii")
    (tmp_path / "list.csv").write_text(
        "image,mask,structure,id,x,y,z,Site\n"
        "scan.nii,drawn.nii.gz,,b,-6,-10,15,north\nscan.nii,drawn.nii.gz,,a,12,-20,31,south\n"
        "plain.nii,drawn.nii.gz,2,small,,,,east\nnone.nii,empty.nii,,,,,,west\nlost.nii,gone.nii,,c,,,,far\n"
    )
    arguments = ("batch", tmp_path / "list.csv", "--out", tmp_path / "out")
    nodules(*arguments, fails=True)
    rows = read_rows(tmp_path / "out" / "nodules.csv")
    assert [(row["id"], row["status"], row["made_by"], bool(row["dice"]), row["Site"]) for row in rows] == [
        ("a", "ok", "import", True, "south"),
        ("b", "ok", "import", True, "north"),
        ("small", "ok", "import", False, "east"),
        ("", "no nodule", "", False, "west"),
        ("c", "error", "", False, "far"),
    ]
    assert rows[-1]["note"] == "the mask does not exist"
    save(Scan(labels, grid.affine_lps), tmp_path / "empty.nii")
    nodules(*arguments, fails=True)
    assert (read_mask(tmp_path / "out" / "none") == labels).all()
