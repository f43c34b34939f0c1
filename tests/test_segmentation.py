"""The released weights on scenes whose answer is known."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from custom_nets.geometry import RAS_LPS, Grid, Patch, make_region
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from custom_nets.segmentation.neighbours import separate
from custom_nets.segmentation.nodule import Nodule
from custom_nets.training.clicks import FixedClickd
from lungct.training.dataset import NoduleDataset
from nodule_tools.phantom import Lesion
from scenes import CENTRE, LESION, ORIENTATIONS, oriented_back, overlap, reoriented, save, scene, truth


def test_a_plain_lesion_from_any_click(segmenter, scan):
    for offset in ((0, 0, 0), (5, 1, 0), (-2, -3, 3), (8, 0, 0)):
        mask, (row,) = segmenter.segment(scan.to_tensor(), [np.add(CENTRE, offset)])
        assert overlap(mask, truth(LESION, scan.grid)) > 0.85
        assert row["status"] == "ok"
        assert row["volume_low_mm3"] < LESION.volume_mm3 < row["volume_high_mm3"]


def test_all_48_orientations(segmenter, model, scan):
    expected = segmenter.segment(scan.to_tensor(), [CENTRE])[0]
    # The views are shared code, so the slower network sees only a sample.
    for orientation in ORIENTATIONS[:: 1 if model == "dig_cs_vnet" else 7]:
        mask = segmenter.segment(reoriented(scan, *orientation).to_tensor(), [CENTRE])[0]
        assert overlap(oriented_back(mask, *orientation), expected) >= 0.99


def test_every_format(segmenter, scan, tmp_path):
    expected = segmenter.segment(scan.to_tensor(), [CENTRE])[0]
    for name in ("a.nii.gz", "a.nrrd", "a.mha", "a.mhd", "dicom"):
        assert overlap(segmenter.segment(save(scan, tmp_path / name), [CENTRE])[0], expected) >= 0.99


AXES = {
    "oblique": ("a.nii.gz", Rotation.from_euler("xz", (25, 30), degrees=True).as_matrix()),
    "skewed": ("a.nii.gz", np.array([[1, 1e-3, 0], [0, 1, 0], [0, 0, 1]])),
    "gantry tilt": ("dicom", np.array([[1, 0, 0], [0, np.cos(np.pi / 12), 0], [0, np.sin(np.pi / 12), 1]])),
}


@pytest.mark.parametrize(("name", "axes"), AXES.values(), ids=AXES)
def test_slanted_grids_keep_their_affine_and_true_size(segmenter, tmp_path, name, axes):
    scan = scene(axes=axes)
    request = {"image": save(scan, tmp_path / name), "prompts": [CENTRE], "result_dir": tmp_path / "out"}
    data = segmenter.infer(segmenter.read(request))
    mask = nib.load(segmenter.save(data) / "mask.nii.gz")
    np.testing.assert_allclose(RAS_LPS @ mask.affine, scan.affine_lps, atol=1e-4)
    assert overlap(mask.get_fdata(), truth(LESION, scan.grid)) > 0.85
    assert data["result"]["nodules"][0]["volume_mm3"] == pytest.approx(LESION.volume_mm3, rel=0.25)


@pytest.mark.parametrize("padding", [-2000, -2048, -3024, np.nan])
def test_padding_is_air(segmenter, scan, padding):
    masks = []
    for value in (-1000, padding):
        voxels = scan.voxels.astype(np.float32)
        voxels[54:] = value
        masks.append(segmenter.segment(Scan(voxels, scan.affine_lps).to_tensor(), [CENTRE])[0])
    assert masks[0].any()
    np.testing.assert_array_equal(*masks)


def test_a_nodule_at_the_first_slice(segmenter):
    scan = scene(centre=(8, -17, CENTRE[2] - 1 + 15.5 * 1.5))
    mask = segmenter.segment(scan.to_tensor(), [CENTRE])[0]
    assert mask[:, :, 0].any()
    assert overlap(mask, truth(LESION, scan.grid)) > 0.8


@pytest.mark.parametrize("click", [(0, 0, 0), (24, 3, -2)])
def test_a_60_mm_mass_comes_out_whole(segmenter, click):
    mass = Lesion("mass", (0, 0, 0), (60, 52, 56))
    scan = scene([mass], (130, 130, 66), (1, 1, 2), (0, 0, 0))
    mask, (row,) = segmenter.segment(scan.to_tensor(), [click])
    assert overlap(mask, truth(mass, scan.grid)) > 0.9
    assert row["long_axis_mm"] == pytest.approx(60, abs=4)


@pytest.mark.parametrize("diameter", [6, 10, 18])
def test_nodules_3_mm_apart_stay_apart(segmenter, diameter):
    pair = [Lesion("", (side * (diameter + 3) / 2, 0, 0), (diameter,) * 3) for side in (-1, 1)]
    scan = scene(pair, (100, 70, 40), (0.7, 0.7, 1.25), (0, 0, 0))
    mask = segmenter.segment(scan.to_tensor(), [lesion.centre_lps for lesion in pair])[0]
    assert all(overlap(mask == n, truth(lesion, scan.grid)) > 0.8 for n, lesion in enumerate(pair, start=1))


def test_two_clicks_on_one_nodule_count_once(segmenter, scan):
    mask, rows = segmenter.segment(scan.to_tensor(), [CENTRE, np.add(CENTRE, 3)])
    assert [(row["status"], row["note"]) for row in rows] == [("ok", ""), ("duplicate", "the same nodule as 1")]
    assert mask.max() == 1
    assert rows[1]["volume_mm3"] is None


def test_contested_voxels_go_to_the_nearer_nodule():
    masks = [Patch(make_region((x, 0, 0), (x + 10, 1, 1)), np.ones((10, 1, 1), bool)) for x in (0, 8)]
    found = separate([Nodule(Prompt((0, 0, 0)), "ok", mask) for mask in masks], Grid((20, 1, 1), np.eye(4)))
    assert [(n.status, n.mask.region[0]) for n in found] == [("review", slice(0, 9)), ("review", slice(9, 18))]


def test_plain_lung_is_no_nodule(segmenter, scan):
    mask, (row,) = segmenter.segment(scan.to_tensor(), [(-8, -8, 15)])
    assert (row["status"], row["volume_mm3"], mask.any()) == ("no nodule", None, False)


def test_corrections_move_the_outline(segmenter, scan):
    def mask_of(**clicks):
        return segmenter.segment(scan.to_tensor(), [Prompt(CENTRE, **clicks)])[0]

    inner, outer = (tuple(np.add(CENTRE, (x, 0, 0))) for x in (5.5, 8.5))
    plain, smaller, larger = mask_of(), mask_of(exclude_lps=(inner,)), mask_of(include_lps=(outer,))
    assert smaller.sum() + 5 < plain.sum() < larger.sum() - 5
    assert not smaller[tuple(np.rint(scan.grid.to_voxels(inner)).astype(int))]
    assert larger[tuple(np.rint(scan.grid.to_voxels(outer)).astype(int))]


def test_an_include_click_on_a_distant_nodule_adds_it(segmenter):
    pair = [Lesion("", (x, 0, 0), (9, 9, 9)) for x in (-25, 25)]
    scan = scene(pair, (110, 50, 30), (0.8, 0.8, 1.5), (0, 0, 0))
    mask, (row,) = segmenter.segment(scan.to_tensor(), [Prompt((-25, 0, 0), include_lps=((25, 0, 0),))])
    assert overlap(mask, truth(pair[0], scan.grid) | truth(pair[1], scan.grid)) > 0.8
    assert row["status"] == "review"


def test_a_box_bounds_the_mask_and_says_so(segmenter, scan):
    box = Prompt.from_box(CENTRE, np.diag([7, 30, 30]))
    mask, (row,) = segmenter.segment(scan.to_tensor(), [box])
    assert box.box.contains(scan.grid.to_world(np.argwhere(mask))).all()
    assert "the box leaves out" in row["note"]


def test_the_label_does_not_reach_the_prediction(segmenter, data, tmp_path):
    entry = {key: data / folder / "p0.nii.gz" for key, folder in (("image", "images"), ("label", "labels"))}
    item = FixedClickd()({"example": NoduleDataset([entry], tmp_path).example(0)})
    expected = segmenter.infer(item)["pred"]
    wrong = replace(item["example"], label=Patch(item["example"].label.region, ~item["example"].label.values))
    assert expected.any()
    assert segmenter.infer({**item, "example": wrong, "label": wrong.label.values})["pred"].equal(expected)
    assert segmenter.segment(entry["image"], item["image"].meta["prompts"].items)[0].tolist() == expected[0].tolist()
