import json
import os
import socket
import time

import pytest
import torch

from forked import forked, start
from lungct.scans import transforms
from nodule_tools.locations import bundle_dir
from nodule_tools.segmenter import Segmenter
from scenes import CENTRE, read_rows, save, save_dicom, scene


@pytest.fixture
def cohort(tmp_path):
    """Five scans that are all named `image.nii.gz`. The first and the last are identical."""
    lines = [f"p{n}/image.nii.gz,n{n},12,-20,31\n" for n in range(5)]
    for n in range(5):
        save(scene(seed=n % 4), tmp_path / f"p{n}" / "image.nii.gz")
    (tmp_path / "list.csv").write_text("image,id,x,y,z\n" + "".join(lines))
    return tmp_path / "list.csv"


def written(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("[!.]*/mask.nii.gz")}


def test_bad_scans_get_a_row_and_the_rest_finish(nodules, scan_file, tmp_path):
    (tmp_path / "empty.nii").touch()
    save(scene(), tmp_path / "far.nii")
    rows = ["empty.nii,0,0,0", "scan.nii.gz,12,-20,31", "gone.mha,0,0,0", "far.nii,900,0,0", "scan.nii.gz,-8,-8,15"]
    (tmp_path / "list.csv").write_text("\n".join(["image,x,y,z", *rows]))
    nodules("batch", tmp_path / "list.csv", "--out", tmp_path / "out", fails=True)
    found = read_rows(tmp_path / "out" / "nodules.csv")
    assert [row["status"] for row in found] == ["error", "ok", "no nodule", "error", "error"]
    assert all(text in found[n]["note"] for n, text in ((0, "is empty"), (3, "does not exist"), (4, "outside")))
    assert list(written(tmp_path / "out")) == ["scan"]


