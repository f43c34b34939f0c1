"""The released weights on scenes whose answer is known."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from configs import train_config
from custom_nets.geometry import RAS_LPS, Grid, Patch, make_affine, make_region
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from custom_nets.segmentation.look import Look
from custom_nets.segmentation.neighbours import separate
from custom_nets.segmentation.nodule import Nodule
from custom_nets.segmentation.scouting import Scouting
from custom_nets.segmentation.verdict import refusal
from custom_nets.segmentation.view import windowed
from lungct.training.clicks import FixedClickd
from lungct.weights import load_weights
from nodule_tools.locations import bundle_dir
from nodule_tools.phantom import Lesion
from scenes import (
    CENTRE,
    LESION,
    ORIENTATIONS,
    oriented_back,
    overlap,
    point_flag,
    read_rows,
    reoriented,
    save,
    scene,
    truth,
)


def test_a_plain_lesion_from_any_click(segmenter, scan):
    for offset in ((0, 0, 0), (5, 1, 0), (-2, -3, 3), (8, 0, 0)):
        mask, (row,) = segmenter.segment(scan.to_tensor(), [np.add(CENTRE, offset)])
        assert overlap(mask, truth(LESION, scan.grid)) > 0.85
        assert row["status"] == "ok"
        assert row["volume_low_mm3"] < LESION.volume_mm3 < row["volume_high_mm3"]


@pytest.mark.parametrize("diameter", [5, 8])
def test_a_volume_does_not_depend_on_where_thick_slices_fall(segmenter, diameter):
    lesion, volumes = Lesion("", (0, 0, 0), (diameter,) * 3), []
    fine = scene([lesion], (50, 50, 84), (0.7, 0.7, 0.5), (0, 0, 0))
    for first in range(5):
        voxels = fine.voxels[:, :, first : first + 80].reshape(50, 50, 16, 5).mean(axis=-1)
        thick = Scan(voxels, make_affine(np.diag([0.7, 0.7, 2.5]), fine.grid.to_world((0, 0, first + 2))))
        volumes.append(segmenter.segment(thick.to_tensor(), [(0, 0, 0)])[1][0]["volume_mm3"])
    assert np.ptp(volumes) < 0.15 * np.mean(volumes)


def test_all_48_orientations(segmenter, model, scan):
    expected = segmenter.segment(scan.to_tensor(), [CENTRE])[0]
    # The views are shared code, so the slower network sees only a sample.
    for orientation in ORIENTATIONS[:: 1 if model == "dig_cs_vnet" else 11]:
        mask = segmenter.segment(reoriented(scan, *orientation).to_tensor(), [CENTRE])[0]
        assert overlap(oriented_back(mask, *orientation), expected) >= 0.99


def test_every_format(segmenter, scan, tmp_path):
    expected = segmenter.segment(scan.to_tensor(), [CENTRE])[0]
    for name in ("a.nii.gz", "a.nrrd", "a.mha", "a.mhd", "dicom"):
        assert overlap(segmenter.segment(save(scan, tmp_path / name), [CENTRE])[0], expected) >= 0.99


AXES = {
    "oblique": ("a.nii.gz", Rotation.from_euler("xz", (25, 30), degrees=True).as_matrix()),
    "skewed": ("a.nii.gz", np.array([[1, 1e-3, 0], [0, 1, 0], [0, 0, 1]])),
}


@pytest.mark.parametrize(("name", "axes"), AXES.values(), ids=AXES)
def test_slanted_grids_keep_their_affine_and_true_size(nodules, model, tmp_path, name, axes):
    scan = scene(axes=axes)
    nodules("segment", save(scan, tmp_path / name), point_flag(), "--out", tmp_path, "--model", model)
    mask = nib.load(tmp_path / "a" / "mask.nii.gz")
    np.testing.assert_allclose(RAS_LPS @ mask.affine, scan.affine_lps, atol=1e-4)
    assert overlap(mask.get_fdata(), truth(LESION, scan.grid)) > 0.85
    (row,) = read_rows(tmp_path / "a" / "nodules.csv")
    assert float(row["volume_mm3"]) == pytest.approx(LESION.volume_mm3, rel=0.25)


@pytest.mark.parametrize("padding", [-2000, -2048, -3024, np.nan])
def test_padding_is_air(segmenter, scan, padding):
    masks = []
    for value in (-1000, padding):
        voxels = scan.voxels.astype(np.float32)
        voxels[54:] = value
        masks.append(segmenter.segment(Scan(voxels, scan.affine_lps).to_tensor(), [CENTRE])[0])
    assert masks[0].any()
    np.testing.assert_array_equal(*masks)


@pytest.mark.parametrize("click", [(0, 0, 0), (24, 3, -2)])
def test_a_60_mm_mass_comes_out_whole(segmenter, click):
    mass = Lesion("mass", (0, 0, 0), (60, 52, 56))
    scan = scene([mass], (130, 130, 66), (1, 1, 2), (0, 0, 0))
    mask, (row,) = segmenter.segment(scan.to_tensor(), [click])
    assert overlap(mask, truth(mass, scan.grid)) > 0.9
    assert overlap(segmenter.segment(scan.to_tensor(), [Prompt(click, include_lps=(click,))])[0], mask) > 0.9
    assert row["long_axis_mm"] == pytest.approx(60, abs=4)


@pytest.mark.parametrize("diameter", [6, 10, 18])
def test_nodules_3_mm_apart_stay_apart(segmenter, diameter):
    pair = [Lesion("", (side * (diameter + 3) / 2, 0, 0), (diameter,) * 3) for side in (-1, 1)]
    scan = scene(pair, (100, 70, 40), (0.7, 0.7, 1.25), (0, 0, 0))
    mask = segmenter.segment(scan.to_tensor(), [lesion.centre_lps for lesion in pair])[0]
    assert all(overlap(mask == n, truth(lesion, scan.grid)) > 0.8 for n, lesion in enumerate(pair, start=1))


def test_a_scout_that_wanders_to_a_neighbour_does_not_take_the_outline_along(segmenter, monkeypatch):
    clicked, other = Lesion("", (-6, 0, 0), (7, 7, 7)), Lesion("", (7, 0, 0), (9, 9, 9))
    scan, real = scene([clicked, other], (70, 50, 30), (0.7, 0.7, 1.25), (0, 0, 0)), Scouting.__call__
    monkeypatch.setattr(Scouting, "__call__", lambda self, scan, _: real(self, scan, Prompt(other.centre_lps)))
    mask, (row,) = segmenter.segment(scan.to_tensor(), [clicked.centre_lps])
    assert overlap(mask, truth(clicked, scan.grid)) > 0.8
    assert row["status"] == "review"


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


def test_the_order_of_the_prompts_changes_no_mask(default_segmenter):
    lesions = [Lesion("", (x, 0, 0), (12, 12, 12)) for x in (-7, 7)]
    scan = scene(lesions, (70, 50, 30), (0.7, 0.7, 1.25), (0, 0, 0))
    prompts = [Prompt(point, name) for name, point in (("a", (-8, 2, 1)), ("b", (6, 0, 0)), ("c", (-6, 0, 0)))]
    found = []
    for order in (prompts, prompts[::-1]):
        nodules = default_segmenter.inferer.segment(scan, order, default_segmenter.network)
        found.append({n.prompt.id: n.mask and n.mask.voxels().tolist() for n in nodules})
    assert found[0] == found[1]
    assert [name for name, voxels in found[0].items() if voxels] == ["b", "c"]


@pytest.mark.parametrize("seed", range(20))
def test_overlapping_masks_are_shared_out_alike_in_any_order(seed):
    random, grid = np.random.default_rng(seed), Grid((24, 24, 12), np.eye(4))
    lesions = [Lesion(str(n), tuple(random.uniform(5, (19, 19, 7))), tuple(random.uniform(6, 11, 3))) for n in range(5)]
    nodules = [
        Nodule(Prompt(one.centre_lps, one.name), "ok", Patch(grid.whole, truth(one, grid)).trimmed()) for one in lesions
    ]
    first, second = (
        {n.prompt.id: n.mask.on(grid.whole) for n in separate(order, grid) if n.mask}
        for order in (nodules, nodules[::-1])
    )
    np.testing.assert_equal(first, second)
    assert np.sum(list(first.values()), axis=0).max() == 1


@pytest.mark.parametrize("offset", [(9, 0, 0), (0, 8, 0), (6, 5, 4), (-7, -5, 0)])
def test_an_include_click_leaves_no_island(default_segmenter, scan, offset):
    point = tuple(np.add(CENTRE, offset))
    mask = default_segmenter.segment(scan.to_tensor(), [Prompt(CENTRE, include_lps=(point,))])[0]
    assert mask[tuple(np.rint(scan.grid.to_voxels(point)).astype(int))]
    assert ndimage.label(mask, np.ones((3, 3, 3)))[1] == 1


def test_an_include_click_overrules_no_nodule_with_a_local_outline(segmenter):
    scan = scene([Lesion("wall", (-300, 0, 0), (640, 4000, 4000))], (120, 100, 50), (1, 1, 2), (0, 0, 0))
    point = (-10.0, 0.0, 0.0)
    assert segmenter.segment(scan.to_tensor(), [point])[1][0]["status"] == "no nodule"
    mask, (row,) = segmenter.segment(scan.to_tensor(), [Prompt(point, include_lps=(point,))])
    assert (row["status"], "only near the include click" in row["note"]) == ("review", True)
    assert np.abs(scan.grid.to_world(np.argwhere(mask)) - point).max() <= 10


def test_an_include_click_on_a_nodule_rescues_a_point_on_lung(segmenter, scan):
    mask, (row,) = segmenter.segment(scan.to_tensor(), [Prompt((-8, -8, 15), include_lps=(CENTRE,))])
    assert overlap(mask, truth(LESION, scan.grid)) > 0.8
    assert row["status"] == "review"


@pytest.mark.parametrize("rein", ["exclude", "box"])
def test_a_mass_is_reined_in(segmenter, rein):
    mass, lobe = Lesion("", (-8, 0, 0), (48, 44, 44)), Lesion("", (22, 0, 0), (30, 30, 30))
    scan = scene([mass, lobe], (120, 90, 45), (1, 1, 2), (0, 0, 0))
    prompts = {
        "exclude": Prompt(mass.centre_lps, exclude_lps=((25, 0, 0),)),
        "box": Prompt.from_box(mass.centre_lps, np.diag([50, 48, 48])),
    }
    beyond = truth(lobe, scan.grid) & ~truth(mass, scan.grid)
    free, reined = (segmenter.segment(scan.to_tensor(), [prompt])[0] for prompt in (mass.centre_lps, prompts[rein]))
    assert free[beyond].mean() > 0.6
    assert reined[beyond].mean() < 0.3
    assert overlap(reined, truth(mass, scan.grid)) > 0.85


def test_a_nodule_that_the_scan_ends_in_is_for_review(segmenter):
    scan = scene(centre=(8, -17, CENTRE[2] - 1 + 15.5 * 1.5))
    mask, (row,) = segmenter.segment(scan.to_tensor(), [CENTRE])
    assert overlap(mask, truth(LESION, scan.grid)) > 0.8
    assert (row["status"], "end of the scan" in row["note"]) == ("review", True)


def test_the_label_reaches_the_metric_but_not_the_prediction(model, data, tmp_path):
    parser = train_config(model, data, tmp_path)
    evaluator, dataset = (parser.get_parsed_content(f"validate#{name}") for name in ("evaluator", "dataset"))
    load_weights(evaluator.network, bundle_dir(model) / "models" / "model.pt", evaluator.state.device)
    example, found = dataset.example(0), []
    for values in (example.label.values, ndimage.binary_dilation(example.label.values, iterations=3)):
        labelled = replace(example, label=Patch(example.label.region, values))
        evaluator.set_data([FixedClickd()({"example": labelled, "prompt": Prompt(tuple(example.centre_lps))})] * 2)
        evaluator.run()
        found.append((evaluator.state.output["pred"].as_tensor(), evaluator.state.metrics["validation_dice"]))
    assert found[0][1] > 0.8 > 0.6 > found[1][1]
    assert found[0][0].equal(found[1][0])


@pytest.mark.parametrize(("hu", "wall", "refused"), [(-110, True, True), (25, True, False), (-110, False, False)])
def test_fat_is_refused_unless_lung_surrounds_it(hu, wall, refused):
    view = Grid.centred((32, 32, 32), (0, 0, 0), 1.5 * np.eye(3))
    ball = np.linalg.norm(np.indices(view.shape) - 16, axis=0) < 10
    image = np.full(view.shape, -850.0)
    image[: 20 * wall], image[ball] = hu, hu
    image += np.random.default_rng(0).normal(0, 40, view.shape)
    look = Look(view, windowed(image), np.where(ball, 0.99, 0.01), ball, 9, 0)
    assert ("fat" in refusal(look, 1, 0)) is refused
