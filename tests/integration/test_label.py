"""A live MONAI Label server, over REST."""

import email
import json
import shutil
import socket
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import requests

from lungct.scans.read import read_scan, read_volume
from scenes import CENTRE, overlap, read_rows, reoriented, save, scene

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def left_handed():
    """Its lesion is far from the middle slice."""
    return reoriented(scene(centre=(8.1, -17.2, 18)), (0, 1, 2), (False, True, False))


@pytest.fixture(scope="module")
def server(root, data, left_handed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("label")
    shutil.copytree(data / "images", folder / "studies")
    shutil.copytree(data / "labels", folder / "studies" / "labels" / "final")
    save(scene(), folder / "studies" / "scan.nii.gz")
    for name in ("left.nii.gz", "left2.nrrd"):
        save(left_handed, folder / "studies" / name)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        root / ".venv-label" / "bin" / "python",
        root / "tools" / "label" / "serve.py",
        "studies",
        f"--port={port}",
    ]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
        try:
            for _ in range(600):
                assert process.poll() is None, (folder / "log").read_text()
                if "Uvicorn running" in (folder / "log").read_text():
                    break
                time.sleep(0.2)
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}", folder=folder, process=psutil.Process(process.pid))
        finally:
            process.kill()


@pytest.fixture
def click(server, model, tmp_path):
    def send(image="scan", tool=f"{model}_deepgrow", **params):
        url, data = f"{server.url}/infer/{tool}", {"params": json.dumps(params)}
        response = requests.post(url, params={"image": str(image)}, data=data, timeout=300)
        if not response.ok:
            return response.status_code, response.text
        message = email.message_from_bytes(
            f"Content-Type: {response.headers['content-type']}\n\n".encode() + response.content
        )
        result, file = message.get_payload()
        (tmp_path / file.get_filename()).write_bytes(file.get_payload(decode=True))
        return read_volume(tmp_path / file.get_filename()), json.loads(result.get_payload())["nodules"][0]

    return send


def test_both_models_are_click_tools_for_this_machine_only(server):
    response = requests.get(f"{server.url}/info/", headers={"Origin": "http://page.example"}, timeout=60)
    models = {
        name: (info["type"], info["dimension"], info["labels"]) for name, info in response.json()["models"].items()
    }
    assert models.pop("nodule_finder") == ("segmentation", 3, {"nodule": 1})
    assert models == dict.fromkeys(("dig_cs_vnet_deepgrow", "mv_sir_deepgrow"), ("deepgrow", 3, {"nodule": 1}))
    assert "access-control-allow-origin" not in response.headers
    addresses = {end.ip for link in server.process.net_connections() for end in (link.laddr, link.raddr) if end}
    assert addresses == {"127.0.0.1"}


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".nii"])
def test_a_click_gives_the_command_lines_mask(click, segmenter, case, tmp_path, extension):
    scan = read_scan(case[0])
    image = save(scan, tmp_path / "study.nii.gz")
    for row in read_rows(case[1]):
        voxel = np.rint(scan.grid.to_voxels([float(row[axis]) for axis in "xyz"])).tolist()
        expected, (measured,) = segmenter.segment(case[0], [voxel], frame="voxel")
        mask, found = click(image, foreground=[voxel], background=[], label="left", result_extension=extension)
        assert overlap(mask.voxels, expected) >= 0.99
        np.testing.assert_allclose(mask.affine_lps, scan.affine_lps, atol=1e-3)
        assert (found["id"], found["volume_mm3"]) == ("left", pytest.approx(measured["volume_mm3"], rel=0.01))


@pytest.mark.parametrize("model", ["dig_cs_vnet"])
def test_automatic_segmentation_finds_the_command_lines_nodules(click, segmenter, case, tmp_path):
    image, (expected, rows) = save(read_scan(case[0]), tmp_path / "study.nii.gz"), segmenter.find(case[0])
    mask, best = click(image, "nodule_finder")
    assert (overlap(mask.voxels, expected) >= 0.99, mask.voxels.max()) == (True, len(rows))
    assert best["score"] == pytest.approx(rows[0]["score"], abs=0.01)
    in_slicer = click(image, "nodule_finder", client_id="user", result_extension=".nrrd")[0].voxels
    assert (in_slicer == (mask.voxels > 0)).all()


def test_corrections_and_the_box_are_honoured(click, scan):
    i, j, k = centre = np.rint(scan.grid.to_voxels(CENTRE)).astype(int).tolist()
    plain = click(foreground=[centre])[0].voxels
    smaller = click(foreground=[centre], background=[[i + 8, j, k]])[0].voxels
    larger = click(foreground=[centre, [i + 12, j, k]])[0].voxels
    boxed = click(foreground=[], roi=[i + 4, i - 4, j + 20, j - 20, k - 9, k + 9])[0].voxels
    assert (plain[i + 8, j, k], smaller[i + 8, j, k], plain[i + 12, j, k], larger[i + 12, j, k]) == (1, 0, 0, 1)
    assert np.flatnonzero(boxed.any(axis=(1, 2))).tolist() == list(range(i - 4, i + 5))


@pytest.mark.parametrize(("clicks", "message"), [([], "no prompt"), ([[900, 1, 1]], "outside the scan")])
def test_faults_name_their_cause(click, clicks, message):
    status, text = click(foreground=clicks, background=[])
    assert (status, message in text) == (400, True)


def test_training_from_the_datastore_updates_the_click_tool(server, model, click, scan):
    models = server.folder / "output" / "label_app" / "model" / f"{model}_deepgrow" / "models"
    settings = {"max_epochs": 1, "steps_per_epoch": 2, "batch_size": 2}
    requests.post(f"{server.url}/train/{model}_deepgrow", json=settings, timeout=60).raise_for_status()
    for _ in range(600):
        task = requests.get(f"{server.url}/train/", timeout=60).json()
        if task["status"] in ("DONE", "ERROR"):
            break
        time.sleep(0.5)
    assert task["status"] == "DONE", task["details"]
    assert (models / "model.pt").read_bytes() != (models / "released.pt").read_bytes()
    assert click(foreground=[scan.grid.to_voxels(CENTRE).round().tolist()])[1]["volume_mm3"] > 500


@pytest.mark.parametrize("name", ["left.nii.gz", "left2.nrrd"])
def test_a_click_on_a_left_handed_scan_lands_where_the_user_saw_it(server, click, left_handed, tmp_path, name):
    """Simulates Slicer before and since 5.8, and a script that counts voxels in its own file."""
    image = name.split(".")[0]
    (tmp_path / name).write_bytes(requests.get(f"{server.url}/datastore/image", {"image": image}, timeout=60).content)
    served, viewer = read_volume(tmp_path / name), {"client_id": "user", "result_extension": ".nrrd"}
    since_5_8 = served if np.linalg.det(served.affine_lps) > 0 else reoriented(served, (0, 1, 2), (False, False, True))
    for seen, params in ((served, viewer), (since_5_8, viewer), (left_handed, {})):
        mask, row = click(image, foreground=[seen.grid.to_voxels(CENTRE).round().tolist()], **params)
        assert [row[f"centre_{axis}_mm"] for axis in "xyz"] == pytest.approx(CENTRE, abs=0.5)
        np.testing.assert_allclose(mask.affine_lps, seen.affine_lps, atol=1e-3)
