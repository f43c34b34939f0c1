import pytest

from follow_up import scaled
from nodule_tools.phantom import Lesion
from scenes import LESION, point_flag, read_rows, save_dicom, scene


@pytest.fixture
def visits(nodules, tmp_path):
    """Ninety days apart, in which the nodule doubles. Only the first has a second prompt."""
    for name, date, scale, extra in (
        ("first", "20250101", 1, "b,-8,-8,15\n"),
        ("second", "20250401", 2, ""),
    ):
        save_dicom(scene([scaled(LESION, scale)]), tmp_path / name, StudyDate=date)
        (tmp_path / "p.csv").write_text(f"id,x,y,z\n{extra}<b>a,12,-20,31\n")
        nodules("segment", tmp_path / name, "--prompts", tmp_path / "p.csv", "--out", tmp_path / "results")
    return tmp_path / "results" / "first", tmp_path / "results" / "second"


def test_growth_from_the_scan_dates(nodules, visits, tmp_path):
    nodules("compare", *visits, "--out", tmp_path)
    unmatched, grown = read_rows(tmp_path / "comparison.csv")
    assert (unmatched["status"], unmatched["volume_change_mm3"], grown["days"]) == ("unmatched", "", "90")
    assert float(grown["doubling_time_days"]) == pytest.approx(90, rel=0.15)
    assert float(grown["long_axis_change_mm"]) == pytest.approx(14 * (2 ** (1 / 3) - 1), abs=1)
    page = (tmp_path / "comparison.html").read_text()
    assert (page.count("<image"), "&lt;b&gt;a" in page, "<b>a" in page) == (3, True, False)


def test_the_wrong_order_is_refused_unless_the_days_are_given(nodules, visits, tmp_path):
    assert "90 days earlier" in nodules("compare", *visits[::-1], "--out", tmp_path, fails=True)
    assert "shrunk" in nodules("compare", *visits[::-1], "--out", tmp_path, "--days", 30)
    assert "not a scan's result folder" in nodules("compare", tmp_path, visits[0], "--out", tmp_path, fails=True)


def test_click_order_pairs_nothing_and_another_patient_is_refused(nodules, tmp_path):
    small = Lesion("", (-6, -10, 15), (8, 8, 8))
    for name, order, tags in (("a", 1, {}), ("b", -1, {}), ("c", 1, {"PatientID": "another"})):
        save_dicom(scene([LESION, small]), tmp_path / name, **tags)
        clicks = [point_flag(), point_flag(small.centre_lps)][::order]
        nodules("segment", tmp_path / name, *clicks, "--out", tmp_path / "r")
    settings = ("--days", 90, "--out", tmp_path)
    nodules("compare", tmp_path / "r" / "a", tmp_path / "r" / "b", *settings)
    rows = read_rows(tmp_path / "comparison.csv")
    assert [(row["verdict"], row["volume_change_percent"], row["doubling_time_days"]) for row in rows] == [
        ("stable", "0.0", "")
    ] * 2
    assert "different patient ids" in nodules(
        "compare", tmp_path / "r" / "a", tmp_path / "r" / "c", *settings, fails=True
    )
    assert "stable" in nodules("compare", tmp_path / "r" / "a", tmp_path / "r" / "c", *settings, "--same-patient")
