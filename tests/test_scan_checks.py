"""Values and proportions that no CT of the lungs has, and those that some do."""

import numpy as np
import pytest

from custom_nets.errors import InputError
from custom_nets.geometry import Patch, make_region
from custom_nets.scan import Scan, ScanInfo
from custom_nets.segmentation.coverage import coverage_notes
from lungct.scans.checks import check_ct


def torso(pixel_mm=0.7, slice_mm=2.5, length_mm=330, size=512):
    """Two lungs that are 280 mm wide together and 240 mm tall, on a grid that says 1 x 1 x 1."""
    x, y = ((np.arange(size, dtype=np.float32) - size / 2) * pixel_mm,) * 2
    x, z = x[:, None], np.arange(-length_mm / 2, length_mm / 2, slice_mm)
    body, lungs = np.where(np.hypot(x / 170, y / 120) < 1, 30, -1000), ((abs(x) - 80) / 60) ** 2 + (y / 85) ** 2
    voxels = np.empty((len(z), size, size), np.int16)
    for plane, height in zip(voxels, z, strict=True):
        plane[:] = np.where(lungs < 1 - (height / 120) ** 4, -860, body)
    return Scan(voxels.transpose(1, 2, 0), np.eye(4))


@pytest.fixture(scope="module")
def scenes_hu(scan):
    """A crop of lung, and a chest."""
    chest = torso(5, 8, size=72).voxels
    return scan.voxels, chest + np.random.default_rng(0).normal(0, 25, chest.shape).round()


def padded(hu, value):
    return np.concatenate([np.full_like(hu, value, dtype=float), hu])


NOT_HU = {
    "0-255": lambda hu: np.interp(hu, (-1000, 400), (0, 255)).astype(np.uint8),
    "0-1": lambda hu: np.interp(hu, (-1000, 400), (0, 1)),
    "z-scores": lambda hu: (hu - hu.mean()) / hu.std(),
    "+1024": lambda hu: hu + 1024,
    "+500": lambda hu: hu + 500,
    "+32768": lambda hu: hu + 32768.0,
    "+1024, then padded": lambda hu: padded(hu + 1024, -2000),
    "padded, then +1024": lambda hu: np.concatenate([padded(hu, -2000), hu * 0 + 40]) + 1024,
    "-1024": lambda hu: hu - 1024,
    "-500": lambda hu: hu - 500,
    "padded, then -1024": lambda hu: padded(hu, -2000) - 1024,
    "NaN": lambda hu: hu * np.nan,
}


@pytest.mark.parametrize("change", NOT_HU.values(), ids=NOT_HU)
def test_values_that_are_not_hu_are_refused(scan, scenes_hu, change):
    for hu in scenes_hu:
        with pytest.raises(InputError, match="a is not in Hounsfield units"):
            check_ct(Scan(change(hu), scan.affine_lps), "a")


@pytest.mark.parametrize("window", [(-350, 450), (-160, 240), (-600, 1400)])
def test_a_window_without_the_lung_is_refused(scan, scenes_hu, window):
    for hu in scenes_hu:
        with pytest.raises(InputError, match=f"below {window[0]}: it was clipped to a window, and the lung is gone"):
            check_ct(Scan(hu.clip(*window), scan.affine_lps), "a")


FINE = {
    "a lung window": lambda hu: hu.clip(-1000, 400),
    "a wide lung window": lambda hu: hu.clip(-1350, 150),
    **{f"padding of {value}": lambda hu, value=value: padded(hu, value) for value in (-2000, -2048, -3024, np.nan)},
    "two kinds of padding": lambda hu: padded(padded(hu, -3024), -2048),
    "a sharp kernel's noise": lambda hu: hu + np.random.default_rng(1).normal(0, 200, hu.shape),
}


@pytest.mark.parametrize("change", FINE.values(), ids=FINE)
def test_real_values_are_accepted(scan, scenes_hu, change):
    for hu in scenes_hu:
        check_ct(Scan(change(hu), scan.affine_lps), "a")


@pytest.mark.parametrize(("pixel_mm", "slice_mm"), [(0.85, 2.5), (0.68, 1.25), (0.98, 5)])
def test_a_lost_spacing_shows_in_the_chests_proportions(pixel_mm, slice_mm):
    scan = torso(pixel_mm, slice_mm)
    for stored in (scan, Scan(scan.voxels.transpose(2, 0, 1), scan.affine_lps)):
        with pytest.raises(InputError, match=r"lost its spacing.*impossible proportions"):
            check_ct(stored, "a")


@pytest.mark.parametrize("length_mm", [260, 60])
def test_a_chest_that_really_has_voxels_of_1_mm_is_accepted(length_mm):
    check_ct(torso(1, 1, length_mm), "a")


def notes_for(start, voxels=None, affine=None, **info):
    """For a cube of four voxels."""
    voxels = np.full((256, 256, 20), -800, np.int16) if voxels is None else voxels
    scan = Scan(voxels, np.eye(4) if affine is None else affine, ScanInfo(**info))
    return "; ".join(coverage_notes(scan, Patch(make_region(start, np.add(start, 4)), np.ones((4, 4, 4), bool))))


def test_the_end_of_the_scan_and_the_side_of_the_image():
    assert notes_for((100, 100, 1)) == ""
    assert "end of the scan" in notes_for((100, 100, 16)) and "field of view" not in notes_for((100, 100, 0))
    assert "edge of the field of view" in notes_for((0, 100, 8)) and "end of" not in notes_for((252, 100, 8))
    assert "end of the scan" in notes_for((0, 100, 8), affine=np.eye(4)[:, [2, 0, 1, 3]])


@pytest.mark.parametrize(("k", "doubted"), [(4, False), (5, True), (8, True), (10, True), (11, False)])
def test_a_gap_in_or_against_the_nodule(k, doubted):
    assert ("a gap" in notes_for((100, 100, k), gaps=((8, 10),))) == doubted


@pytest.mark.parametrize("padding", [-2000, -3024, np.nan, -1024])
def test_the_edge_of_a_round_field_of_view(padding):
    voxels = np.full((256, 256, 20), -800, np.float32)
    voxels[np.hypot(*(np.indices((256, 256)) - 127.5)) > 128] = padding
    assert "edge of the field of view" in notes_for((37, 37, 8), voxels)
    assert notes_for((42, 42, 8), voxels) == notes_for((37, 37, 8)) == ""
