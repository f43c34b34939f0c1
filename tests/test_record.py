"""A result's record, and that no run loses what a person did to it."""

import json
import logging
import threading
from dataclasses import asdict, replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from custom_nets.errors import InputError
from custom_nets.geometry import Patch
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from lungct.bundle import Model
from lungct.results import scan_result
from lungct.results.finding import Finding, same_voxels
from lungct.results.identity import Source, content_digest
from lungct.results.scan_result import ScanResult
from lungct.results.store import ResultStore
from lungct.results.table import COLUMNS
from nodule_tools.phantom import Lesion
from scenes import CENTRE, LESION, point_flag, read_mask, read_rows, reoriented, save, scene, truth

OTHER = Lesion("b", (-6, -10, 15), (8, 8, 8))
MODEL = Model("model", "1.0.0", "0" * 64)
CLICK = (20.0, -20.0, 31.0)


@pytest.fixture(scope="module")
def two():
    return scene([LESION, OTHER])


def outline(scan, lesion=LESION, id="1", value=1, scale=1.0, **clicks):
    """What a model might answer."""
    drawn = replace(lesion, diameters_mm=tuple(scale * d for d in lesion.diameters_mm))
    mask = Patch(scan.grid.whole, truth(drawn, scan.grid)).trimmed()
    return Finding(id, value, "ok", prompt=Prompt(lesion.centre_lps, id, **clicks), mask=mask, model=MODEL)


@pytest.fixture
def run(two, tmp_path):
    """Stores findings as a new command would. With `request`, that is `batch`."""
    return lambda *findings, scan=two, name="scan.nii", **options: ResultStore(tmp_path / "out").add(
        Source(tmp_path / name), scan, findings, **options
    )


def edit(folder, change):
    image = nib.load(folder / "mask.nii.gz")
    labels = np.asarray(image.dataobj).astype(np.int16)
    change(labels)
    nib.save(nib.Nifti1Image(labels, image.affine), folder / "mask.nii.gz")
    return labels


def cut_top(labels):
    labels[:, :, 19:] = 0


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name != ".lock"}


def test_a_result_reopens_whole_and_is_continued(run, two):
    box = Prompt.from_box(OTHER.centre_lps, np.diag([9.0, 9, 9]), "=b")
    first = outline(two, include_lps=(CLICK,), exclude_lps=((0.0, 1.0, 2.0),), score=0.75)
    stored = run(first, replace(outline(two, OTHER, "=b", 2), prompt=box))
    loaded = ScanResult.load(stored.folder)
    a, b = loaded.findings
    assert (a.prompt, a.model, a.made_by, loaded.rows) == (first.prompt, MODEL, "model", stored.result.rows)
    assert same_voxels(a.mask, first.mask)
    np.testing.assert_array_equal(b.prompt.box.affine_lps, box.box.affine_lps)

    decided = replace(loaded, findings=(replace(a, decision="accepted"), replace(b, decision="rejected")))
    decided.save(stored.folder, two)
    assert np.unique(read_mask(stored.folder)).tolist() == [0, 1]
    assert [row["decision"] for row in read_rows(stored.folder / "nodules.csv")] == ["accepted", "rejected"]
    assert same_voxels(ScanResult.load(stored.folder).findings[1].mask, b.mask)
    with pytest.raises(InputError, match="changed since"):
        loaded.save(stored.folder, two)
    with pytest.raises(InputError, match="another scan"):
        ScanResult.load(stored.folder).save(stored.folder, scene(seed=1))


def test_a_scan_with_no_findings_is_a_finished_result(run):
    folder = run().folder
    assert ScanResult.load(folder).is_whole(folder)
    assert (read_rows(folder / "nodules.csv"), read_mask(folder).any()) == ([], False)


def test_format_2_as_it_was_first_written(tmp_path):
    mask = {"region": [[1, 3], [0, 1], [2, 4]], "values": {"shape": [2, 1, 2], "bits": "eJzbAAAAsQCx"}}
    prompt = {"point_lps": [1, 0, 2], "id": "a", "include_lps": [[2, 0, 3]], "exclude_lps": [], "size_mm": 0}
    finding = {"id": "a", "value": 4, "status": "ok", "prompt": prompt, "mask": mask, "decision": "accepted"}
    scan = {"content": "c", "place": "p", "grid": {"shape": [4, 4, 4], "affine_lps": np.eye(4).tolist()}}
    record = {"format": 2, "scan": scan, "findings": [finding]}
    (tmp_path / "result.json").write_text(json.dumps(record))
    (found,) = ScanResult.load(tmp_path).findings
    assert found.mask.voxels().tolist() == [[1, 0, 2], [2, 0, 2], [2, 0, 3]]
    assert (found.value, found.decision, found.prompt.include_lps) == (4, "accepted", ((2, 0, 3),))
    for text, message in ((json.dumps({**record, "format": 4}), "newer release"), ('{"format": 2', "damaged")):
        (tmp_path / "result.json").write_text(text)
        with pytest.raises(InputError, match=message):
            ScanResult.load(tmp_path)


