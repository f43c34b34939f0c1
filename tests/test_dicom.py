"""DICOM files: their pixels, their encodings and their damage."""

import copy
import os
import tracemalloc

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.charset import python_encoding

from custom_nets.errors import InputError
from custom_nets.scan import NO_DATA_BELOW_HU, Scan
from lungct.scans.itk_access import using_itk
from lungct.scans.read import read_scan
from scenes import assert_same_scan, save_dicom, save_enhanced, slices_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def few(scan):
    return slices_of(scan, range(14, 19))


def rewrite(paths, change, **options):
    for path in paths:
        dataset = pydicom.dcmread(path)
        change(dataset)
        pydicom.dcmwrite(path, dataset, **options)


def test_pixel_spacing_is_rows_first_and_slice_thickness_is_ignored(scan, tmp_path):
    save_dicom(scan, tmp_path, PixelSpacing=[0.5, 1.0], SliceThickness=9)
    np.testing.assert_allclose(read_scan(tmp_path).grid.spacing_mm, (1.0, 0.5, 1.5))


def test_each_header_is_parsed_once_and_kept_without_its_pixels(few, tmp_path, monkeypatch):
    paths, parsed, parse = save_dicom(few, tmp_path), [], pydicom.filereader.read_partial
    monkeypatch.setattr(
        pydicom.filereader, "read_partial", lambda f, *a, **k: parsed.append(f.name) or parse(f, *a, **k)
    )
    info = read_scan(paths[2]).info
    assert sorted(map(os.fspath, parsed)) == sorted(map(str, paths))
    assert [(image.path, image.frame, image.k) for image in info.images] == [(p, None, k) for k, p in enumerate(paths)]
    assert [image.header.InstanceNumber for image in info.images] == [1, 2, 3, 4, 5]
    assert not any("PixelData" in image.header for image in info.images)
    assert copy.deepcopy(info) is info and not info.shifted and not info.notes


SYNTAXES = [uid.RLELossless, uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]


def encode(dataset, syntax):
    dataset.compress(syntax) if syntax.is_compressed else setattr(dataset.file_meta, "TransferSyntaxUID", syntax)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_transfer_syntaxes(few, tmp_path, syntax):
    save_dicom(few, tmp_path, lambda dataset, k: encode(dataset, syntax))
    assert_same_scan(read_scan(tmp_path), few)


@pytest.mark.parametrize(("name", "syntax"), [("JPEG", uid.JPEGLosslessSV1), ("JPEG2000", uid.JPEG2000Lossless)])
def test_pixels_that_gdcm_compressed(few, tmp_path, name, syntax):
    def compress(dataset, k):
        with using_itk() as itk:
            io = itk.GDCMImageIO.New()
            io.SetCompressor(name)
            itk.imwrite(itk.image_from_array(dataset.pixel_array), tmp_path / "one.dcm", compression=True, imageio=io)
        packed = pydicom.dcmread(tmp_path / "one.dcm")
        assert packed.file_meta.TransferSyntaxUID == syntax
        dataset["PixelData"], dataset.file_meta.TransferSyntaxUID = packed["PixelData"], syntax

    save_dicom(few, tmp_path / "scan", compress)
    assert_same_scan(read_scan(tmp_path / "scan"), few)


def test_big_endian(few, tmp_path):
    def swap(dataset):
        dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian

    rewrite(save_dicom(few, tmp_path), swap, force_encoding=True, implicit_vr=False, little_endian=False)
    assert_same_scan(read_scan(tmp_path), few)


@pytest.mark.parametrize("implicit", [False, True])
def test_files_with_no_preamble_and_no_extension(few, tmp_path, implicit):
    def strip(dataset):
        dataset.preamble, dataset.file_meta = None, pydicom.FileMetaDataset()

    rewrite(save_dicom(few, tmp_path, suffix=""), strip, implicit_vr=implicit, little_endian=True)
    assert b"DICM" not in (tmp_path / "000").read_bytes()[:132]
    assert_same_scan(read_scan(tmp_path), few)


@pytest.mark.parametrize(
    "gone", ["SOPClassUID SOPInstanceUID FrameOfReferenceUID", "SeriesInstanceUID InstanceNumber Modality"]
)
def test_an_anonymiser_may_remove_tags(few, tmp_path, gone):
    rewrite(save_dicom(few, tmp_path), lambda dataset: [dataset.pop(keyword) for keyword in gone.split()])
    assert_same_scan(read_scan(tmp_path), few)


def test_every_character_set(scan, tmp_path):
    sets = [*python_encoding, ["", "ISO 2022 IR 87"], "no such set"]
    tall = Scan(np.tile(scan.voxels[:8, :8], 2)[:, :, : len(sets)], scan.affine_lps)
    save_dicom(tall, tmp_path, lambda d, k: setattr(d, "SpecificCharacterSet", sets[k]), SeriesDescription="")
    assert_same_scan(read_scan(tmp_path), tall)


