from dataclasses import replace

import pytest

from nodule_tools.compare import doubling_time_days
from scenes import LESION, read_rows, save_dicom, scene


def test_doubling_time():
    assert doubling_time_days(100, 125, 90) == pytest.approx(279.6, abs=0.05)
    assert doubling_time_days(100, 100, 90) is doubling_time_days(100, 80, 90) is None


@pytest.fixture
def visits(nodules, tmp_path):
    """Ninety days apart, in which the nodule doubles. Only the first has a second prompt."""
    for name, date, scale, extra in (
        ("first", "20250101", 1, "b,-8,-8,15\n"),
        ("second", "20250401", 2 ** (1 / 3), ""),
    ):
        lesion = replace(LESION, diameters_mm=tuple(scale * d for d in LESION.diameters_mm))
        save_dicom(scene([lesion]), tmp_path / name, StudyDate=date)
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
    assert (page.count("<svg"), "&lt;b&gt;a" in page, "<b>a" in page) == (3, True, False)


def test_the_wrong_order_is_refused_unless_the_days_are_given(nodules, visits, tmp_path):
    assert "90 days earlier" in nodules("compare", *visits[::-1], "--out", tmp_path, fails=True)
    assert "no growth" in nodules("compare", *visits[::-1], "--out", tmp_path, "--days", 30)
    assert "not a scan's result folder" in nodules("compare", tmp_path, visits[0], "--out", tmp_path, fails=True)
