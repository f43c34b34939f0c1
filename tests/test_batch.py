import json
import subprocess
import sys
import time

import pytest
import torch

from nodule_tools.locations import bundle_dir
from scenes import CENTRE, python, read_rows, save, scene


@pytest.fixture
def cohort(tmp_path):
    """Twelve scans that are all named `image.nii.gz`."""
    lines = [f"p{n}/image.nii.gz,n{n},12,-20,31\n" for n in range(12)]
    for n in range(12):
        save(scene(seed=n), tmp_path / f"p{n}" / "image.nii.gz")
    (tmp_path / "list.csv").write_text("image,id,x,y,z\n" + "".join(lines))
    return tmp_path / "list.csv"


def written(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("[!.]*/mask.nii.gz")}


def test_bad_scans_get_a_row_and_the_rest_finish(nodules, model, scan_file, tmp_path):
    (tmp_path / "empty.nii").touch()
    save(scene(), tmp_path / "far.nii")
    rows = ["empty.nii,0,0,0", "scan.nii.gz,12,-20,31", "gone.mha,0,0,0", "far.nii,900,0,0", "scan.nii.gz,-8,-8,15"]
    (tmp_path / "list.csv").write_text("\n".join(["image,x,y,z", *rows]))
    nodules("batch", tmp_path / "list.csv", "--out", tmp_path / "out", "--model", model, fails=True)
    found = read_rows(tmp_path / "out" / "nodules.csv")
    assert [row["status"] for row in found] == ["error", "ok", "no nodule", "error", "error"]
    assert all(text in found[n]["note"] for n, text in ((0, "is empty"), (3, "does not exist"), (4, "outside")))
    assert list(written(tmp_path / "out")) == ["scan"]


def test_only_stale_results_are_redone(nodules, cohort, tmp_path):
    def redone(*options):
        before = written(tmp_path / "out")
        nodules("batch", cohort, "--out", tmp_path / "out", *options)
        return len(written(tmp_path / "out").items() - before.items())

    assert (redone(), redone()) == (12, 0)
    cohort.write_text(cohort.read_text().replace("n3,12,", "n3,13,"))
    save(scene(seed=99), tmp_path / "p5" / "image.nii.gz")
    (tmp_path / "out" / read_rows(tmp_path / "out" / "nodules.csv")[7]["folder"] / "report.html").unlink()
    assert redone() == 3
    weights = torch.load(bundle_dir("dig_cs_vnet") / "models" / "model.pt")
    for step in (0.1, 0.2):
        torch.save({**weights, "output.bias": weights["output.bias"] + step}, tmp_path / "w.pt")
        assert redone("--weights", tmp_path / "w.pt") == 12


def test_killed_and_resumed_or_in_two_processes_gives_the_same_table(cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = ["-m", "nodule_tools", "batch", cohort, "--out"]
    python([*command, "clean"], tmp_path)
    with subprocess.Popen([sys.executable, *command, "killed"], cwd=tmp_path) as process:
        while process.poll() is None and len(written(tmp_path / "killed")) < 3:
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed" / "nodules.csv").exists()
    python([*command, "killed"], tmp_path)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2"]
    python([*launcher, *command, "shared"], tmp_path)
    for name in ("killed", "shared"):
        assert (tmp_path / name / "nodules.csv").read_text() == (tmp_path / "clean" / "nodules.csv").read_text()
        assert len(list((tmp_path / name).iterdir())) == 13


def test_a_detectors_result_is_a_cohort(nodules, cohort, tmp_path):
    results = [
        {"image": f"p{n}/image.nii.gz", "box": [[*CENTRE, 14, 10, 11]], "label": [0], "label_scores": [score]}
        for n, score in enumerate((0.9, 0.1))
    ]
    (tmp_path / "found.json").write_text(json.dumps(results))
    nodules("batch", tmp_path / "found.json", "--out", tmp_path / "out")
    assert [row["status"] for row in read_rows(tmp_path / "out" / "nodules.csv")] == ["ok", "no nodule"]


def test_the_list_is_never_overwritten(nodules, cohort, tmp_path):
    assert "would overwrite" in nodules("batch", cohort.rename(tmp_path / "nodules.csv"), "--out", tmp_path, fails=True)