def test_a_name_in_iso_2022_stays_intact(few, tmp_path):
    save_dicom(few, tmp_path, SpecificCharacterSet=["", "ISO 2022 IR 87"], PatientName="Test^Scan=試験^画像")
    assert read_scan(tmp_path).info.images[0].header.PatientName == "Test^Scan=試験^画像"


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, *SYNTAXES], ids=lambda syntax: syntax.keyword)
def test_enhanced_ct(few, tmp_path, syntax):
    path = save_enhanced(few, tmp_path / "a.dcm", lambda dataset: encode(dataset, syntax))
    for found in (read_scan(path), read_scan(tmp_path)):
        assert_same_scan(found, few)
        frames = [image.header.PerFrameFunctionalGroupsSequence[image.frame - 1] for image in found.info.images]
        assert [frame.FrameContentSequence[0].InStackPositionNumber for frame in frames] == [1, 2, 3, 4, 5]
        assert found.info.date == "20250101"


def test_enhanced_ct_in_two_files(scan, tmp_path):
    for name, ks in (("a", range(20)), ("b", range(20, 32))):
        tags = {"SeriesInstanceUID": "1.2.3", "ConcatenationUID": "1.2.4"}
        save_enhanced(slices_of(scan, ks), tmp_path / name, lambda dataset, tags=tags: dataset.update(tags))
    assert_same_scan(read_scan(tmp_path), scan)
    assert_same_scan(read_scan(tmp_path / "b"), scan)


@pytest.mark.parametrize("write", [save_dicom, save_enhanced])
def test_the_voxels_are_in_memory_once(scan, tmp_path, write):
    large = Scan(np.tile(scan.voxels, (5, 5, 2)), scan.affine_lps)
    write(large, tmp_path / "a")
    tracemalloc.start()
    read_scan(tmp_path / "a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert large.voxels.nbytes < peak < 1.5 * large.voxels.nbytes


def test_a_fractional_slope_is_kept(scan, tmp_path):
    save_dicom(scan, tmp_path, RescaleSlope=0.5, RescaleIntercept=-1000)
    np.testing.assert_array_equal(read_scan(tmp_path).voxels[:, :, 0], (scan.voxels[:, :, 0] + 1100) / 2 - 1000)


def test_slices_without_their_intercept_are_named(few, tmp_path):
    paths = save_dicom(few, tmp_path, lambda dataset, k: k in (1, 2) and dataset.pop("RescaleIntercept"))
    with pytest.raises(InputError, match=rf"2 of the 5 slices.*RescaleIntercept.*{paths[1].name}.*{paths[2].name}$"):
        read_scan(tmp_path)


def test_a_slope_of_one_may_be_left_out(few, tmp_path):
    save_dicom(few, tmp_path, lambda dataset, k: k in (1, 2) and dataset.pop("RescaleSlope"))
    assert_same_scan(read_scan(tmp_path), few)


@pytest.mark.parametrize(("stored", "tagged"), [(63536, True), (63536, False), (63488, False), (32768, True)])
def test_padding_that_wrapped_around_is_padding(few, tmp_path, stored, tagged):
    def pad(dataset, k):
        pixels = dataset.pixel_array.copy()
        pixels[0] = stored
        dataset.PixelData = pixels.tobytes()
        if tagged:
            dataset.add_new("PixelPaddingValue", "US", stored)

    save_dicom(few, tmp_path, pad)
    voxels = read_scan(tmp_path).voxels
    assert (voxels[:, 0] < NO_DATA_BELOW_HU).all()
    np.testing.assert_array_equal(voxels[:, 1:], few.voxels[:, 1:])


@pytest.mark.parametrize(
    ("slices", "tags", "message"),
    [
        (3, {"Modality": "MR"}, r"not a CT in Hounsfield units.*MR"),
        (3, {"RescaleType": "MGML"}, "not in Hounsfield units.*spectral"),
        (3, {"RescaleIntercept": 0}, "not in Hounsfield units"),
        (1, {"NumberOfFrames": 40}, "40 frames but places 0"),
        (1, {}, "single slice"),
        (3, {"PixelSpacing": None}, "no valid PixelSpacing"),
        (3, {"PixelSpacing": [0, 0]}, "no valid PixelSpacing"),
        (3, {"ImageOrientationPatient": [0] * 6}, "no valid ImageOrientationPatient"),
        (3, {"Rows": 65000, "Columns": 65000}, "more than the limit"),
    ],
)
def test_refusals_name_the_cause(scan, tmp_path, slices, tags, message):
    save_dicom(slices_of(scan, range(slices)), tmp_path, **tags)
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, *SYNTAXES[:3]], ids=lambda syntax: syntax.keyword)
def test_a_slice_that_is_cut_anywhere_is_not_silently_dropped(few, tmp_path, syntax):
    last = save_dicom(slices_of(few, range(3)), tmp_path, lambda dataset, k: encode(dataset, syntax))[-1]
    whole = last.read_bytes()
    for size in [*range(0, 1100, 23), len(whole) - 100]:
        last.write_bytes(whole[:size])
        with pytest.raises(InputError, match=last.name):
            read_scan(tmp_path)


def test_a_truncated_enhanced_file_is_named(few, tmp_path):
    path = save_enhanced(few, tmp_path / "a.dcm")
    whole = path.read_bytes()
    for size in (500, 1200, len(whole) - 100):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"a\.dcm.*truncated"):
            read_scan(path)
