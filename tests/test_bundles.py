"""The bundles through MONAI's own commands, from a folder that is not the project's."""

import json
import os
import shutil

import monai.bundle
import numpy as np
import pytest
import torch

import custom_nets
from custom_nets.errors import InputError
from custom_nets.geometry import Grid
from custom_nets.prompts.prompt import Prompt
from forked import forked
from lungct.bundle import check_paths
from nodule_tools.locations import BUNDLES, FINDER, bundle_dir
from scenes import CENTRE, bundle_command, point_flag, read_mask, read_rows, save

every_bundle = pytest.mark.parametrize("model", [*BUNDLES, FINDER])


def config(model, name):
    return json.loads((bundle_dir(model) / "configs" / f"{name}.json").read_text())


def files(model):
    root = bundle_dir(model)
    return {
        "meta_file": str(root / "configs" / "metadata.json"),
        "config_file": str(root / "configs" / "inference.json"),
    }


@every_bundle
def test_versions_agree_and_the_weights_are_small(model):
    inference, metadata = (config(model, name) for name in ("inference", "metadata"))
    assert inference["custom_nets_version"] == custom_nets.__version__
    assert metadata["version"] in metadata["changelog"]
    assert all(file.stat().st_size < 25e6 for file in bundle_dir(model).glob("models/*.pt"))


@pytest.mark.parametrize(("name", "kind"), [("train", "train"), ("inference", "infer")])
@every_bundle
def test_the_required_ids_are_there(model, data, tmp_path, name, kind):
    settings = {"bundle_root": str(bundle_dir(model)), "dataset_dir": str(data), "output_dir": str(tmp_path)}
    path = str(bundle_dir(model) / "configs" / f"{name}.json")
    workflow = monai.bundle.ConfigWorkflow(path, workflow_type=kind, logging_file=False, **settings)
    workflow.initialize()
    assert workflow.check_properties() == []


@every_bundle
def test_a_workflow_finds_its_own_bundle(model, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(bundle_dir("mv_sir"))
    copy = shutil.copytree(bundle_dir(model), tmp_path / "copy")
    workflow = monai.bundle.create_workflow(
        config_file=str(copy / "configs" / "inference.json"), workflow_type="infer", logging_file=False
    )
    assert workflow.inferer is not None
    assert workflow.parser.get_parsed_content("bundle_dir") == copy


@every_bundle
def test_verify_metadata(model, tmp_path):
    if not os.environ.get("MONAI_META_SCHEMA"):
        pytest.skip("MONAI_META_SCHEMA is not set")
    arguments = [
        "verify_metadata",
        "--meta_file",
        files(model)["meta_file"],
        "--filepath",
        os.environ["MONAI_META_SCHEMA"],
    ]
    assert "metadata is verified with no error" in forked(["-m", "monai.bundle", *arguments], tmp_path).stdout


@every_bundle
def test_verify_net_in_out(model, tmp_path):
    flags = [f"--{name}={value}" for name, value in files(model).items()]
    assert (
        "verified with no error"
        in forked(["-m", "monai.bundle", "verify_net_in_out", "network_def", *flags], tmp_path).stdout
    )


def test_inference_gives_the_commands_result(nodules, model, scan_file, tmp_path):
    (tmp_path / "p.csv").write_text("x,y,z\n12,-20,31\n")
    forked(
        bundle_command("inference", model, ["inference"], image=scan_file, prompts="p.csv", output_dir="a"), tmp_path
    )
    nodules("segment", scan_file, point_flag(), "--out", tmp_path / "b", "--model", model)
    assert read_mask(tmp_path / "a" / "scan").any()
    for name in ("mask.nii.gz", "nodules.csv", "report.html"):
        assert (tmp_path / "a" / "scan" / name).read_bytes() == (tmp_path / "b" / "scan" / name).read_bytes()


def test_inference_on_a_folder_with_no_run_id(scan, tmp_path):
    for name in ("1.2.3", "1.2.4"):
        save(scan, tmp_path / "scans" / f"{name}.nii")
    (tmp_path / "p.csv").write_text("seriesuid,coordX,coordY,coordZ\n1.2.4,12,-20,31\n")
    forked(
        bundle_command("", "dig_cs_vnet", ["inference"], dataset_dir="scans", prompts="p.csv", output_dir="out"),
        tmp_path,
    )
    assert [read_mask(tmp_path / "out" / name).any() for name in ("1.2.3", "1.2.4")] == [False, True]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompts": "[900,0,0]"}, "outside the scan"),
        ({}, "no prompt says which nodule"),
        ({"prompts": "[12,-20,31]", "weights": "gone.pt"}, "gone.pt do not exist"),
        ({"promts": "p.csv"}, "did you mean --prompts?"),
        ({"prompts": "[12,-20,31]", "output_dir": "1.10"}, "would be read as 1.1"),
    ],
)
def test_a_fault_is_one_line(scan_file, tmp_path, settings, message):
    done = forked(
        bundle_command("inference", "dig_cs_vnet", ["inference"], image=scan_file, **settings), tmp_path, check=False
    )
    *warnings, line = done.stderr.splitlines()
    assert (done.returncode, message in line, message in done.stdout) == (1, True, False)
    assert all(warning.startswith("parsing config_file") for warning in warnings)  # MONAI's, on every run.
    assert list(tmp_path.iterdir()) == [scan_file]