def test_an_edit_survives_the_command_and_is_measured(nodules, scan_file, scan, tmp_path):
    arguments, folder = ("segment", scan_file, point_flag(), "--out", tmp_path), tmp_path / "scan"
    nodules(*arguments)
    plain = read_mask(folder)
    labels, saved = edit(folder, cut_top), (folder / "mask.nii.gz").read_bytes()
    assert "edited" in nodules(*arguments)
    (row,) = read_rows(folder / "nodules.csv")
    assert (folder / "mask.nii.gz").read_bytes() == saved
    assert float(row["volume_mm3"]) == pytest.approx(labels.sum() * scan.grid.voxel_mm3, abs=0.06)
    assert (row["made_by"], row["volume_low_mm3"]) == ("edit", "")
    nodules(*arguments, "--start-over")
    assert (read_mask(folder) == plain).all()
    assert (read_mask(folder / "earlier" / "1") == labels).all()


def test_corrections_survive_a_cohort_that_resumes(nodules, two, tmp_path):
    path, out = save(two, tmp_path / "s.nii"), tmp_path / "out"
    (tmp_path / "list.csv").write_text("image,id,x,y,z\ns.nii,b,-6,-10,15\ns.nii,a,12,-20,31\n")
    nodules("batch", tmp_path / "list.csv", "--out", out)
    voxel = tuple(np.rint(two.grid.to_voxels((22, -20, 31))).astype(int))
    assert read_mask(out / "s")[voxel] == 0
    nodules("segment", path, point_flag(), "--include=22,-20,31", "--out", out)
    corrected = read_mask(out / "s") == 1
    nodules("batch", tmp_path / "list.csv", "--out", out)
    assert corrected[voxel]
    assert ((read_mask(out / "s") == 2) == corrected).all()
    assert [(row["id"], row["mask_value"]) for row in read_rows(out / "nodules.csv")] == [("b", "1"), ("a", "2")]


@pytest.mark.parametrize("request_", ["", "cohort"])
@pytest.mark.parametrize(
    "work",
    [
        {"decision": "accepted"},
        {"decision": "rejected"},
        {"made_by": "edit"},
        {"made_by": "import", "prompt": None},
        {"prompt": Prompt(CENTRE, "1", exclude_lps=(CLICK,))},
    ],
)
def test_each_kind_of_work_stays_whatever_is_asked_next(run, two, work, request_):
    theirs = replace(outline(two), **work)
    run(theirs)
    (kept,) = run(outline(two, scale=0.9), request=request_).result.findings
    assert (same_voxels(kept.mask, theirs.mask), kept.decision, kept.made_by) == (True, theirs.decision, theirs.made_by)
    kept, new = run(outline(two, OTHER), request=request_).result.findings
    assert (same_voxels(kept.mask, theirs.mask), kept.id, new.id, new.value) == (True, "1", "2", 2)


def test_what_only_a_model_or_a_list_made_is_replaced(run, two):
    run(outline(two), outline(two, OTHER, "2", 2))
    smaller = outline(two, scale=0.9)
    assert [same_voxels(f.mask, smaller.mask) for f in run(smaller).result.findings] == [True]
    run(outline(two, include_lps=(CLICK,)), request="first list")
    stored = run(smaller, request="second list")
    assert [same_voxels(f.mask, smaller.mask) for f in stored.result.findings] == [True]
    assert not (stored.folder / "earlier").exists()


def test_a_list_keeps_a_nodule_that_was_clicked_by_hand(run, two):
    run(outline(two, OTHER, "mine"))
    assert [finding.id for finding in run(outline(two, id="a"), request="list").result.findings] == ["mine", "a"]


def test_new_corrections_take_over_and_the_old_ones_are_kept_aside(run, two):
    run(outline(two, include_lps=(CLICK,)))
    stored = run(outline(two, scale=0.9, exclude_lps=(CLICK,)))
    assert stored.result.findings[0].prompt.exclude_lps == (CLICK,)
    assert ScanResult.load(stored.folder / "earlier" / "1").findings[0].prompt.include_lps == (CLICK,)


def test_a_new_outline_gives_way_to_a_persons(run, two):
    theirs = replace(outline(two), made_by="edit")
    run(theirs)
    stored = run(outline(two, Lesion("", (2, -20, 31), (10, 8, 8))))
    assert ((read_mask(stored.folder) == 1) == theirs.mask.on(two.grid.whole)).all()
    assert (stored.result.rows[1]["status"], stored.result.rows[1]["note"]) == ("review", "it touches another nodule")


