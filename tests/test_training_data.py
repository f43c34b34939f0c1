import json

import numpy as np
import pytest
from scipy import ndimage, spatial

from configs import train_config
from custom_nets.errors import InputError
from custom_nets.geometry import Grid, Patch
from custom_nets.networks import channels
from custom_nets.scan import Scan
from custom_nets.segmentation.view import Framing
from custom_nets.training.augment import RandViewd
from lungct.training.datalist import load_splits
from lungct.training.dataset import NoduleDataset
from lungct.training.scores import mean_with_interval, score
from nodule_tools.phantom import Lesion
from scenes import reoriented, save, scene, slices_of, truth


@pytest.mark.parametrize("values", [(1, 1), (3, 7)])
def test_a_whole_scan_gives_each_nodule_with_its_surroundings(tmp_path, values):
    pair = [Lesion("", (x, 0, 0), (10, 10, 10)) for x in (-7, 7)]
    scan = scene(pair, (200, 120, 30), (1, 1, 2), (0, 0, 0))
    label = sum(value * truth(lesion, scan.grid) for value, lesion in zip(values, pair, strict=True)).astype(np.uint8)
    turned = reoriented(Scan(label, scan.affine_lps), (2, 0, 1), (True, False, True))
    entry = {"image": save(scan, tmp_path / "a.nii"), "label": save(turned, tmp_path / "b.nii")}
    dataset = NoduleDataset([entry], tmp_path / "cache")
    assert len(dataset) == 2
    for example, lesion in zip(map(dataset.example, range(2)), pair, strict=True):
        np.testing.assert_array_equal(example.label.on(example.scan.grid.whole), truth(lesion, example.scan.grid))
        assert example.scan.grid.shape == (80, 80, 30)


def test_a_crop_may_be_a_single_slice(scan, tmp_path):
    flat = slices_of(scan, range(17, 18))
    label = Scan((flat.voxels > -400).astype(np.uint8), flat.affine_lps)
    entry = {"image": save(flat, tmp_path / "a.nii"), "label": save(label, tmp_path / "b.nii")}
    assert NoduleDataset([entry], tmp_path).example(0).label.values.sum() == label.voxels.sum() > 0


def test_every_faulty_file_is_named(scan, scan_file, tmp_path):
    mask = (scan.voxels > -400).astype(np.uint8)
    shifted = scan.affine_lps + np.eye(4, k=3) * 3
    labels = [
        save(Scan(mask, shifted), tmp_path / "moved.nii"),
        save(Scan(mask / 3, scan.affine_lps), tmp_path / "soft.nii"),
    ]
    with pytest.raises(InputError, match=r"3 of 3.*moved.nii is not on.*soft.nii is not a mask.*gone.nii does not"):
        NoduleDataset([{"image": scan_file, "label": label} for label in (*labels, "gone.nii")], tmp_path)


def test_a_patient_on_both_sides_is_an_error(tmp_path):
    first, second = ({"image": f"{n}.nii", "label": "l.nii", "patient": "P7"} for n in "ab")
    (tmp_path / "dataset.json").write_text(json.dumps({"training": [first], "validation": [], "testing": [second]}))
    with pytest.raises(InputError, match="patient P7 is in both `training` and `testing`"):
        load_splits(tmp_path)


def test_without_a_validation_list_whole_patients_are_held_out(tmp_path):
    entries = [{"image": f"{n}.nii", "label": "l.nii", "patient": n // 3} for n in range(30)]
    (tmp_path / "dataset.json").write_text(json.dumps({"training": entries}))
    held_out = load_splits(tmp_path)["validation"]
    assert (len(held_out), len({entry["patient"] for entry in held_out})) == (6, 2)


def test_image_label_and_clicks_stay_aligned_under_augmentation(data, tmp_path):
    parser = train_config("dig_cs_vnet", data, tmp_path, **{"neighbour#prob": 0, "clicks#corrected": 0.5})
    dataset, seen = parser.get_parsed_content("train#dataset"), set()
    dataset.transform.set_random_state(0)
    for n in range(100):
        item = dataset[n % len(dataset)]
        x, (target, known, _) = item["image"].numpy(), item["label"].numpy()
        if not target.any():
            seen.add("empty")
            assert x[channels.IMAGE][x[channels.SEED] > 0.85].mean() < 0.4
            continue
        bright = (x[channels.IMAGE] > 0.42) & (known > 0)
        assert 2 * (bright & (target > 0.5)).sum() / (bright.sum() + (target > 0.5).sum()) > 0.85
        if x[channels.INCLUDE].max() > 0.8 and known.flat[x[channels.INCLUDE].argmax()]:
            seen.add("include")
            assert target.flat[x[channels.INCLUDE].argmax()] > 0.2
    assert seen == {"empty", "include"}


def test_the_papers_flips_and_transposition_give_sixteen_poses():
    poses = RandViewd(Framing(), rotate=False).set_random_state(0)
    assert len({tuple(poses.pose().round().astype(int).ravel()) for _ in range(300)}) == 16
    np.testing.assert_allclose(RandViewd(Framing(), False, False, False, False).pose(), np.eye(3))


def test_scores_against_the_slow_obvious_method():
    grid = Grid.centred((30, 30, 20), (0, 0, 0), np.diag([0.7, 0.9, 1.5]))
    a, b = truth(Lesion("", (0, 0, 0), (12, 10, 14)), grid), truth(Lesion("", (2, 1, 0), (9, 12, 11)), grid)
    surfaces = [grid.to_world(np.argwhere(mask & ~ndimage.binary_erosion(mask))) for mask in (a, b)]
    gaps = spatial.distance.cdist(*surfaces)
    nearest, both = np.concatenate([gaps.min(axis=0), gaps.min(axis=1)]), (a & b).sum()
    expected = {"dice": 2 * both / (a.sum() + b.sum()), "iou": both / (a | b).sum(), "ppv": both / a.sum()}
    expected |= {"sensitivity": both / b.sum(), "asd_mm": nearest.mean(), "hausdorff_mm": nearest.max()}
    found = score(Patch(grid.whole, a).trimmed(), Patch(grid.whole, b).trimmed(), grid)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert found["volume_error"] == pytest.approx(a.sum() / b.sum() - 1)
    empty = score(None, Patch(grid.whole, b), grid)
    assert [empty[name] for name in ("dice", "iou", "sensitivity", "ppv", "volume_error")] == [0, 0, 0, 0, -1]


def test_the_interval_counts_patients_not_nodules():
    values = np.random.default_rng(0).normal(size=100)
    found = mean_with_interval(np.repeat(values, 9), np.repeat(np.arange(100), 9))
    assert found["high"] - found["low"] == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)
