import numpy as np
import pydicom
import pytest
from pydicom.fileset import FileSet

from custom_nets.errors import InputError
from custom_nets.scan import Scan
from lungct.scans.read import read_scan
from scenes import save_dicom


def at_heights(scan, folder, heights):
    def place(dataset, k):
        dataset.ImagePositionPatient = [0, 0, heights[k]]
        dataset.InstanceNumber = 10 - k

    return save_dicom(Scan(scan.voxels[:, :, : len(heights)], scan.affine_lps), folder, place)


def test_pixel_spacing_is_rows_first_and_slice_thickness_is_ignored(scan, tmp_path):
    save_dicom(scan, tmp_path, PixelSpacing=[0.5, 1.0], SliceThickness=9)
    np.testing.assert_allclose(read_scan(tmp_path).grid.spacing_mm, (1.0, 0.5, 1.5))


def test_a_repeated_position_keeps_the_lower_instance_number(scan, tmp_path):
    at_heights(scan, tmp_path, [0, 1, 1, 2])
    found = read_scan(tmp_path)
    np.testing.assert_array_equal(found.voxels, scan.voxels[:, :, [0, 2, 3]])
    assert "lower InstanceNumber" in found.info.notes[0]


@pytest.mark.parametrize("heights", [[0, 1, 3, 4], [*range(15), *range(16, 30)], [0, 1, 2, 4, 6, 8]])
def test_a_gap_is_named(scan, tmp_path, heights):
    at_heights(scan, tmp_path, heights)
    with pytest.raises(InputError, match="the gap between"):
        read_scan(tmp_path)


@pytest.mark.parametrize(("heights", "spacing"), [([0, 1.000001, 1.999999, 3], 1), ([0, 0.6, 1.3, 1.9, 2.5], 0.625)])
def test_jitter_and_rounding_are_accepted(scan, tmp_path, heights, spacing):
    at_heights(scan, tmp_path, heights)
    assert read_scan(tmp_path).grid.spacing_mm[2] == pytest.approx(spacing)


@pytest.mark.parametrize("syntax", [pydicom.uid.RLELossless, pydicom.uid.JPEGLSLossless])
def test_the_one_series_is_found_in_a_hospital_export(scan, tmp_path, syntax):
    save_dicom(scan, tmp_path / "a" / "b", lambda dataset, k: dataset.compress(syntax), suffix="")
    few = Scan(scan.voxels[:, :, :2], scan.affine_lps)
    save_dicom(few, tmp_path / "scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save_dicom(few, tmp_path / "dose", lambda dataset, k: dataset.pop("ImagePositionPatient"))
    (tmp_path / "notes.xml").write_text("<notes/>")
    (tmp_path / "._000.dcm").write_bytes(b"a Mac's resource fork")
    FileSet().write(tmp_path)
    assert (tmp_path / "DICOMDIR").exists()
    np.testing.assert_array_equal(read_scan(tmp_path).voxels, scan.voxels)


def test_several_series_are_listed_and_one_can_be_picked(scan, tmp_path):
    save_dicom(scan, tmp_path, SeriesDescription="thin")
    thick = save_dicom(Scan(scan.voxels[:, :, :5], scan.affine_lps), tmp_path, suffix=".ima", SeriesNumber=7)
    with pytest.raises(InputError, match=r"2 CT series.*--series.*'thin', 32 images"):
        read_scan(tmp_path)
    for found in (
        read_scan(tmp_path, "7"),
        read_scan(thick[0]),
        read_scan(tmp_path, pydicom.dcmread(thick[0]).SeriesInstanceUID),
    ):
        assert found.grid.shape[2] == 5


def test_a_fractional_slope_is_kept(scan, tmp_path):
    save_dicom(scan, tmp_path, RescaleSlope=0.5, RescaleIntercept=-1000)
    np.testing.assert_array_equal(read_scan(tmp_path).voxels[:, :, 0], (scan.voxels[:, :, 0] + 1100) / 2 - 1000)


def test_padding_that_wrapped_around_is_air(scan, tmp_path):
    def pad(dataset, k):
        pixels = dataset.pixel_array.copy()
        pixels[0] = 63536
        dataset.PixelData = pixels.tobytes()
        dataset.add_new("PixelPaddingValue", "US", 63536)

    save_dicom(scan, tmp_path, pad)
    assert (read_scan(tmp_path).voxels[:, 0] == -1000).all()


@pytest.mark.parametrize(
    ("slices", "tags", "message"),
    [
        (3, {"Modality": "MR"}, r"not a CT in Hounsfield units.*MR"),
        (1, {"NumberOfFrames": 40}, "multi-frame Enhanced CT"),
        (1, {}, "single slice"),
        (3, {"PixelSpacing": None}, "no valid PixelSpacing"),
    ],
)
def test_refusals_name_the_cause(scan, tmp_path, slices, tags, message):
    save_dicom(Scan(scan.voxels[:, :, :slices], scan.affine_lps), tmp_path, **tags)
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path)


@pytest.mark.parametrize("size", [0, 140, 400, 3000])
def test_a_truncated_last_slice_is_not_silently_dropped(scan, tmp_path, size):
    last = save_dicom(scan, tmp_path)[-1]
    last.write_bytes(last.read_bytes()[:size])
    with pytest.raises(InputError, match=last.name):
        read_scan(tmp_path)
