"""Fine-tuning at another site: from reviewed results to a bundle of one's own."""

import json
import shutil
import zipfile
from dataclasses import replace

import monai.bundle
import numpy as np
import pytest
import torch

from configs import run_config, train_config
from lungct.results.scan_result import ScanResult
from lungct.scans.read import read_scan, read_volume
from lungct.training.conclusion import paired_table, verdict
from lungct.training.datalist import load_splits
from lungct.training.dataset import EvaluationDataset, NoduleDataset
from lungct.training.misses import RandMissd
from lungct.training.scores import mean_with_interval, with_interval
from lungct.weights import save_weights
from nodule_tools.locations import bundle_dir
from nodule_tools.phantom import LESIONS, Lesion
from nodule_tools.segmenter import Segmenter
from scenes import CENTRE, LESION, overlap, point_flag, read_rows, save, scene, training_folder, truth

RELEASED = bundle_dir("dig_cs_vnet") / "models" / "model.pt"
QUICK = {"finetune": True, "max_epochs": 1, "steps_per_epoch": 12, "batch_size": 2, "recentre": 0, "mirrors": 1}


def test_training_that_does_harm_leaves_the_starting_weights(data, tmp_path, caplog):
    with caplog.at_level("INFO", "lungct"):
        run_config("dig_cs_vnet", data, tmp_path, **QUICK, **{"loss#dice_weight": -5})
    torch.testing.assert_close(dict(torch.load(tmp_path / "model.pt")), dict(torch.load(RELEASED)))
    for said in ("Start: validation dice", "will take about 1 min", "holds the starting weights", "too few validation"):
        assert said in caplog.text
    dice = (tmp_path / "before_and_after.md").read_text().splitlines()[2].strip("| ").split(" | ")
    assert (dice[0], float(dice[3]) < -0.01) == ("Dice, n = 2", True)
    trained = torch.load(tmp_path / "checkpoint.pt")["weights"]
    assert all(
        (value == trained[name]).all() == ("running" in name or "batches" in name)
        for name, value in torch.load(RELEASED).items()
        if value.numel() > 8
    )


def test_a_run_writes_its_threshold_and_becomes_a_bundle(nodules, scan_file, tmp_path):
    """The site's outlines are wider than its lesions."""
    data = training_folder(tmp_path / "data", patients=11, validation=8, wider_mm=1.5)
    run_config("dig_cs_vnet", data, tmp_path / "run", **QUICK, chest_clicks=0, learning_rate=2e-5)
    weights = shutil.copy(tmp_path / "run" / "model.pt", tmp_path / "anywhere.pt")
    own, released = (Segmenter(**settings).inferer.outliner for settings in ({"weights": weights}, {}))
    assert own.search.threshold < released.search.threshold - 0.1
    assert own.calibration != released.calibration
    assert Segmenter(weights=weights, threshold=0.7).inferer.outliner.search.threshold == 0.7

    arguments = ("pack", tmp_path / "run", "--name", "ours", "--bundle-version", "1.2.0", "--out", tmp_path / "dist")
    nodules(*arguments)
    assert "exists" in nodules(*arguments, fails=True)
    zipfile.ZipFile(tmp_path / "dist" / "ours_v1.2.0.zip").extractall(tmp_path / "unzipped")
    for out, flags in (("a", ("--weights", weights)), ("b", ("--model", tmp_path / "unzipped" / "ours"))):
        nodules("segment", scan_file, point_flag(), *flags, "--out", tmp_path / out)
    assert read_rows(tmp_path / "a" / "scan" / "nodules.csv") == read_rows(tmp_path / "b" / "scan" / "nodules.csv")
    assert str(ScanResult.load(tmp_path / "b" / "scan").findings[0].model).startswith("ours 1.2.0")
    assert "| Dice, n = 8 |" in (tmp_path / "unzipped" / "ours" / "docs" / "README.md").read_text()
    network = monai.bundle.load("ours", bundle_dir=tmp_path / "unzipped", device="cpu")
    torch.testing.assert_close(dict(network.state_dict()), dict(torch.load(weights)))


def test_weights_without_a_threshold_say_so(default_segmenter, tmp_path, caplog):
    Segmenter()
    assert "no threshold" not in caplog.text
    save_weights(default_segmenter.network, tmp_path / "old.pt")
    assert Segmenter(weights=tmp_path / "old.pt").inferer.outliner.search.threshold == 0.4
    assert "carries no threshold" in caplog.text


