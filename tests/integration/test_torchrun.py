"""Training in two processes."""

import json

import pytest
import torch

from nodule_tools.locations import bundle_dir
from scenes import bundle_command, python, read_rows, training_folder

pytestmark = pytest.mark.integration

QUICK = {"max_epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "recentre": 0, "mirrors": 1, "output_dir": "out"}
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2"]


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
