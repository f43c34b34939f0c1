"""`nodules track`, on simulated follow-up scans of the phantom."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from custom_nets.errors import InputError
from follow_up import BESIDE, COMES, EVERY, GOES, GROWS, SAME, SHRINKS, later, scaled, with_lesions
from lungct.results.scan_result import ScanResult
from lungct.scans.read import read_scan
from lungct.tracking.course import Course, list_courses
from lungct.tracking.dates import parse_date
from nodule_tools import phantom
from scenes import LESION, read_rows, reoriented, save, save_dicom, scene, slices_of

VERDICTS = ("stable", "grown", "shrunk", "gone", "stable", "new")


def at(folder, point):
    (found,) = (
        f
        for f in ScanResult.load(folder).findings
        if f.point_lps and np.linalg.norm(np.subtract(f.point_lps, point)) < 3.5
    )
    return found


def test_each_nodule_keeps_its_id_and_gets_its_verdict(tracked):
    rows = {row["id"]: row for row in read_rows(tracked.out / "comparison.csv")}
    assert len(rows) == len(EVERY)
    for lesion, verdict in zip(EVERY, VERDICTS, strict=True):
        first, second = (
            at(tracked.out / "first", lesion.centre_lps),
            at(tracked.out / "second", tracked.place(lesion.centre_lps)),
        )
        row = rows[first.id]
        assert (second.id, row["verdict"], row["days"], bool(row["doubling_time_days"])) == (
            first.id,
            verdict,
            "365",
            verdict == "grown",
        )
        assert (first.mask is None, second.mask is None) == (lesion is COMES, lesion is GOES)
        assert "the slices differ (1.5 and 2 mm)" in row["note"]
    grown = rows[at(tracked.out / "first", GROWS.centre_lps).id]
    assert float(grown["doubling_time_low_days"]) < 365 < float(grown["doubling_time_high_days"])


def test_the_stored_mapping_is_near_the_true_motion_and_can_be_undone(tracked):
    course, points = (
        Course.load(tracked.out, list_courses(tracked.out)[0].name),
        np.array([one.centre_lps for one in EVERY]),
    )
    assert np.linalg.norm(course.carried(points, 0, 1) - [tracked.place(point) for point in points], axis=1).max() < 3
    np.testing.assert_allclose(course.carried(course.carried(points, 0, 1), 1, 0), points, atol=0.01)


def test_the_page_has_pictures_at_one_scale_and_a_plot(tracked, browser):
    page = browser.new_page()
    page.goto((tracked.out / "comparison.html").as_uri())
    section = page.locator("section", has=page.get_by_text("grown"))
    first, second = section.locator("line.scale").evaluate_all("all => all.map(e => e.getBoundingClientRect().width)")
    low, high = (
        190 - y for y in section.locator(".plot circle").evaluate_all("all => all.map(e => e.cy.baseVal.value)")
    )
    assert (first, high / low) == (pytest.approx(second, abs=0.1), pytest.approx(2, rel=0.15))
    assert "2025" not in page.content().split("base64")[0]


def test_a_third_scan_that_shows_less_with_decisions_kept(nodules, tracked, tmp_path):
    out = shutil.copytree(tracked.out, tmp_path / "out")
    names = {lesion: at(out / "first", lesion.centre_lps).id for lesion in EVERY}
    result = ScanResult.load(out / "first")
    decided = {names[SAME]: "accepted", names[SHRINKS]: "rejected"}
    findings = tuple(replace(f, decision=decided.get(f.id, "")) for f in result.findings)
    replace(result, findings=findings).save(out / "first", read_scan(tracked.folder / "first.nii"))
    third, place = later(tracked.bare, [SAME, scaled(GROWS, 2), SHRINKS, BESIDE, COMES], seed=2, breath_mm=-15)
    top = round(third.grid.to_voxels(place(COMES.centre_lps))[2]) - 5
    save(reoriented(slices_of(third, range(top)), (1, 0, 2), (True, False, True)), tmp_path / "third.nii")
    scans = tracked.folder / "first.nii", tracked.folder / "second.nii", tmp_path / "third.nii"
    nodules("track", *scans, "--dates", "2025-01-01,2026-01-01,2026-07-01", "--out", out)
    rows = read_rows(out / "comparison.csv")
    assert {lesion: [row["verdict"] for row in rows if row["id"] == name] for lesion, name in names.items()} == {
        SAME: ["stable", "stable"],
        GROWS: ["grown", "stable"],
        SHRINKS: [],
        GOES: ["gone"],
        BESIDE: ["stable", "stable"],
        COMES: ["new", "unsure"],
    }
    assert (len(rows), at(out / "first", SAME.centre_lps).decision, len(list_courses(out))) == (9, "accepted", 1)


def test_another_persons_lungs_are_refused(nodules, tracked, tmp_path):
    other = save(with_lesions(phantom.chest(seed=5), []), tmp_path / "other.nii")
    arguments = (
        "track",
        tracked.folder / "first.nii",
        other,
        "--dates",
        "2025-01-01,2026-01-01",
        "--out",
        tmp_path / "o",
    )
    assert "different people" in nodules(*arguments, fails=True)
    assert not (tmp_path / "o").exists()


@pytest.fixture
def visits(tmp_path):
    """DICOM crops of one patient in which the nodule doubles, and one of another."""
    for name, date, volume, tags in (
        ("a", "20250101", 1, {"ConvolutionKernel": "B30f"}),
        ("b", "20250401", 2, {"ConvolutionKernel": "B70f", "ContrastBolusAgent": "Iohexol"}),
        ("c", "20250401", 1, {"PatientID": "someone else"}),
    ):
        save_dicom(scene([scaled(LESION, volume)]), tmp_path / name, StudyDate=date, **tags)
    return tmp_path


def test_dicom_dates_prompts_and_protocols(nodules, visits):
    (visits / "p.csv").write_text("id,x,y,z\n=first,12,-20,31\n")
    printed = nodules("track", visits / "b", visits / "a", "--prompts", visits / "p.csv", "--out", visits / "out")
    (row,) = read_rows(visits / "out" / "comparison.csv")
    assert (row["id"], row["verdict"], row["days"], row["before"]) == ("'=first", "grown", "90", "a")
    assert ("kernels differ" in row["note"], "contrast agent" in row["note"], "doubling time" in printed) == (True,) * 3
    assert (visits / "out" / "b" / "rtstruct.dcm").exists()
    arguments = ("track", visits / "a", visits / "c", "--out", visits / "other")
    assert "different patient ids" in nodules(*arguments, fails=True)
    assert "--same-patient was given" in nodules(*arguments, "--same-patient")


def test_a_cohort_is_tracked_by_patient_and_resumes(nodules, visits):
    shutil.copytree(visits / "a", visits / "d")
    save(scene(), visits / "alone.nii")
    (visits / "list.csv").write_text(
        "image,Patient,Date,id,x,y,z\nb,P1,2025-04-01,,,,\nc,P2,,,,,\nalone.nii,P3,,,,,\na,P1,2025/1/1,mine,12,-20,31\nd,P2,,,,,\n"
    )
    arguments = ("batch", visits / "list.csv", "--out", visits / "out")
    assert "patient P2: the scans have different patient ids" in nodules(*arguments, fails=True)
    changes, written = read_rows(visits / "out" / "comparison.csv"), (visits / "out" / "a" / "result.json").stat()
    assert [(r["patient"], r["id"], r["verdict"], r["status"]) for r in changes] == [
        ("P1", "mine", "grown", "ok"),
        ("P2", "", "unsure", "error"),
    ]
    assert [(row["Patient"], row["id"]) for row in read_rows(visits / "out" / "nodules.csv")] == [
        ("P1", "mine"),
        ("P2", "1"),
        ("P3", "1"),
        ("P1", "mine"),
        ("P2", "1"),
    ]
    nodules(*arguments, "--same-patient")
    assert [row["verdict"] for row in read_rows(visits / "out" / "comparison.csv")] == ["grown", "stable"]
    assert (visits / "out" / "a" / "result.json").stat().st_mtime_ns == written.st_mtime_ns


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "two or more"),
        (("scan.nii.gz",), "does not say when"),
        (("scan.nii.gz", "--dates", "2025-01-01"), "2 scans and 1 dates"),
        (("scan.nii.gz", "--dates", "2025-01-01,2026-01-01"), "given twice"),
        (("scan.nii.gz", "--dates", "03/04/2025,2026-01-01"), "year, month and day"),
    ],
)
def test_mistakes_name_their_cause(nodules, scan_file, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in nodules("track", scan_file, *arguments, "--out", "out", fails=True)


def test_dates_as_spreadsheets_write_them():
    assert {str(parse_date(text)) for text in ("2025-03-04", "20250304", "2025/3/4", " 2025-03-04 00:00:00")} == {
        "2025-03-04"
    }
    for text in ("2025-02-30", "45720", "4.3.2025", ""):
        with pytest.raises(InputError, match="year, month and day"):
            parse_date(text)