def test_fine_tuning_has_its_own_defaults(model, data, tmp_path):
    tuned, fresh = (train_config(model, data, tmp_path, finetune=flag) for flag in (True, False))
    for name in ("learning_rate", "max_epochs"):
        assert tuned.get_parsed_content(name) < fresh.get_parsed_content(name) / 10


def test_more_false_outlines_cost_better_weights_their_place():
    def rows(dice, status):
        nodules = [{"patient": str(n), "dice": dice + n / 100, "volume_error": 0} for n in range(9)]
        return [*nodules, {"patient": "0", "miss": "organ", "status": status}]

    before = rows(0.7, "no nodule")
    assert verdict(before, rows(0.8, "no nodule"))[0]
    assert not verdict(before, rows(0.8, "review"))[0]
    assert not verdict(before, before)[0]
    assert paired_table(before, rows(0.8, "ok")).splitlines()[2:] == [
        "| Dice, n = 9 | 0.740 (0.722 to 0.756) | 0.840 (0.822 to 0.856) | +0.100 |",
        "| Volume bias, n = 9 | +0.0% | +0.0% | +0.0% |",
        "| Clicks on no nodule that get an outline, n = 1 | 0.0% | 100.0% | +100.0% |",
    ]
    assert with_interval(mean_with_interval([0.5, 0.9], ["a", "a"])) == "0.700"


def reviewed(nodules, path, out, decisions):
    """The findings at these points get these decisions."""
    nodules("find", path, "--out", out)
    result = ScanResult.load(folder := out / path.stem)

    def decision(finding):
        return next((d for p, d in decisions.items() if np.linalg.norm(np.subtract(p, finding.point_lps)) < 4), "")

    replace(result, findings=tuple(replace(f, decision=decision(f)) for f in result.findings)).save(
        folder, read_scan(path)
    )


def test_reviewed_results_become_labels_and_negatives(nodules, chest, tmp_path):
    wrong, unseen = Lesion("", (-6, -10, 15), (8, 8, 8)), Lesion("", (25, -8, 15), (8, 8, 8))
    crop = scene([LESION, wrong, unseen])
    reviewed(
        nodules,
        save(crop, tmp_path / "scans" / "crop.nii"),
        tmp_path / "r",
        {CENTRE: "accepted", wrong.centre_lps: "rejected"},
    )
    reviewed(
        nodules, save(chest, tmp_path / "scans" / "chest.nii"), tmp_path / "r", {LESIONS[0].centre_lps: "accepted"}
    )
    reviewed(nodules, save(scene(), tmp_path / "scans" / "untouched.nii"), tmp_path / "r", {})
    arguments = ("prepare", "results", tmp_path / "r", "--out", tmp_path / "data")
    shutil.move(tmp_path / "scans", tmp_path / "moved")
    assert "--scans" in nodules(*arguments, fails=True)
    assert "2 of the outlines are model-labelled" in nodules(*arguments, "--scans", tmp_path / "moved")
    entries = [entry for split in load_splits(tmp_path / "data").values() for entry in split]
    named = {entry["image"].rsplit("/")[-1].removesuffix(".nii.gz"): entry for entry in entries}
    assert sorted(named) == ["chest_chest", "chest_n1", "crop_n1", "crop_rejected1"]
    label = read_volume(named["crop_n1"]["label"])
    assert overlap(label.voxels, truth(LESION, label.grid)) > 0.85
    assert (named["crop_n1"]["model_labelled"], named["crop_n1"]["model"].split()[0]) == (True, "dig_cs_vnet")
    assert named["crop_n1"]["ignore"][0][:3] == pytest.approx(unseen.centre_lps, abs=1)
    assert len(named["chest_chest"]["ignore"]) == len(LESIONS)
    assert json.loads((tmp_path / "data" / "dataset.json").read_text())["prepared"]["format"] == 1

    misses = RandMissd(Segmenter().inferer.outliner.search.framing, prob=1).set_random_state(0)
    dataset = NoduleDataset(entries, tmp_path / "cache", misses)
    assert (len(dataset), len(dataset.chests)) == (2, 1)
    clicks = np.array(
        [
            item["prompt"].point_lps
            for n in range(300)
            if "miss" in (item := dataset[n % 2]) and item["example"].name.startswith("crop")
        ]
    )
    nearest = [np.linalg.norm(clicks - point, axis=1).min() for point in (wrong.centre_lps, unseen.centre_lps, CENTRE)]
    assert nearest[0] < 1.5 < 6 < min(nearest[1:])
    assert [prompt.id for _, prompt in EvaluationDataset(entries, tmp_path / "cache").probes] == ["rejected"]
