"""The train configs."""

import math
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from configs import run_config
from custom_nets.errors import InputError
from forked import forked, start
from nodule_tools.locations import BUNDLES, bundle_dir
from scenes import bundle_command, training_folder
from sync_configs import synced

NARROW = {
    "dig_cs_vnet": {"network_def#widths": [8, 8, 16, 16, 16]},
    "mv_sir": {"network_def#widths": [8, 16], "network_def#dense_width": 32},
}
PAPER = {"dig_cs_vnet": {"framing#size": [32, 32, 16]}, "mv_sir": {"voxels#count": 8}}
QUICK = {"max_epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "recentre": 0, "mirrors": 1, "chest_clicks": 0}


def curve(folder, name):
    return {event.step: event.value for event in EventAccumulator(str(folder / "tensorboard")).Reload().Scalars(name)}


def test_a_tiny_run_learns_and_writes_only_its_output(model, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = {*data.rglob("*"), *bundle_dir(model).rglob("*")}
    settings = {**QUICK, **NARROW[model], "max_epochs": 3, "steps_per_epoch": 20, "learning_rate": 0.02}
    run_config(model, data, "out", calibration=None, **settings, **{"misses#prob": 0, "inferer#search#guide_weight": 0})
    losses = curve(tmp_path / "out", "loss")
    assert losses[3] < 0.8 * losses[1]
    assert curve(tmp_path / "out", "validation_dice")[3] > 0.6
    assert "Epoch [3/3]" in capsys.readouterr().err
    assert all(isinstance(value, torch.Tensor) for value in torch.load(tmp_path / "out" / "model.pt").values())
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert {*data.rglob("*"), *bundle_dir(model).rglob("*")} == before


def test_fine_tuning_resumes_after_a_kill_with_its_optimiser_and_schedule(data, tmp_path, caplog):
    settings = {**QUICK, "max_epochs": 5, "steps_per_epoch": 2, "finetune": True, "learning_rate": 1e-4}
    out, checkpoint = tmp_path / "out", tmp_path / "out" / "checkpoint.pt"
    command = bundle_command("", "dig_cs_vnet", ["train"], dataset_dir=data, output_dir=out, **settings)
    process = start(command, tmp_path)
    while process.is_alive() and not (checkpoint.exists() and torch.load(checkpoint)["epoch"]):
        time.sleep(0.05)
    process.kill()
    process.join()
    stopped = torch.load(checkpoint)["epoch"]
    assert 0 < stopped < 5
    with caplog.at_level("INFO", "lungct"):
        run_config("dig_cs_vnet", data, out, **settings)
    assert f"Resuming after epoch {stopped}" in caplog.text
    final = torch.load(checkpoint)
    assert (final["epoch"], final["optimizer"]["state"][0]["step"]) == (5, 10)
    assert final["best_metric"] > 0.8
    rates = curve(out, "learning_rate")
    for epoch in range(stopped + 1, 6):
        assert rates[epoch] == pytest.approx(1e-4 * math.cos(math.pi * (2 * epoch - 0.5) / 20) ** 2, rel=1e-3)

    with pytest.raises(InputError, match="other images"):
        run_config("dig_cs_vnet", training_folder(tmp_path / "other", patients=3), out, **settings)


def test_the_papers_settings_take_steps(model, data, tmp_path):
    # Validating an untrained network with these views takes minutes, so the trainer only steps.
    settings = {**QUICK, "max_epochs": 1, "steps_per_epoch": 1, **PAPER[model]}
    settings |= {f"train#handlers#{n}#_disabled_": True for n in (1, 2)}
    run_config(model, data, tmp_path, ["paper"], **settings)
    expected = {"dig_cs_vnet": [1e-3], "mv_sir": [1e-4]}[model]
    assert list(curve(tmp_path, "learning_rate").values()) == pytest.approx(expected)
    assert all(0 < loss < 5 for loss in curve(tmp_path, "loss").values())


def test_the_papers_restart_goes_back_to_validated_weights(data, tmp_path):
    settings = {**QUICK, "max_epochs": 4, "steps_per_epoch": 1, "val_interval": 16, "schedule": "restart"}
    run_config("dig_cs_vnet", data, tmp_path, learning_rate=1e-3, **settings, **NARROW["dig_cs_vnet"])
    assert list(curve(tmp_path, "learning_rate").values()) == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4])
    assert list(curve(tmp_path, "validation_dice")) == [2, 4]


def test_a_loss_that_is_not_finite_stops_training(data, tmp_path):
    settings = {**QUICK, **NARROW["dig_cs_vnet"], "learning_rate": 1e30, "steps_per_epoch": 9}
    with pytest.raises(InputError, match="loss is not finite"):
        run_config("dig_cs_vnet", data, tmp_path, **settings)
    assert not (tmp_path / "model.pt").exists()


def test_a_mistyped_setting_stops_the_command_with_one_line(data, tmp_path):
    command = bundle_command("training", "dig_cs_vnet", ["train"], dataset_dir=data, max_epoks=1)
    done = forked(command, tmp_path, check=False)
    assert done.returncode == 1
    assert "did you mean --max_epochs?" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_bundles_share_one_recipe_and_one_scout():
    assert [path for path, text in synced().items() if path.read_text() != text] == [], "run `make configs`"
    assert len({(bundle_dir(model) / "models" / "scout.pt").read_bytes() for model in BUNDLES}) == 1