def test_a_duplicate_names_its_original_after_that_is_renumbered(run, two):
    run(replace(outline(two, OTHER), decision="accepted"))
    again = Finding("3", 3, "duplicate", "the same nodule as 1", Prompt(CENTRE, "3"))
    rows = run(outline(two), again).result.rows
    assert [(row["id"], row["note"]) for row in rows] == [("1", ""), ("2", ""), ("3", "the same nodule as 2")]


def test_erasing_adding_renumbering_and_cropping_are_all_understood(run, two):
    third = Lesion("", (25, -5, 12), (6, 6, 6))
    asked = (outline(two, id="a"), outline(two, OTHER, "b", 2))
    folder = run(*asked).folder
    labels = (truth(OTHER, two.grid) * 1 + truth(third, two.grid) * 7).astype(np.uint8)
    part = Patch(two.grid.whole, labels).trimmed()
    cropped = Scan(part.values, two.grid.crop(part.region).affine_lps)
    save(reoriented(cropped, (2, 0, 1), (True, False, False)), folder / "mask.nii.gz")
    rows = run(*asked).result.rows
    assert [(row["id"], row["made_by"], row["status"], row["mask_value"]) for row in rows if row["id"] != "b"] == [
        ("a", "edit", "no nodule", None),
        ("7", "edit", "ok", 7),
    ]
    assert ((read_mask(folder) > 0) == (labels > 0)).all()


def test_a_table_with_a_persons_remarks_is_kept_aside(run, two):
    folder = run(outline(two)).folder
    (folder / "nodules.csv").write_text("id,remark\n1,looks benign\n")
    run(outline(two))
    assert "looks benign" in (folder / "earlier" / "1" / "nodules.csv").read_text()


def test_a_damaged_mask_is_refused_and_a_deleted_one_comes_back(run, two):
    theirs = replace(outline(two), made_by="edit")
    folder = run(theirs).folder
    (folder / "mask.nii.gz").write_bytes(b"half a file")
    with pytest.raises(InputError, match=r"mask\.nii\.gz.*move it"):
        run(outline(two, scale=0.9))
    (folder / "mask.nii.gz").unlink()
    run(outline(two, scale=0.9))
    assert read_mask(folder).sum() == theirs.mask.values.sum()


def test_a_scan_is_known_by_its_content_and_not_by_its_path(run, two):
    first = run(replace(outline(two), decision="accepted")).folder
    before = contents(first)
    other = run(outline(two), scan=scene(seed=1)).folder
    assert (other != first, contents(first)) == (True, before)
    assert run(outline(two), scan=scene(seed=1)).folder == other
    moved = run(outline(two), name="elsewhere/scan.nii")
    assert (moved.folder, moved.result.findings[0].decision) == (first, "accepted")


def test_every_voxel_and_the_grid_count_and_the_memory_order_does_not(two):
    changed = two.voxels.copy()
    changed[71, 3, 17] += 1
    digests = [
        content_digest(Scan(voxels, affine))
        for voxels, affine in (
            (np.asfortranarray(two.voxels), two.affine_lps),
            (np.ascontiguousarray(two.voxels), two.affine_lps),
            (changed, two.affine_lps),
            (two.voxels, two.affine_lps + np.eye(4, k=3)),
        )
    ]
    assert (digests[0] == digests[1], len(set(digests))) == (True, 3)


def test_a_folder_with_somebodys_own_mask_is_left_alone(run, two, tmp_path):
    theirs = save(two, tmp_path / "out" / "scan" / "mask.nii.gz").parent
    before = contents(theirs)
    assert run(outline(two)).folder != theirs
    assert contents(theirs) == before


@pytest.mark.parametrize("name", ["result.json", "nodules.csv", "report.html", "mask.nii.gz"])
def test_a_file_that_cannot_be_replaced_costs_nothing(run, two, monkeypatch, name):
    """Simulates Windows, where a file that a spreadsheet has open can be neither replaced nor deleted."""
    folder = run(outline(two)).folder
    before, real = contents(folder), Path.replace

    def refuse(source, target):
        if Path(target) == folder / name:
            raise PermissionError(13, "Access is denied")
        return real(source, target)

    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(InputError, match=f"cannot replace .*{name}.*close it"):
        run(outline(two, scale=0.9))
    assert contents(folder) == before


