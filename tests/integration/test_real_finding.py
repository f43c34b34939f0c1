"""The finder and the tracker on real chests, which skip unless LIDC_DIR and CHESTS_ARCHIVE are set."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.follow_ups import Motion, rescan
from custom_nets.finding.finder import NoLungError
from custom_nets.finding.lungs import lungs_of
from custom_nets.scan import Scan
from custom_nets.segmentation.look import dilate
from lungct.scans.read import read_scan, read_volume
from nodule_tools.phantom import blend
from scenes import read_rows, save, slices_of

pytestmark = pytest.mark.integration


def points_of(rows, names=("centre_x_mm", "centre_y_mm", "centre_z_mm")):
    return np.array([[float(row[name]) for name in names] for row in rows])


def test_the_series_nodules_are_found_with_their_sides_and_images(nodules, series, centres, tmp_path):
    nodules("find", series, "--out", tmp_path)
    rows, scan = read_rows(tmp_path / series.name / "nodules.csv"), read_scan(series)
    for centre in points_of(read_rows(centres), "xyz"):
        (row,) = (row for row, point in zip(rows, points_of(rows), strict=True) if np.linalg.norm(point - centre) < 4)
        (image,) = (one for one in scan.info.images if one.header.InstanceNumber == int(row["image_number"]))
        assert abs(image.position_lps[2] - centre[2]) < 6
        assert row["side"] == ("left" if centre[0] > np.mean(scan.grid.corners_lps[:, 0]) else "right")
    assert len(rows) <= 12  # It gives 9, of which four are outlined nodules.


def test_a_lower_score_gives_all_that_reach_it(default_segmenter, series):
    (network, finder), scan = default_segmenter.finder.get("network", "finder"), read_scan(series)
    every, some = ([p.score for p in replace(finder, min_score=low).prompts(scan, network)] for low in (0, 0.08))
    assert [score for score in every if score > 0.12] == [score for score in some if score > 0.12]
    assert sum(score < 0.2 for score in some) > 3


def test_the_lungs_are_luna16s(chests):
    folder, scans = chests
    for path in sorted(folder.glob("lungs/*.nii")):
        lungs, theirs = lungs_of(scans[path.stem]), read_volume(path)
        cells = np.rint(theirs.grid.to_voxels(lungs.grid.to_world(np.moveaxis(np.indices(lungs.grid.shape), 0, -1))))
        truth = theirs.voxels[*np.moveaxis(cells.astype(int), -1, 0)] > 0
        assert 2 * (truth & lungs.filled).sum() / (truth.sum() + lungs.filled.sum()) > 0.93, path.name


def test_the_belly_of_a_real_scan_shows_no_lung(default_segmenter, series):
    scan = read_scan(series)
    levels = np.flatnonzero(lungs_of(scan).air.any(axis=(0, 1)))
    lowest = round(scan.grid.to_voxels(lungs_of(scan).grid.to_world((0, 0, levels[0])))[2])
    with pytest.raises(NoLungError):
        default_segmenter.find(slices_of(scan, range(lowest - 1)).to_tensor())


def test_a_hundred_metastases_are_found(default_segmenter, chests):
    scan = chests[1]["LIDC-IDRI-0028"]
    lungs, random, hu = lungs_of(scan), np.random.default_rng(0), scan.tissue_hu(scan.grid.whole)
    points = random.choice(lungs.grid.to_world(np.argwhere(~dilate(~lungs.filled))), 100, replace=False)
    for point in points:
        blend(hu, scan.grid, point.tolist(), [random.uniform(5, 14)] * 3, 30)
    mask, _ = default_segmenter.find(Scan(hu, scan.affine_lps).to_tensor())
    assert (mask[*np.rint(scan.grid.to_voxels(points)).astype(int).T] > 0).mean() > 0.9


def test_a_real_series_is_tracked_into_a_simulated_second_scan(nodules, chests, series, centres, tmp_path):
    scan, random = read_scan(series), np.random.RandomState(0)
    later = save(rescan(scan, Motion.random(scan, random, 12), [], 1, 2.5, random), tmp_path / "later.nii")
    dates = ("--dates", "2025-01-01,2026-01-01")
    nodules("track", series, later, *dates, "--prompts", centres, "--out", tmp_path / "out")
    verdicts = {row["id"]: row["verdict"] for row in read_rows(tmp_path / "out" / "comparison.csv")}
    assert [verdicts[row["id"]] for row in read_rows(centres)] == ["stable"] * 3
    assert not {"new", "gone"} & set(verdicts.values())
    stranger = chests[0] / "images" / "LIDC-IDRI-0295.nii"
    assert "different people" in nodules("track", series, stranger, *dates, "--out", tmp_path / "other", fails=True)
