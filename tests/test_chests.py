"""Training on whole chests: the lungs, implanted lesions, and clicks on no nodule."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import ndimage

from configs import run_config, train_config
from custom_nets.errors import InputError
from custom_nets.geometry import Grid
from custom_nets.scan import Scan
from custom_nets.segmentation.view import Framing, region_for, resample
from custom_nets.training.augment import slice_weights
from lungct.training.datalist import load_split
from lungct.training.dataset import NoduleDataset
from lungct.training.implant import RandImplantd
from lungct.training.misses import HardMissSampler, Miss, probes
from nodule_tools.phantom import LUNG_HU, TISSUE_HU, Lesion, blend, finish
from scenes import save, truth

LUNGS = [Lesion("", (side * 55, 0, 0), (90, 130, 150), LUNG_HU) for side in (-1, 1)]
NODULE, UNLABELLED = Lesion("", (-55, 10, 10), (14, 14, 14)), Lesion("", (55, 0, 0), (16, 16, 16))
GRID = Grid.centred((124, 88, 60), (0, 0, 0), np.diag([2.0, 2, 3]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, hu = tmp_path_factory.mktemp("chests"), np.full(GRID.shape, -1000, dtype=np.float32)
    hu[3:-3, 3:-3] = TISSUE_HU
    for one in (*LUNGS, NODULE, UNLABELLED):
        blend(hu, GRID, one.centre_lps, one.diameters_mm, one.hu)
    save(Scan(truth(NODULE, GRID).astype(np.uint8), GRID.affine_lps), folder / "label.nii")
    splits = {}
    for seed, split in enumerate(("training", "validation")):
        save(finish(hu, GRID, np.random.default_rng(seed)), folder / f"{split}.nii")
        entry = {"image": f"{split}.nii", "label": "label.nii", "chest": True}
        splits[split] = [{**entry, "ignore": [[*UNLABELLED.centre_lps, 8]]}]
    (folder / "dataset.json").write_text(json.dumps(splits))
    return folder


@pytest.fixture(scope="module")
def dataset(folder):
    return NoduleDataset(load_split(folder, "training"), folder / "cache")


def test_the_lungs_are_found_and_the_air_around_is_not(dataset):
    lungs = np.any([truth(lung, GRID) for lung in LUNGS], axis=0) & ~truth(NODULE, GRID) & ~truth(UNLABELLED, GRID)
    depth = dataset.chests[0].depth
    assert (depth[lungs] > 0).mean() > 0.97
    assert (depth[~lungs] > 0).sum() < 0.1 * lungs.sum()


def test_a_crop_is_no_chest(data, tmp_path):
    with pytest.raises(InputError, match=r"p2.nii.gz: .*no whole lung"):
        NoduleDataset([{**load_split(data, "training")[0], "chest": True}], tmp_path)


def test_a_nodule_is_evaluated_in_its_whole_chest(dataset):
    example = dataset.example(0, whole=True)
    np.testing.assert_array_equal(example.label.on(example.scan.grid.whole), truth(NODULE, GRID))


def test_no_miss_is_on_a_labelled_or_an_ignored_lesion(dataset):
    points = np.array([prompt.point_lps for prompt in probes(dataset.chests[0], 400, np.random.RandomState(0))])
    assert len(points) > 250
    for lesion in (NODULE, UNLABELLED):
        assert np.linalg.norm(points - lesion.centre_lps, axis=1).min() > lesion.diameters_mm[0] / 2 + 2


def test_an_implant_is_what_its_mask_says_and_leaves_no_seam(dataset):
    chest, random, touching = dataset.chests[0], np.random.RandomState(0), 0
    transform, before = RandImplantd(1, masses=1, length_mm=(40, 70)).set_random_state(0), chest.scan.voxels
    for _ in range(10):
        item = transform({"example": dataset.example(0), "chests": [chest]})
        hu, lesion, _ = item["implant"].render(GRID, random)
        mask, filled = lesion > 0.5, (before < -600) & (hu > -400)
        assert (mask & filled).sum() > 0.85 * filled.sum()
        assert (hu[mask] > -500).mean() > 0.8
        assert np.linalg.norm(GRID.to_world(np.argwhere(mask)).mean(axis=0) - item["example"].centre_lps) < 3
        touching += (ndimage.binary_dilation(mask) & (chest.depth < 0) & (hu > -50)).sum() > 20
    assert touching >= 4


def test_a_believed_miss_comes_back_as_it_was_and_centred_on_its_false_outline():
    sampler = HardMissSampler([1.0], 5, Framing(), share=1)
    logits = torch.full((3, 2, 8, 8, 8), -9.0)
    logits[1:, 0], logits[:, 1, 4:7, 1:4, 2:5] = 3, 3
    misses = [Miss(0, 0, (n, 0, 0), 1.1, repeats) for n, repeats in enumerate((0, 0, 3))]
    batch = {"miss": misses, "affine": [np.diag([2.0, 2, 2, 1])] * 3}
    output = {"pred": logits, "label": torch.ones(3, 3, 8, 8, 8)}
    sampler.collect(SimpleNamespace(state=SimpleNamespace(batch=batch, output=output)))
    drawn = list(sampler)
    assert {miss.point_lps for miss in drawn[:2]} == {(1, 0, 0), (10, 4, 6)}
    assert drawn[2:] == [0, 0, 0]


def test_the_scout_trains_and_evaluation_clicks_on_the_chest(folder, tmp_path):
    settings = {"cache_dir": str(folder / "cache"), "max_epochs": 1, "steps_per_epoch": 3, "batch_size": 8}
    parser = run_config("dig_cs_vnet", folder, tmp_path, ["train_scout"], finetune=True, learning_rate=1e-6, **settings)
    scouting = train_config("mv_sir", folder, tmp_path).get_parsed_content("scouting")
    assert parser.get_parsed_content("framing") == scouting.search.framing
    scouting.network.load_state_dict(torch.load(tmp_path / "model.pt"))

    run_config("dig_cs_vnet", folder, tmp_path, ["evaluate"], chest_clicks=12, **settings)
    summary = json.loads((tmp_path / "validation_summary.json").read_text())
    assert summary["nodules"] == 1
    assert summary["false_outlines"]["organ"] == {"clicks": 6, "masks": 0, "ok": 0}


@pytest.mark.parametrize("thickness", [1.3, 2.5, 4])
def test_thick_slices_keep_the_amount_of_a_lesion_and_spread_it(thickness):
    profile = np.zeros(32)
    profile[14:18] = 1
    thick = np.array([slice_weights(32, thickness, phase) @ profile for phase in np.linspace(0, 0.9, 10)])
    np.testing.assert_allclose(thick.sum(axis=1), 4, rtol=0.05)
    assert thick[:, 13].mean() > 0.1
    np.testing.assert_allclose(slice_weights(32, thickness, 0.3).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_views_against_scipy(seed):
    random = np.random.default_rng(seed)
    axes = np.diag(random.uniform(0.5, 2, 3) * random.choice([-1, 1], 3))[:, random.permutation(3)]
    source = Grid.centred((40, 36, 30), (0, 0, 0), axes + (seed % 2) * random.normal(0, 0.1, (3, 3)))
    view = Grid.centred((9, 10, 11), random.normal(0, 8, 3), np.eye(3) * random.uniform(0.5, 6))
    points = view.to_world(np.moveaxis(np.indices(view.shape), 0, -1))
    values = random.random(source.shape)
    found, outside = resample(values[None], source, view)
    expected = ndimage.map_coordinates(values, np.moveaxis(source.to_voxels(points), -1, 0), order=1, mode="nearest")
    np.testing.assert_allclose(found[0], expected, atol=1e-4)
    np.testing.assert_array_equal(outside, ~source.contains(points))

    # Skipping voxels for a coarse view does not move it.
    ramp, region = source.to_world(np.moveaxis(np.indices(source.shape), 0, -1)) @ [1, 2, 3], region_for(source, view)
    inner = (np.abs(source.to_voxels(points) / source.shape - 0.5) < 0.25).all(axis=-1)
    np.testing.assert_allclose(
        resample(ramp[region][None], source.crop(region), view)[0][0][inner], (points @ [1, 2, 3])[inner], atol=1e-3
    )