def test_evaluation_reports_each_nodule_and_the_means(model, data, tmp_path):
    forked(bundle_command("evaluating", model, ["train", "evaluate"], dataset_dir=data, output_dir="out"), tmp_path)
    rows = read_rows(tmp_path / "out" / "validation_nodules.csv")
    summary = json.loads((tmp_path / "out" / "validation_summary.json").read_text())
    assert [row["id"] for row in rows] == ["p0", "p1"]
    assert summary["dice"]["mean"] == pytest.approx(np.mean([float(row["dice"]) for row in rows]))
    assert (summary["dice"]["mean"] > 0.8, summary["dice"]["low"]) == (True, None)  # Two patients give no interval.
    assert summary["roc_auc"] > 0.99
    assert "<polyline" in (tmp_path / "out" / "validation_roc.svg").read_text()


@every_bundle
def test_load_returns_the_trained_network(model):
    network = monai.bundle.load(model, bundle_dir=bundle_dir(model).parent, device="cpu")
    torch.testing.assert_close(dict(network.state_dict()), torch.load(bundle_dir(model) / "models" / "model.pt"))


@pytest.mark.parametrize(
    ("model", "export", "name"),
    [
        ("dig_cs_vnet", "ckpt_export", "model.ts"),
        pytest.param("mv_sir", "ckpt_export", "model.ts", marks=pytest.mark.integration),
        *(pytest.param(model, "onnx_export", "model.onnx", marks=pytest.mark.integration) for model in BUNDLES),
    ],
)
def test_exports_match_the_eager_network(model, segmenter, scan, tmp_path, export, name):
    weights = shutil.copy(bundle_dir(model) / "models" / "model.pt", tmp_path)
    flags = [f"--{key}={value}" for key, value in {**files(model), "ckpt_file": weights, "filepath": name}.items()]
    forked(["-m", "monai.bundle", export, "network_def", *flags], tmp_path)
    x = segmenter.inferer.outliner.search.inputs(scan, Grid.centred((32, 32, 32), CENTRE, np.eye(3)), Prompt(CENTRE))[
        None
    ]
    with torch.no_grad():
        expected = segmenter.network(torch.from_numpy(x).to(next(segmenter.network.parameters()).device)).cpu()
        if export == "ckpt_export":
            found = torch.jit.load(tmp_path / name, map_location="cpu").eval()(torch.from_numpy(x))
        else:
            import onnxruntime

            session = onnxruntime.InferenceSession(tmp_path / name)
            found = session.run(None, {session.get_inputs()[0].name: x})[0]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_the_papers_settings_also_fit_the_inference_config(model):
    parser = monai.bundle.ConfigParser()
    parser.read_config([bundle_dir(model) / "configs" / name for name in ("inference.json", "paper.json")])
    assert not parser.get_parsed_content("inferer").outliner.search.framing.zoom
    assert sum(weight.numel() for weight in parser.get_parsed_content("network_def").parameters()) > 5e6


@pytest.mark.parametrize("text", ["1.10", "2024_01", "res,v2", "1e3", "run#2", "(new)", "0x10", "None"])
@pytest.mark.parametrize("flag", ["--output_dir", "--weights", "--image", "--prompts", "--dataset_dir"])
def test_a_path_that_would_become_another_is_refused(flag, text):
    for words in ([flag, text], [f"{flag}={text}"]):
        with pytest.raises(InputError, match="would be read as"):
            check_paths(["run", *words])
    check_paths([flag, f"'{text}'"])


def test_ordinary_paths_and_points_pass_but_not_twice():
    check_paths(["--output_dir", "2024", "--image", "a b/1.2.3.nii", "--prompts", "12,-20,31", "--weights=./1.10"])
    with pytest.raises(InputError, match="--prompts is given twice"):
        check_paths(["--prompts", "a.csv", "--prompts=b.csv"])
