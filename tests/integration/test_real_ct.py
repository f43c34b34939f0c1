"""Checks on real scans, which skip unless LIDC_DIR and CHESTS_ARCHIVE are set."""

import numpy as np
import pytest

from custom_nets.prompts.prompt import Prompt
from lungct.scans.read import read_scan, read_volume
from lungct.training.datalist import load_splits
from lungct.training.labels import read_label
from nodule_tools.prepare.case import Faults
from nodule_tools.prepare.lidc_xml import read_annotations
from scenes import bundle_command, oriented_back, overlap, python, read_mask, read_rows, reoriented, save

pytestmark = pytest.mark.integration


def dice_in_the_world(first, second, value=1):
    """Of two masks on the same lattice, each with its own origin."""
    voxels = np.rint(first.grid.to_voxels(second.grid.to_world(np.argwhere(second.voxels)))).astype(int)
    a, b = set(map(tuple, np.argwhere(first.voxels == value))), set(map(tuple, voxels))
    return 2 * len(a & b) / (len(a) + len(b))


def test_the_whole_series_through_both_commands(nodules, model, lidc, series, centres, tmp_path):
    nodules("segment", series, "--prompts", centres, "--out", tmp_path / "a", "--model", model)
    python(bundle_command("inference", model, ["inference"], image=series, prompts=centres, output_dir="b"), tmp_path)
    np.testing.assert_array_equal(*(read_mask(tmp_path / out / series.name) for out in "ab"))
    assert (tmp_path / "b" / series.name / "seg.dcm").exists()
    mask = read_volume(tmp_path / "a" / series.name / "mask.nii.gz")
    labels = [read_volume(lidc / "native" / "labels" / f"{row['id']}.nii.gz") for row in read_rows(centres)]
    scores = [dice_in_the_world(mask, label, n) for n, label in enumerate(labels, start=1)]
    print(model, np.round(scores, 3), np.mean(scores))
    assert np.mean(scores) >= 0.8


def test_formats_and_orientations_give_the_same_mask(segmenter, series, centres, tmp_path):
    scan, expected = read_scan(series), segmenter.segment(series, centres)[0]
    forms = {
        "a.nii.gz": ((0, 1, 2), (True, True, False)),
        "a.nrrd": ((2, 0, 1), (False, True, False)),
        "a.mha": ((1, 0, 2), (False, False, True)),
        "a.mhd": ((1, 2, 0), (True, True, True)),
    }
    for name, orientation in forms.items():
        mask = oriented_back(
            segmenter.segment(save(reoriented(scan, *orientation), tmp_path / name), centres)[0], *orientation
        )
        assert all(overlap(mask == n, expected == n) >= 0.99 for n in (1, 2, 3))


#: The heart, the liver, the descending aorta and a vessel at the hilum of LIDC-IDRI-0003.
ORGANS = [(-15, -5, -241.5), (-130, 0, -316.5), (10, 62, -171.5), (42, 41, -171.5)]


def test_no_organ_is_a_nodule(segmenter, series):
    image = read_scan(series).to_tensor()
    mask, rows = segmenter.segment(image, ORGANS)
    assert [row["status"] for row in rows] == ["no nodule"] * 4
    assert not mask.any()
    for row in segmenter.segment(image, [Prompt(point, include_lps=(point,)) for point in ORGANS])[1]:
        assert row["status"] == "review"
        assert row["volume_mm3"] < 10_000


def test_the_fat_beside_the_heart_is_no_mass(segmenter, series):
    fat = [Prompt((-80.3, -53.4, -270.4), size_mm=size_mm) for size_mm in (0, 30, 45)]
    image = read_scan(series).to_tensor()
    assert [segmenter.segment(image, [prompt])[1][0]["status"] for prompt in fat] == ["no nodule"] * 3


@pytest.mark.parametrize(("name", "least", "status"), [("4D-Lung-113", 0.4, "review"), ("QIN-LSC-0049", 0.92, "ok")])
def test_a_tumours_outline_is_good_or_else_bounded_and_for_review(segmenter, chests, name, least, status):
    folder, scan = chests[0], chests[1][name]
    label = read_label(folder / "labels" / f"{name}.nii.gz", scan.grid)
    centre = np.argwhere(label).mean(axis=0)
    for offset in ((0, 0, 0), (6, 0, 0), (0, -6, 1)):
        mask, (row,) = segmenter.segment(scan.to_tensor(), [centre + offset], "voxel")
        assert overlap(mask, label) > least
        assert mask.sum() < 2.5 * (label > 0).sum()
        assert row["status"] == status


def test_prepare_finds_the_four_nodules(nodules, lidc, series, tmp_path):
    nodules("prepare", "lidc", series, "--out", tmp_path)
    *crops, chest = load_splits(tmp_path)["training"]
    assert (chest["chest"], len(chest["ignore"])) == (True, 4)
    prepared = [read_volume(entry["label"]) for entry in crops]
    assert any(label.voxels.max() > 1 for label in prepared)
    labels = [read_volume(path) for path in (lidc / "native" / "labels").glob("LIDC-IDRI-0003_*")]
    assert len(prepared) == len(labels) == 4
    assert all(max(dice_in_the_world(mask, label) for mask in prepared) >= 0.99 for label in labels)


def test_the_xml_of_the_whole_collection(lidc):
    faults = Faults()
    found = read_annotations(lidc / "tables" / "lidc_xml.tar.xz", faults)
    assert (faults, len(found), sum(len(series.annotations) for series in found.values())) == ([], 1018, 6861)
