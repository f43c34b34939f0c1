"""Verdicts, from figures alone."""

from dataclasses import replace

import numpy as np
import pytest

from custom_nets.geometry import Grid, Patch, make_region
from custom_nets.segmentation.coverage import coverage_notes
from custom_nets.segmentation.verdict import MAY_HAVE_LEAKED
from lungct.results.finding import Finding
from lungct.results.identity import ScanIdentity
from lungct.results.measure import Measurements
from lungct.tracking.change import change, doubling_time_days
from lungct.tracking.pairing import pair_up


def nodule(volume, tissue=None, centre=(0, 0, 0), name="1", **fields):
    found = Measurements(volume, volume, 0, centre, 6, 6, 6, tissue_mm3=tissue)
    return Finding(name, 1, "ok", measurements=found, **fields)


def row(before, after, slices=(1, 1), days=90):
    return change(
        before, after, tuple(ScanIdentity("", "", Grid((9, 9, 9), np.diag([1, 1, mm, 1]))) for mm in slices), days
    )


def test_doubling_time():
    assert doubling_time_days(100, 125, 90) == pytest.approx(279.6, abs=0.05)
    assert doubling_time_days(100, 100, 90) is doubling_time_days(100, 80, 90) is None


@pytest.mark.parametrize(
    ("volumes", "slices", "verdict"),
    [
        ((1000, 1240), (1, 1), "stable"),
        ((1000, 1260), (1, 1), "grown"),
        ((1000, 760), (1, 1), "stable"),
        ((1000, 740), (1, 1), "shrunk"),
        ((40, 54), (1, 1), "grown"),
        ((40, 54), (1, 3), "stable"),
        ((54, 38), (1, 3), "stable"),
        ((1000, 1350), (1, 3), "grown"),
    ],
)
def test_a_change_has_to_pass_the_rule_and_the_repeatability(volumes, slices, verdict):
    found = row(*map(nodule, volumes), slices)
    assert (found["verdict"], found["doubling_time_days"] is not None) == (verdict, verdict == "grown")
    if verdict == "grown":
        assert 0 < found["doubling_time_low_days"] < found["doubling_time_days"] < found["doubling_time_high_days"]


def test_outlines_that_differ_around_the_same_tissue_are_unsure_until_a_person_accepts_them():
    before, after = nodule(100, tissue=90), nodule(150, tissue=92)
    assert [row(before, after)[name] for name in ("verdict", "status", "doubling_time_days")] == [
        "unsure",
        "review",
        None,
    ]
    assert row(before, nodule(150, tissue=125))["verdict"] == "grown"
    assert row(replace(before, decision="accepted"), replace(after, decision="accepted"))["verdict"] == "grown"


def test_a_mass_that_may_have_leaked_has_not_grown_until_a_person_accepts_it():
    before, after = nodule(12000), replace(nodule(23000), status="review", note=f"unsure; {MAY_HAVE_LEAKED}")
    found = row(before, after)
    assert (found["verdict"], found["volume_change_percent"], found["doubling_time_days"]) == ("unsure", 91.7, None)
    assert row(before, replace(after, decision="accepted"))["verdict"] == "grown"
    assert row(nodule(600), replace(nodule(1200), note=MAY_HAVE_LEAKED))["verdict"] == "grown"


@pytest.mark.parametrize("volume", [500, 1000, 2000])
def test_a_nodule_that_a_scan_cuts_off_has_no_verdict(scan, volume):
    (note,) = coverage_notes(scan, Patch(make_region((9, 9, 0), (12, 12, 2)), np.ones((3, 3, 2), bool)))
    assert row(replace(nodule(1000), note=note, decision="accepted"), nodule(volume))["verdict"] == "unsure"


def test_only_a_search_that_found_nothing_says_gone_or_new():
    absent, refused = Finding("1", 1, "no nodule", absent=True), Finding("1", 1, "no nodule")
    pairs = (nodule(99), absent), (absent, nodule(99)), (nodule(99), refused), (None, nodule(99))
    assert [row(*pair)["verdict"] for pair in pairs] == ["gone", "new", "unsure", "unsure"]
    assert row(nodule(99), nodule(200), days=0)["doubling_time_days"] is None


@pytest.mark.parametrize("names", [("1", "2"), ("F-1", "F-2"), ("Segment_1", "Segment_2")])
def test_ids_that_nobody_chose_are_paired_by_position(names):
    here, there, far = (0, 0, 0), (80, 0, 0), (0, 90, 0)
    before = [nodule(100, centre=here, name=names[0]), nodule(500, centre=there, name=names[1])]
    after = [nodule(510, centre=(84, 3, 0), name=names[0]), nodule(110, centre=far, name=names[1])]
    assert pair_up(before, after) == [(before[0], None), (before[1], after[0]), (None, after[1])]
    crowded = [nodule(1, centre=(4, 0, 0), name=names[0]), nodule(2, centre=(-5, 0, 0), name=names[1])]
    assert pair_up(before[:1], crowded)[0] == (before[0], None)
    named = [nodule(1, centre=here, name="apex")], [nodule(2, centre=far, name="apex")]
    assert pair_up(*named) == [(named[0][0], named[1][0])]
