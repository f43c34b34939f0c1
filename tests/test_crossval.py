from collections import Counter

from nodule_tools.crossval import fold_splits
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


def test_one_table_and_resuming(nodules, data, tmp_path):
    settings = ("max_epochs=1", "steps_per_epoch=1", "batch_size=2", "finetune=true", "learning_rate=1e-5")
    arguments = ("crossval", data, "--out", tmp_path, "--folds", 3, *(f"--set={pair}" for pair in settings))
    assert "did you mean --max_epochs" in nodules(*arguments, "--set", "max_epoks=1", fails=True)
    nodules(*arguments)
    table = read_rows(tmp_path / "crossval.csv")
    assert [(row["fold"], row["nodules"]) for row in table] == [("0", "2"), ("1", "2"), ("2", "2"), ("all", "6")]
    assert float(table[-1]["dice"]) > 0.8

    trained = [path.stat().st_mtime_ns for path in tmp_path.glob("fold*/model.pt")]
    (tmp_path / "fold1" / "testing_summary.json").unlink()
    nodules(*arguments)
    assert read_rows(tmp_path / "crossval.csv") == table
    assert [path.stat().st_mtime_ns for path in tmp_path.glob("fold*/model.pt")] == trained
    assert "other data or settings" in nodules(*arguments, "--set", "seed=1", fails=True)
