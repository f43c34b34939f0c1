import json
import shutil

import numpy as np
import pytest
import torch

from custom_nets.errors import InputError
from nodule_tools.cli import EXAMPLES, build_parser
from nodule_tools.locations import bundle_dir
from nodule_tools.phantom import LESIONS
from nodule_tools.segmenter import Segmenter
from scenes import CENTRE, point_flag, python, read_mask, read_rows


def test_the_demo_measures_its_phantom_and_says_it_is_synthetic(nodules, tmp_path):
    printed = nodules("demo", "--out", tmp_path)
    assert "synthetic" in printed
    assert "synthetic" in (tmp_path / "phantom" / "report.html").read_text()
    volumes = sorted(float(row["volume_mm3"]) for row in read_rows(tmp_path / "phantom" / "nodules.csv"))
    assert volumes == pytest.approx(sorted(lesion.volume_mm3 for lesion in LESIONS), rel=0.3)


def test_a_point_may_start_with_a_minus(nodules, scan_file, tmp_path):
    nodules("segment", scan_file, "--point", "-12,20,31", "--exclude", "-17,20,31", "--frame", "ras", "--out", tmp_path)
    assert read_mask(tmp_path / "scan").any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.nii.gz", point_flag()], "missing.nii.gz does not exist"),
        (["notes.txt", point_flag()], "notes.txt is not a scan"),
        (["scan.nii.gz"], "--point=X,Y,Z"),
        (["scan.nii.gz", "--point=1,2"], "three numbers"),
        (["scan.nii.gz", "--point=900,0,0"], "outside the scan"),
        (["scan.nii.gz", "--prompts", "missing.csv"], "cannot read missing.csv"),
        (["scan.nii.gz", "--prompts", "a.csv", "--prompts", "b.csv"], "--prompts is given twice"),
        (["scan.nii.gz", point_flag(), "--min-score", "50"], "--min-score: a score is from 0 to 1"),
        (["scan.nii.gz", point_flag(), "--modle", "x"], "unrecognized arguments: --modle"),
        (["scan.nii.gz", point_flag(), "--model", "vnet"], "dig_cs_vnet or mv_sir"),
        (["scan.nii.gz", point_flag(), "--weights", "missing.pt"], "missing.pt do not exist"),
        (["scan.nii.gz", point_flag(), "--weights", "notes.txt"], "cannot read the weights"),
        (["scan.nii.gz", point_flag(), "--weights", "wrapped.pt"], "do not fit"),
    ],
)
def test_a_fault_is_one_line_and_no_output(nodules, scan_file, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("some notes")
    torch.save({"model": {"weight": torch.zeros(1)}}, tmp_path / "wrapped.pt")
    (line,) = nodules("segment", *arguments, "--out", "out", fails=True).splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_a_bundle_folder_uses_its_own_weights_and_checks_the_codes_version(nodules, scan_file, tmp_path):
    copy = shutil.copytree(bundle_dir("dig_cs_vnet"), tmp_path / "copy")
    arguments = ("segment", scan_file, point_flag(), "--out", tmp_path, "--model", copy)
    (copy / "models" / "model.pt").unlink()
    assert "copy/models/model.pt do not exist" in nodules(*arguments, fails=True)
    config = copy / "configs" / "inference.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "custom_nets_version": "9.0.0"}))
    assert "needs custom_nets 9.0.0" in nodules(*arguments, fails=True)


def test_a_bundle_that_a_user_made_with_the_first_release_keeps_its_weights_and_settings(model, scan, tmp_path):
    shipped, folder = bundle_dir(model), tmp_path / "mine"
    shutil.copytree(shipped, folder, ignore=shutil.ignore_patterns("*scout*"))
    weights = {
        name: value * 0.99 if "bias" in name else value for name, value in Segmenter(model).network.state_dict().items()
    }
    torch.save(weights, folder / "models" / "model.pt")
    config = json.loads((shipped / "configs" / "inference.json").read_text().replace("lungct.", "custom_nets."))
    del config["scouting"], config["inferer"]["scouting"]
    config["calibration"] = {name: config["tuning"].get(name, value) for name, value in config["calibration"].items()}
    del config["tuning"]
    text = json.dumps({**config, "threshold": 0.8, "custom_nets_version": "0.1.0"})
    (folder / "configs" / "inference.json").write_text(text)

    expected = Segmenter(model, threshold=0.8, weights=folder / "models" / "model.pt")
    found = Segmenter(folder)
    np.testing.assert_equal(*(one.segment(scan.to_tensor(), [CENTRE]) for one in (found, expected)))
    torch.testing.assert_close(found.network.state_dict(), weights)
    assert (folder / "configs" / "inference.json").read_text() == text


@pytest.mark.parametrize("line", [line for lines in EXAMPLES.values() for line in lines])
def test_the_examples_parse(line):
    words = line.replace("nodule_tools", "nodules").split("nodules ")[-1].split()
    assert build_parser().parse_args(words).command == words[0]


def test_help_loads_nothing_heavy(tmp_path):
    done = python(["-X", "importtime", "-m", "nodule_tools", "segment", "--help"], tmp_path)
    assert "examples:" in done.stdout
    assert "numpy" not in done.stderr


def test_a_mistyped_setting_is_refused():
    with pytest.raises(InputError, match=r"treshold.*did you mean.*threshold"):
        Segmenter(treshold=0.5)


@pytest.mark.parametrize("allocate", [lambda: np.ones(2**60, np.uint8), lambda: torch.ones(2**60, dtype=torch.uint8)])
def test_running_out_of_memory_is_one_line(nodules, scan_file, tmp_path, monkeypatch, allocate):
    monkeypatch.setattr("lungct.results.finding.measure", lambda *arguments: allocate())
    (line,) = nodules("segment", scan_file, point_flag(), "--out", tmp_path / "out", fails=True).splitlines()
    assert line.startswith("error: ran out of memory")
    (tmp_path / "list.csv").write_text("image,x,y,z\nscan.nii.gz,12,-20,31\n")
    nodules("batch", tmp_path / "list.csv", "--out", tmp_path / "out", fails=True)
    assert read_rows(tmp_path / "out" / "nodules.csv")[0]["note"].startswith("ran out of memory")