def test_a_save_that_is_killed_halfway_is_not_taken_for_an_edit(run, two, monkeypatch):
    folder, smaller = run(outline(two)).folder, outline(two, scale=0.9)

    def killed(staging, folder, names):
        (staging / names[0]).replace(folder / names[0])
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(scan_result, "move_in", killed)
        run(smaller)
    result = ScanResult.load(folder)
    assert (result.is_whole(folder), result.findings[0].made_by) == (False, "model")
    run(smaller)
    assert (read_mask(folder).sum(), (folder / "earlier").exists()) == (smaller.mask.values.sum(), False)


def test_saves_at_the_same_moment_take_turns(run, two):
    """Each has its own handle on the lock file, as processes do."""
    theirs = [replace(outline(two, one, one.name), decision="accepted") for one in (LESION, OTHER)]
    jobs = [(theirs[0], two), (theirs[1], two), (theirs[0], scene(seed=1))]
    start, folders = threading.Barrier(3), {}

    def work(index):
        start.wait()
        folders[index] = run(jobs[index][0], scan=jobs[index][1]).folder

    threads = [threading.Thread(target=work, args=[index]) for index in range(3)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert folders[0] == folders[1] != folders[2]
    assert sorted(row["id"] for row in read_rows(folders[0] / "nodules.csv")) == ["a", "b"]


def test_a_dicom_file_that_cannot_be_made_costs_neither_mask_nor_table(nodules, scan, tmp_path, monkeypatch, caplog):
    def fail(*arguments):
        raise ValueError("Zzyzx^Quentin is not a valid name")

    monkeypatch.setattr("lungct.results.dicom.files.write_dicom", fail)
    with caplog.at_level(logging.WARNING):
        nodules("segment", save(scan, tmp_path / "s"), point_flag(), "--out", tmp_path / "out")
    folder = tmp_path / "out" / "s"
    assert read_mask(folder).any()
    assert float(read_rows(folder / "nodules.csv")[0]["volume_mm3"]) > 0
    for text in (caplog.text, (folder / "report.html").read_text(), (folder / "result.json").read_text()):
        assert ("Not every DICOM file" in text, "Zzyzx" in text) == (True, False)


@pytest.fixture(params=[((0, 1, 2), (False,) * 3), ((2, 0, 1), (True, False, True))])
def old(request, run, two):
    """A result as release 0.1.0 wrote it: its scan, its folder and its rows."""
    scan = reoriented(two, *request.param)
    missed = Finding("m", 2, "no nodule", "the model sees no nodule here", Prompt((-10, -33, 44), "m"), model=MODEL)
    first = replace(outline(scan, id="a"), volume_interval_mm3=(700.04, 912.36))
    stored = run(first, missed, outline(scan, OTHER, "b", 3), scan=scan)
    rows = [{name: row[name] for name in COLUMNS[:16]} for row in stored.result.rows]
    record = {
        **{"format": 1, "source": stored.result.scan.place, "fingerprint": "", "model": asdict(MODEL), "date": ""},
        **{"spacing_mm": scan.grid.spacing_mm.tolist(), "notes": ["A note."], "nodules": rows},
        "pictures": [asdict(finding.picture) for finding in stored.result.findings],
        "files": ["mask.nii.gz", "nodules.csv", "report.html"],
    }
    (stored.folder / "result.json").write_text(json.dumps(record))
    return scan, stored.folder, rows


def test_format_1_opens_whole_with_or_without_its_mask(old):
    scan, folder, rows = old
    result = ScanResult.load(folder)
    assert (result.findings[2].mask.on(scan.grid.whole) == (read_mask(folder) == 3)).all()
    (folder / "mask.nii.gz").unlink()
    for loaded in (result, ScanResult.load(folder)):
        assert [{name: row[name] for name in COLUMNS[:16]} for row in loaded.rows] == rows
        assert (loaded.notes, loaded.findings[0].model, loaded.findings[1].picture.sides) == (
            ("A note.",),
            MODEL,
            "RLAP",
        )


@pytest.mark.parametrize("request_", ["", "cohort"])
def test_running_into_format_1_loses_nothing(old, run, request_):
    scan, folder, _ = old
    labels = edit(folder, lambda labels: labels.__setitem__(tuple(np.argwhere(labels == 3)[0]), 0))
    before = contents(folder)
    stored = run(outline(scan, scale=0.9), scan=scan, request=request_)
    assert (stored.folder, contents(folder / "earlier" / "1")) == (folder, before)
    assert [(finding.id, finding.made_by) for finding in stored.result.findings] == [("a", "model"), ("b", "edit")]
    assert (read_mask(folder) == labels).all()


def test_format_1_is_not_taken_for_another_scan_at_its_path(old, run):
    scan, folder, _ = old
    before = contents(folder)
    assert run(outline(scan), scan=Scan(scan.voxels + 40, scan.affine_lps)).folder != folder
    assert contents(folder) == before
