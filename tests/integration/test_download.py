"""A release zip, where nothing but its stated dependencies is installed."""

import functools
import http.server
import threading

import pytest
import torch

import custom_nets
from nodule_tools.locations import bundle_dir
from scenes import python, read_mask, save

pytestmark = pytest.mark.integration

LOAD = """
import sys, torch, monai.bundle
sys.path.insert(0, f"bundles/{sys.argv[1]}")
torch.save(monai.bundle.load(sys.argv[1], bundle_dir="bundles").state_dict(), "loaded.pt")
"""


@pytest.fixture
def url(nodules, tmp_path):
    nodules("pack", "--out", tmp_path / "dist")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "dist")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_downloaded_bundle_loads_infers_and_trains(model, segmenter, url, root, scan, data, tmp_path):
    bare = functools.partial(python, cwd=tmp_path, executable=root / ".venv-bare" / "bin" / "python")
    assert bare(["-c", "import custom_nets"], check=False).returncode == 1
    bundle, configs = ["-m", "monai.bundle"], f"bundles/{model}/configs"
    bare(
        [
            *bundle,
            "download",
            f"--name={model}",
            f"--url={url}/{model}_v{custom_nets.__version__}.zip",
            "--bundle_dir=bundles",
        ]
    )

    bare(["-c", LOAD, model])
    torch.testing.assert_close(
        dict(torch.load(tmp_path / "loaded.pt")), torch.load(bundle_dir(model) / "models" / "model.pt")
    )

    for name in ("series", "scan.nrrd"):
        image = save(scan, tmp_path / name)
        bare(
            [
                *bundle,
                "run",
                "inference",
                f"--config_file={configs}/inference.json",
                f"--image={image}",
                "--prompts=[12,-20,31]",
                "--output_dir=out",
            ]
        )
        assert (read_mask(tmp_path / "out" / image.stem) == segmenter.segment(image, [(12, -20, 31)])[0]).all()
    assert (tmp_path / "out" / "series" / "sr.dcm").exists()

    short = ["--finetune=True", "--max_epochs=1", "--steps_per_epoch=2", "--batch_size=2", "--learning_rate=1e-5"]
    bare(
        [
            *bundle,
            "run",
            "training",
            f"--config_file={configs}/train.json",
            f"--dataset_dir={data}",
            "--output_dir=run",
            *short,
        ]
    )
    assert torch.load(tmp_path / "run" / "checkpoint.pt")["best_metric"] > 0.8


def test_the_downloaded_finder_needs_no_other_bundle(default_segmenter, url, root, scan_file, tmp_path):
    bare = functools.partial(python, cwd=tmp_path, executable=root / ".venv-bare" / "bin" / "python")
    source = f"--url={url}/nodule_finder_v{custom_nets.__version__}.zip"
    bare(["-m", "monai.bundle", "download", "--name=nodule_finder", source, "--bundle_dir=bundles"])
    config = "--config_file=bundles/nodule_finder/configs/inference.json"
    bare(["-m", "monai.bundle", "run", "inference", config, f"--image={scan_file}", "--output_dir=out"])
    assert read_mask(tmp_path / "out" / "scan").any()
    assert (read_mask(tmp_path / "out" / "scan") == default_segmenter.find(scan_file)[0]).all()
