"""The viewer's server, through its routes. test_viewer_page.py drives it in a browser."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import psutil
import pydicom
import pytest
import requests
from werkzeug.test import Client

from custom_nets.scan import Scan
from lungct.results.scan_result import ScanResult
from nodule_tools.phantom import Lesion
from nodule_viewer import saver
from nodule_viewer.api import make_app
from nodule_viewer.guard import Guard
from nodule_viewer.library import Library
from nodule_viewer.planes import Planes
from nodule_viewer.workspace import Workspace
from scenes import CENTRE, LESION, ORIENTATIONS, read_mask, read_rows, reoriented, save, save_dicom, scene
from viewing import viewer, wait_for

OTHER = Lesion("b", (-6, -10, 15), (8, 8, 8))
SCAN = scene([LESION, OTHER])
FIRST, SECOND, EMPTY = (
    SCAN.grid.to_voxels(point).round().tolist() for point in (CENTRE, OTHER.centre_lps, (22, -4, 14))
)


@pytest.fixture
def serve(default_segmenter, tmp_path, monkeypatch):
    """Files are written only when a test calls `finish`."""
    monkeypatch.setattr(saver, "QUIET_S", 1000)

    def start(*scans, index=0):
        workspace = Workspace(Library(tmp_path / "out", scans), default_segmenter)
        client = Client(make_app(workspace))
        path = f"/api/scans/{client.get('/api/cohort').json['scans'][index]['key']}"

        def act(action, **fields):
            return client.post(f"{path}/actions", json={"action": action, **fields}).json

        return SimpleNamespace(client=client, path=path, act=act, finish=workspace.saver.finish)

    return start


def brief(state):
    return [(nodule["id"], nodule["made_by"], nodule["decision"]) for nodule in state["nodules"]]


def test_only_the_secret_address_on_this_machine_is_answered(default_segmenter, scan_file, tmp_path):
    guard = Guard(make_app(Workspace(Library(tmp_path / "out", [scan_file]), default_segmenter)))
    client, root, ticket = Client(guard), f"/{guard.secret}", guard.ticket

    def status(path, **headers):
        return client.get(path, headers={"Host": "127.0.0.1:8765", **headers}).status_code

    assert [status(f"{root}/"), status(f"{root}/api/cohort", Host="localhost:9", Origin="http://localhost:9")] == [
        200,
        200,
    ]
    assert {status(path) for path in ("/", "/api/cohort", "/static/main.js", f"{root}x/", "/é/")} == {403}
    hosts, origins = (
        ("page.example", "127.0.0.1.page.example", ""),
        ("http://page.example", "http://127.0.0.1:1", "null"),
    )
    assert {status(f"{root}/", Host=h) for h in hosts} | {status(f"{root}/", Origin=o) for o in origins} == {403}
    assert [status(f"/{ticket}"), status(f"/{ticket}")] == [302, 403]
    outside = (
        "static/../api.py",
        "static/%2e%2e/api.py",
        "api/scans/scan.nii.gz",
        "api/scans/../state",
        "api/courses/..",
    )
    assert all(status(f"{root}/{path}") in (400, 404) for path in outside)


@pytest.mark.parametrize("orientation", ORIENTATIONS[::7])
def test_slices_masks_and_strokes_are_the_same_for_any_order_of_axes(orientation):
    turned = reoriented(SCAN, *orientation)
    planes = Planes(turned)
    for axis in range(3):
        shown = np.frombuffer(planes.slice(axis, 9, 0, 2), "<i2")
        np.testing.assert_array_equal(shown, SCAN.voxels.take(9, axis)[::2, ::2].ravel("F"))
    np.testing.assert_array_equal(
        np.frombuffer(planes.slice(2, 1, 6, 1), "<i2"), SCAN.voxels[:, :, :4].max(axis=2).ravel("F")
    )
    stroke = planes.stroke([(10, 20, 5), (30, 20, 5)], 2, 1.7)
    voxels = SCAN.grid.to_voxels(turned.grid.to_world(stroke.voxels())).round()
    assert (voxels.min(axis=0).tolist(), voxels.max(axis=0).tolist()) == ([8, 18, 5], [32, 22, 5])
    runs = planes.runs(stroke)
    assert (runs["start"], np.diff(runs["turns"])[::2].sum()) == ([8, 18, 5], len(voxels))
    geometry = planes.geometry()
    assert (
        geometry["imageNumbers"][int(FIRST[geometry["imageAxis"]])]
        == round(turned.grid.to_voxels(SCAN.grid.to_world(FIRST))[2]) + 1
    )


def test_a_click_on_a_slab_goes_to_the_depth_of_what_was_seen():
    assert Planes(SCAN).point((*SECOND[:2], SECOND[2] + 5), 2, 30) == pytest.approx(OTHER.centre_lps, abs=1.6)


def test_a_click_gives_the_commands_files_and_a_rejected_nodule_is_in_none(nodules, serve, tmp_path):
    save_dicom(SCAN, tmp_path / "s")
    view, folder = serve(tmp_path / "s"), tmp_path / "out" / "s"
    view.act("outline", voxel=FIRST)
    view.finish()
    nodules(
        "segment", tmp_path / "s", "--frame", "voxel", "--point", ",".join(map(str, FIRST)), "--out", tmp_path / "cli"
    )
    for name in ("mask.nii.gz", "nodules.csv", "report.html"):
        assert (folder / name).read_bytes() == (tmp_path / "cli" / "s" / name).read_bytes()
    assert view.act("outline", voxel=[FIRST[0] + 3, *FIRST[1:]])["selected"] == "1"
    view.act("outline", voxel=SECOND)
    view.act("decide", id="1", decision="rejected")
    view.finish()
    assert np.unique(read_mask(folder)).tolist() == [0, 2]
    assert [
        len(pydicom.dcmread(folder / "seg.dcm").SegmentSequence),
        len(pydicom.dcmread(folder / "rtstruct.dcm").ROIContourSequence),
    ] == [1, 1]
    assert not (folder / "earlier").exists()


def test_corrections_the_brush_and_undoing_them(serve, tmp_path):
    view, (i, j, k) = serve(save(SCAN, tmp_path / "s.nii")), map(int, FIRST)

    def mask():
        view.finish()
        return read_mask(tmp_path / "out" / "s")

    view.act("outline", voxel=FIRST)
    plain = mask()
    view.act("correct", id="1", voxel=[i + 7, j, k], include=False)
    smaller = mask()
    state = view.act("brush", id="1", path=[[i, j + 5, k], [i, j + 12, k]], axis=2, radius=0.5, erase=False)
    painted = mask()
    assert (plain[i + 7, j, k], smaller[i + 7, j, k], brief(state)) == (1, 0, [("1", "edit", "")])
    assert painted[i, j : j + 14, k].tolist() == [1] * 13 + [0]
    view.act("correct", id="1", voxel=[i - 7, j, k], include=False)
    assert (mask()[i - 7, j, k], mask()[i, j + 12, k]) == (0, 1)
    for action, expected in (("undo", painted), ("undo", smaller), ("undo", plain), ("redo", smaller)):
        view.act(action)
        np.testing.assert_array_equal(mask(), expected)
    view.act("brush", id="", path=[[i - 20, j, k], [i, j, k]], axis=2, radius=1, erase=False)
    assert ((mask() == 1) == (smaller == 1)).all()
    assert (mask() == 2).any()


def test_no_nodule_says_why_and_can_be_overruled(serve, tmp_path):
    view = serve(save(SCAN, tmp_path / "s.nii"))
    assert view.act("outline", voxel=EMPTY) == {"error": "the model sees no nodule here", "refused": True}
    assert not (tmp_path / "out" / "s").exists()
    assert view.act("outline", voxel=EMPTY, insist=True)["nodules"][0]["status"] == "review"
    for fields in ({"voxel": [900, 0, 0]}, {"voxel": [1, 2]}, {"voxel": FIRST, "axis": 7}, {}):
        assert view.act("outline", **fields)["refused"] is False


def test_a_later_batch_loses_nothing_and_its_table_follows(nodules, serve, tmp_path):
    third = Lesion("", (25, -8, 15), (8, 8, 8))
    save(scene([LESION, OTHER, third]), tmp_path / "s.nii")
    save(SCAN, tmp_path / "other.nii")
    (tmp_path / "list.csv").write_text("image,site\nother.nii,-north\ns.nii,=south\n")
    arguments = ("batch", tmp_path / "list.csv", "--out", tmp_path / "out")
    nodules(*arguments)
    table, view = tmp_path / "out" / "nodules.csv", serve(index=1)
    others = read_rows(table)[:2]
    view.act("rename", id="1", name="=big")
    view.act("decide", id="2", decision="rejected")
    view.act("delete", id="3")
    view.act("outline", voxel=[10, 10, 25], insist=True)
    view.finish()
    followed = read_rows(table)
    assert followed[:2] == others
    assert [(r["id"], r["decision"], r["site"]) for r in followed[2:]] == [
        ("'=big", "", "'=south"),
        ("2", "rejected", "'=south"),
        ("4", "", "'=south"),
    ]
    for flags in ((), ("--min-score", "0.4")):
        nodules(*arguments, *flags)
        assert read_rows(table) == followed
    assert not list((tmp_path / "out").glob("*earlier*"))


def test_a_change_by_another_program_is_shown_and_not_undone(serve, tmp_path):
    view, folder = serve(save(SCAN, tmp_path / "s.nii")), tmp_path / "out" / "s"
    view.act("outline", voxel=FIRST)
    view.finish()
    labels = read_mask(folder)
    labels[:, :, 19:] = 0
    save(Scan(labels, SCAN.affine_lps), folder / "mask.nii.gz")
    assert brief(view.client.get(f"{view.path}/state").json) == [("1", "edit", "")]
    assert "cannot be undone" in view.act("undo")["error"]
    view.finish()
    assert (read_mask(folder) == labels).all()


def test_a_failed_save_is_told_and_tried_again(serve, tmp_path):
    view, folder = serve(save(SCAN, tmp_path / "s.nii")), tmp_path / "out" / "s"
    view.act("outline", voxel=FIRST)
    (folder / "report.html").mkdir()
    view.finish()
    assert "report.html" in view.client.get(f"{view.path}/status").json["saveError"]
    (folder / "report.html").rmdir()
    view.client.post(f"{view.path}/files")
    view.finish()
    assert (view.client.get(f"{view.path}/status").json["saveError"], read_mask(folder).any()) == ("", True)


def test_a_moved_scan_is_asked_for_and_only_that_scan_is_taken(nodules, serve, tmp_path):
    paths = [save(scene(seed=n), tmp_path / "Zzyzx" / f"{n}.nii") for n in range(2)]
    nodules("find", *paths, "--out", tmp_path / "out")
    assert not any(b"Zzyzx" in file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert (view := serve()).client.get(view.path).json["kind"] == "open"
    moved, view = shutil.move(tmp_path / "Zzyzx", tmp_path / "moved"), serve()
    opened = view.client.get(view.path).json
    assert (opened["kind"], len(opened["nodules"])) == ("missing", 1)
    assert "not the scan" in view.client.post(f"{view.path}/place", json=str(moved / "1.nii")).json["error"]
    (moved / "0.nii").rename(moved / "renamed.nii")
    view.client.post(f"{view.path}/place", json=str(moved / "renamed.nii"))
    keys = [scan["key"] for scan in view.client.get("/api/cohort").json["scans"]]
    assert [view.client.get(f"/api/scans/{key}").json["kind"] for key in keys] == ["open", "open"]
    view.act("decide", id="1", decision="accepted")
    assert ScanResult.load(tmp_path / "out" / "0").findings[0].decision == "accepted"


def test_a_result_of_format_2_is_kept_before_it_is_changed(nodules, serve, tmp_path):
    nodules("find", save(SCAN, tmp_path / "s.nii"), "--out", tmp_path / "out")
    record = tmp_path / "out" / "s" / "result.json"
    record.write_text(text := json.dumps(json.loads(record.read_text()) | {"format": 2}))
    serve().act("delete", id="1")
    assert (record.parent / "earlier" / "1" / "result.json").read_text() == text


def first_scan(server):
    key = requests.get(f"{server.address}api/cohort", timeout=60).json()["scans"][0]["key"]
    return f"{server.address}api/scans/{key}"


def test_a_killed_server_loses_nothing_and_listens_on_loopback_only(nodules, tmp_path):
    path, folder = save(SCAN, tmp_path / "s.nii"), tmp_path / "out" / "s"
    with viewer(path, "--out", "out", cwd=tmp_path) as server:
        assert {link.laddr.ip for link in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
        scan = first_scan(server)
        for action in ({"action": "outline", "voxel": FIRST}, {"action": "decide", "id": "1", "decision": "accepted"}):
            requests.post(f"{scan}/actions", json=action, timeout=60).raise_for_status()
        server.kill()
    assert ScanResult.load(folder).findings[0].decision == "accepted"
    with viewer("--out", "out", cwd=tmp_path) as server:
        scan = first_scan(server)
        requests.get(f"{scan}/state", timeout=60).raise_for_status()
        wait_for(lambda: ScanResult.load(folder).is_whole(folder))
    assert read_rows(folder / "nodules.csv")[0]["decision"] == "accepted"
    assert "holds no results" in nodules("view", "--out", tmp_path / "none", fails=True)