def test_only_stale_results_are_redone_and_no_other_scan_is_read(nodules, cohort, tmp_path, monkeypatch):
    read, real = [], transforms.read_scan
    monkeypatch.setattr(transforms, "read_scan", lambda path, *rest: read.append(path.parent.name) or real(path, *rest))

    def redone(*options):
        read.clear()
        nodules("batch", cohort, "--out", tmp_path / "out", *options)
        return sorted(read)

    assert (len(redone()), redone(), len(written(tmp_path / "out"))) == (5, [], 5)
    cohort.write_text(cohort.read_text().replace("n1,12,", "n1,13,"))
    (tmp_path / "out" / read_rows(tmp_path / "out" / "nodules.csv")[3]["folder"] / "report.html").unlink()
    replaced = tmp_path / "p2" / "image.nii.gz"
    stat = replaced.stat()
    replaced.write_bytes(replaced.read_bytes())
    os.utime(replaced, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert redone() == ["p1", "p2", "p3"]
    cohort.write_text("image,x,y,z\np0/image.nii.gz,12,-20,31\n")
    weights = torch.load(bundle_dir("dig_cs_vnet") / "models" / "model.pt")
    for step in (0.1, 0.2):
        torch.save({**weights, "output.bias": weights["output.bias"] + step}, tmp_path / "w.pt")
        assert redone("--weights", tmp_path / "w.pt") == ["p0"]


def two_ranks(command, folder, monkeypatch):
    """With the settings that torchrun would give them."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        settings = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    processes = []
    for rank in "01":
        for name, value in {**settings, "RANK": rank}.items():
            monkeypatch.setenv(name, value)
        processes.append(start(command, folder))
    assert [process.join() or process.exitcode for process in processes] == [0, 0]


def torchrun(command, folder, monkeypatch):
    forked(
        ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2", *command],
        folder,
    )


@pytest.mark.parametrize("launch", [two_ranks, pytest.param(torchrun, marks=pytest.mark.integration)])
def test_killed_and_resumed_or_in_two_processes_gives_the_same_table(nodules, cohort, tmp_path, monkeypatch, launch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = ["-m", "nodule_tools", "batch", cohort, "--out"]
    nodules("batch", cohort, "--out", tmp_path / "clean")
    process = start([*command, "killed"], tmp_path)
    while process.is_alive() and len(written(tmp_path / "killed")) < 2:
        time.sleep(0.005)
    process.kill()
    process.join()
    assert not (tmp_path / "killed" / "nodules.csv").exists()
    nodules("batch", cohort, "--out", tmp_path / "killed")
    launch([*command, "shared"], tmp_path, monkeypatch)
    clean = read_rows(tmp_path / "clean" / "nodules.csv")
    for name in ("killed", "shared"):
        rows = read_rows(tmp_path / name / "nodules.csv")
        assert [(row["folder"], row["id"]) for row in rows] == [(row["folder"], row["id"]) for row in clean]
        volumes = [[float(row["volume_mm3"]) for row in table] for table in (rows, clean)]
        assert (volumes[0], len(written(tmp_path / name))) == (pytest.approx(volumes[1], rel=0.01), 5)


def test_a_detectors_result_is_a_cohort_in_its_own_frame(nodules, cohort, tmp_path):
    results = [
        {"image": f"p{n}/image.nii.gz", "box": [[*CENTRE, 14, 10, 11]], "label": [0], "label_scores": [score]}
        for n, score in enumerate((0.9, 0.1))
    ]
    (tmp_path / "found.json").write_text(json.dumps(results))
    nodules("batch", tmp_path / "found.json", "--out", tmp_path / "out", "--frame", "ras")
    assert [row["status"] for row in read_rows(tmp_path / "out" / "nodules.csv")] == ["ok", "no nodule"]


def test_the_list_is_never_overwritten(nodules, cohort, tmp_path):
    assert "would overwrite" in nodules("batch", cohort.rename(tmp_path / "nodules.csv"), "--out", tmp_path, fails=True)


def test_a_table_that_it_did_not_write_is_never_overwritten(nodules, scan_file, tmp_path):
    (tmp_path / "list.csv").write_text("image,x,y,z\nscan.nii.gz,12,-20,31\n")
    arguments, table = ("batch", tmp_path / "list.csv", "--out", tmp_path), tmp_path / "nodules.csv"
    table.write_text("image,id,my notes\n")
    assert "did not write" in nodules(*arguments, fails=True)
    assert (table.read_text(), written(tmp_path)) == ("image,id,my notes\n", {})
    table.unlink()
    nodules(*arguments)
    nodules(*arguments)
    remarked = table.read_text().replace(",ok,", ",looks benign,")
    table.write_text(remarked)
    nodules(*arguments)
    assert [path.read_text() for path in tmp_path.glob("nodules.earlier*")] == [remarked]


def test_the_users_own_columns_follow_their_nodules(nodules, scan_file, tmp_path):
    (tmp_path / "list.csv").write_text(
        "Patient ID;image;id;click;x;y;z;status\n"
        "007;scan.nii.gz;a;include;12;-20;31;=new\n9;gone.nii;;;0;0;0;lost\n"
        "007;scan.nii.gz;a;include;13;-20;31;\n007;scan.nii.gz;;;-8;-8;15;old\n"
    )
    for _ in range(2):
        nodules("batch", tmp_path / "list.csv", "--out", tmp_path / "out", fails=True)
        rows = read_rows(tmp_path / "out" / "nodules.csv")
        assert [(row["id"], row["Patient ID"], row["list_status"], row["status"] == "error") for row in rows] == [
            ("a", "007", "'=new", False),
            ("2", "007", "old", False),
            ("1", "9", "lost", True),
        ]
    ours = (tmp_path / "out" / "nodules.csv").rename(tmp_path / "again.csv")
    nodules("batch", ours, "--out", tmp_path / "again", fails=True)
    again = read_rows(tmp_path / "again" / "nodules.csv")[0]
    assert (again["id"], again["Patient ID"], bool(again["volume_mm3"])) == ("a", "007", True)


def test_a_relative_out_stays_where_it_was_when_a_library_changes_directory(nodules, scan_file, tmp_path, monkeypatch):
    """ITK did that, in the reader's thread, as it loaded."""
    (tmp_path / "library").mkdir()
    (tmp_path / "list.csv").write_text("image,x,y,z\nscan.nii.gz,12,-20,31\n")
    real = transforms.read_scan
    monkeypatch.setattr(transforms, "read_scan", lambda *a: (real(*a), os.chdir(tmp_path / "library"))[0])
    monkeypatch.chdir(tmp_path)
    nodules("batch", "list.csv", "--out", "a")
    monkeypatch.chdir(tmp_path)
    segmenter = Segmenter(output_dir="b")
    segmenter.saver(segmenter.infer(segmenter.read({"image": scan_file, "prompts": [CENTRE]})))
    assert [list(written(tmp_path / name)) for name in "ab"] == [["scan"], ["scan"]]
    assert ((tmp_path / "a" / "nodules.csv").exists(), list((tmp_path / "library").iterdir())) == (True, [])


def test_error_rows_name_the_cause_and_nothing_private(nodules, scan, tmp_path, monkeypatch):
    root, small = tmp_path / "Ward 7 scans", scene(shape=(20, 20, 4))
    for number in (2, 3):
        save_dicom(small, root / "two" / str(number), SeriesDescription="Zzyzx follow-up", SeriesNumber=number)
    cut = save_dicom(small, root / "cut")[1]
    cut.rename(cut.with_name("ZZYZX.CT.1.2.840.113619.2.55.3.IMA")).write_bytes(b"")
    save(scan, root / "odd.nii")
    real = transforms.read_scan
    monkeypatch.setattr(transforms, "read_scan", lambda p, *a: {}["Zzyzx"] if p.name == "odd.nii" else real(p, *a))
    (root / "list.csv").write_text("image,x,y,z\n" + "".join(f"{n},0,0,0\n" for n in ("two", "cut", "gone", "odd.nii")))
    assert "Zzyzx follow-up" in nodules("batch", root / "list.csv", "--out", tmp_path / "out", fails=True)
    text = (tmp_path / "out" / "nodules.csv").read_text()
    assert not any(secret in text.lower() for secret in ("zzyzx", "1.2.8", "ward", str(tmp_path.parent).lower()))
    notes = [row["note"] for row in read_rows(tmp_path / "out" / "nodules.csv")]
    assert all(map(str.__contains__, notes, ("--series", "a file of the scan", "the scan does not exist", "KeyError")))
