import shutil
from collections import Counter

import pytest

from forked import forked
from nodule_tools import runs
from nodule_tools.crossval import fold_splits
from nodule_tools.locations import bundle_dir
from scenes import read_rows


def test_ten_folds_score_each_nodule_once_and_never_split_a_patient():
    entries = [{"image": f"{n}.nii", "patient": f"p{n % 23}"} for n in range(70)]
    splits = fold_splits(entries, 10)
    assert Counter(entry["image"] for split in splits for entry in split["testing"]) == Counter(
        e["image"] for e in entries
    )
    for split in splits:
        patients = [{entry["patient"] for entry in members} for members in split.values()]
        assert sum(map(len, patients)) == len(set.union(*patients)) == 23


@pytest.fixture
def arguments(data, tmp_path, monkeypatch):
    monkeypatch.setattr(runs.subprocess, "run", lambda command, check: forked(command[1:], tmp_path))
    bundle = shutil.copytree(bundle_dir("dig_cs_vnet"), tmp_path / "bundle")
    settings = ("max_epochs=1", "steps_per_epoch=1", "batch_size=2", "finetune=true", "learning_rate=1e-5")
    folders = (shutil.copytree(data, tmp_path / "data"), "--model", bundle, "--out", tmp_path / "out")
    return "crossval", *folders, "--folds", 3, *(f"--set={pair}" for pair in settings)


def test_one_table_and_resuming_with_the_same_work_only(nodules, arguments, tmp_path):
    out = tmp_path / "out"
    assert "did you mean --max_epochs" in nodules(*arguments, "--set", "max_epoks=1", fails=True)
    nodules(*arguments)
    table = read_rows(out / "crossval.csv")
    assert [(row["fold"], row["nodules"]) for row in table] == [("0", "2"), ("1", "2"), ("2", "2"), ("all", "6")]
    assert float(table[-1]["dice"]) > 0.8

    trained = [path.stat().st_mtime_ns for path in out.glob("fold*/model.pt")]
    (out / "fold1" / "testing_summary.json").unlink()
    nodules(*arguments)
    assert read_rows(out / "crossval.csv") == table
    assert [path.stat().st_mtime_ns for path in out.glob("fold*/model.pt")] == trained

    assert "other data or settings (settings)" in nodules(*arguments, "--set", "seed=1", fails=True)
    changes = {
        "images and labels": ("data/labels/p3.nii.gz", (tmp_path / "data/labels/p4.nii.gz").read_bytes()),
        "configs": ("bundle/configs/evaluate.json", b'{"click_seed": 1}'),
        "weights": ("bundle/models/model.pt", b"other weights"),
        "bundle": ("out/fold0/run.json", b"{}"),
    }
    for cause, (name, content) in changes.items():
        before = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(content)
        assert f"other data or settings ({cause}" in nodules(*arguments, fails=True)
        (tmp_path / name).write_bytes(before)


@pytest.mark.parametrize("name", ["nodules.csv", "crossval.csv"])
def test_a_table_that_it_did_not_write_is_never_overwritten(nodules, data, tmp_path, name):
    (tmp_path / name).write_text("image,folder,id,status\n")
    assert "did not write" in nodules("crossval", data, "--out", tmp_path, "--folds", 3, fails=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "image,folder,id,status\n")]
