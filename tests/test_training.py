"""The train configs through `python -m monai.bundle run`."""

import json
import math
import subprocess
import sys
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nodule_tools.locations import bundle_dir
from scenes import bundle_command, python, read_rows, training_folder

NARROW = {
    "dig_cs_vnet": {"network_def#widths": "[8,8,16,16,16]"},
    "mv_sir": {"network_def#widths": "[8,16]", "network_def#dense_width": 32},
}
QUICK = {"max_epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "recentre": 0, "mirrors": 1, "output_dir": "out"}
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2"]


def curve(folder, name):
    return {event.step: event.value for event in EventAccumulator(str(folder / "tensorboard")).Reload().Scalars(name)}


def test_a_tiny_run_learns_and_writes_only_its_output(model, data, tmp_path):
    before = {*data.rglob("*"), *bundle_dir(model).rglob("*")}
    settings = {
        **QUICK,
        **NARROW[model],
        "max_epochs": 3,
        "steps_per_epoch": 40,
        "learning_rate": 0.01,
        "calibration": None,
    }
    done = python(bundle_command("training", model, ["train"], dataset_dir=data, **settings), tmp_path)
    losses = curve(tmp_path / "out", "loss")
    assert losses[3] < 0.7 * losses[1]
    assert curve(tmp_path / "out", "validation_dice")[3] > 0.6
    assert "120/120" in done.stderr
    assert all(isinstance(value, torch.Tensor) for value in torch.load(tmp_path / "out" / "model.pt").values())
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert {*data.rglob("*"), *bundle_dir(model).rglob("*")} == before


def test_fine_tuning_resumes_after_a_kill_with_its_optimiser_and_schedule(data, tmp_path):
    settings = {**QUICK, "max_epochs": 6, "steps_per_epoch": 3, "finetune": True, "learning_rate": 1e-4}
    command, checkpoint = (
        bundle_command("", "dig_cs_vnet", ["train"], dataset_dir=data, **settings),
        tmp_path / "out" / "checkpoint.pt",
    )
    with subprocess.Popen([sys.executable, *command], cwd=tmp_path) as process:
        while process.poll() is None and not (checkpoint.exists() and torch.load(checkpoint)["epoch"]):
            time.sleep(0.02)
        process.kill()
    stopped = torch.load(checkpoint)["epoch"]
    assert 0 < stopped < 6
    assert f"Resuming after epoch {stopped}" in python(command, tmp_path).stdout
    final = torch.load(checkpoint)
    assert (final["epoch"], final["optimizer"]["state"][0]["step"]) == (6, 18)
    assert final["best_metric"] > 0.8
    rates = curve(tmp_path / "out", "learning_rate")
    for epoch in range(stopped + 1, 7):
        assert rates[epoch] == pytest.approx(1e-4 * math.cos(math.pi * (3 * epoch - 0.5) / 36) ** 2, rel=1e-3)

    other = training_folder(tmp_path / "other", patients=5)
    assert "other images" in python([*command, f"--dataset_dir={other}"], tmp_path, check=False).stderr


def test_two_processes_keep_equal_weights_and_score_as_one_does(model, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    data = training_folder(tmp_path / "data", validation=3)
    (tmp_path / "dump.json").write_text(
        json.dumps({"+run": ["$torch.save(@network.state_dict(), f'{dist.get_rank()}.pt')"]})
    )
    command = bundle_command(
        "training", model, ["train", "multi_gpu_train"], dataset_dir=data, finetune=True, learning_rate=1e-4, **QUICK
    )
    position = command.index("--config_file") + 1
    command[position] = command[position].replace("]", f", {str(tmp_path / 'dump.json')!r}]")
    python([*TORCHRUN, *command], tmp_path)
    first, second, released = map(
        torch.load, (tmp_path / "0.pt", tmp_path / "1.pt", bundle_dir(model) / "models" / "model.pt")
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not all(torch.equal(first[name], released[name]) for name in first if name.endswith("weight"))

    python(
        bundle_command("", model, ["train", "evaluate"], dataset_dir=data, weights="out/model.pt", **QUICK), tmp_path
    )
    alone = [float(row["dice"]) for row in read_rows(tmp_path / "out" / "validation_nodules.csv")]
    assert torch.load(tmp_path / "out" / "checkpoint.pt")["best_metric"] == pytest.approx(sum(alone) / 3, abs=1e-9)


def test_the_papers_network_takes_steps(model, data, tmp_path):
    # Validating an untrained network of this size takes minutes, so the trainer gets only its schedule.
    settings = {**QUICK, "max_epochs": 2, "steps_per_epoch": 1, "batch_size": 1 if model == "mv_sir" else 2}
    command = bundle_command("training", model, ["train", "paper"], dataset_dir=data, **settings)
    python(
        [
            *command,
            "--train#handlers#2#_disabled_=True",
            "--train#trainer#train_handlers=$list(filter(None, @train#handlers))",
        ],
        tmp_path,
    )
    expected = {"dig_cs_vnet": [1e-3, 1e-4], "mv_sir": [1e-4, 1e-4]}[model]
    assert list(curve(tmp_path / "out", "learning_rate").values()) == pytest.approx(expected)
    assert all(0 < loss < 5 for loss in curve(tmp_path / "out", "loss").values())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_epoks": 1}, "did you mean --max_epochs?"),
        ({"learning_rate": 1e30, "steps_per_epoch": 9}, "loss is not finite"),
    ],
)
def test_training_stops_with_the_cause(data, tmp_path, settings, message):
    done = python(
        bundle_command("training", "dig_cs_vnet", ["train"], dataset_dir=data, **QUICK | settings),
        tmp_path,
        check=False,
    )
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert not (tmp_path / "out" / "model.pt").exists()
