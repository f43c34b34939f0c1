"""Which of a folder's DICOM files are the scan."""

import shutil

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.fileset import FileSet

from custom_nets.errors import InputError
from custom_nets.geometry import make_affine
from custom_nets.scan import Scan
from lungct.scans.read import read_scan
from scenes import assert_same_scan, reoriented, save_dicom, save_enhanced, slices_of


def add(scan, folder, name, number=lambda k: k + 1, acquisition=lambda k: 1, **tags):
    """More files of one series."""

    def edit(dataset, k):
        dataset.InstanceNumber, dataset.AcquisitionNumber = number(k), acquisition(k)

    return save_dicom(scan, folder, edit, f"{name}.dcm", **{"SeriesInstanceUID": "1.2.3", **tags})


def breathed(scan, offset_mm=0.0):
    """The anatomy three slices lower, on slices that are `offset_mm` higher."""
    return Scan(np.roll(scan.voxels, -3, axis=2), make_affine(np.eye(3), (0, 0, offset_mm)) @ scan.affine_lps)


@pytest.fixture
def part(scan):
    return slices_of(scan, range(10, 22))


def test_the_one_series_is_found_in_a_hospital_export(part, tmp_path):
    save_dicom(part, tmp_path / "a" / "b", lambda dataset, k: dataset.compress(uid.JPEGLSLossless), suffix="")
    few = slices_of(part, range(3))
    save_dicom(few, tmp_path / "scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save_dicom(few, tmp_path / "dose", lambda dataset, k: dataset.pop("ImagePositionPatient"))
    save_dicom(few, tmp_path / "pet", Modality="PT")
    save_dicom(part, tmp_path / "bolus tracking", ImagePositionPatient=[0, 0, 0])
    (tmp_path / "notes.xml").write_text("<notes/>")
    (tmp_path / "._000.dcm").write_bytes(b"a Mac's resource fork")
    (tmp_path / "a" / "b" / "INDEX").write_bytes(b"\10\0\1\0 starts as a header with no preamble would")
    FileSet().write(tmp_path)
    assert_same_scan(read_scan(tmp_path / "DICOMDIR"), part)
    assert_same_scan(read_scan(tmp_path), part)


def test_several_series_are_listed_and_one_can_be_picked(part, tmp_path):
    save_dicom(part, tmp_path, SeriesDescription="Zzyzx thin")
    thick = save_dicom(slices_of(part, range(0, 10, 2)), tmp_path, suffix=".ima", SeriesNumber=7)
    series_uid = pydicom.dcmread(thick[0]).SeriesInstanceUID
    with pytest.raises(
        InputError, match=r"2 CT series.*--series: 2 \(12 axial images 1.5 mm apart\); 7 \(5"
    ) as refusal:
        read_scan(tmp_path)
    for private in ("Zzyzx thin", series_uid):
        assert private not in str(refusal.value) and private in refusal.value.__notes__[0]
    for found in (read_scan(tmp_path, "7"), read_scan(thick[0]), read_scan(tmp_path, series_uid)):
        assert found.grid.shape[2] == 5
    with pytest.raises(InputError, match="no such CT series"):
        read_scan(tmp_path, "8")


def test_series_with_one_number_get_letters(part, tmp_path):
    save_dicom(part, tmp_path / "2024")
    save_dicom(breathed(part), tmp_path / "2025")
    assert_same_scan(read_scan(tmp_path, "2B"), breathed(part))


PHASES = {
    "acquisition numbers": ({}, {"acquisition": lambda k: 2}),
    "instance numbers that go on": ({}, {"number": lambda k: 1000 + k}),
    "a sweep back": ({}, {"number": lambda k: 1000 - k}),
    "an acquisition for each slice": (
        {"acquisition": lambda k: k},
        {"acquisition": lambda k: 50 + k, "number": lambda k: 50 + k},
    ),
    "temporal positions": ({"TemporalPositionIdentifier": 1}, {"TemporalPositionIdentifier": 2}),
}


@pytest.mark.parametrize("offset_mm", [0, 0.75], ids=["same positions", "between"])
@pytest.mark.parametrize("tags", PHASES.values(), ids=PHASES)
def test_two_phases_are_listed_and_never_spliced(part, tmp_path, tags, offset_mm):
    add(part, tmp_path, "a", **tags[0])
    second = add(breathed(part, offset_mm), tmp_path, "b", **tags[1])
    with pytest.raises(InputError, match=r"2 phases.*--series: 2a \(12 .*2b \(12 "):
        read_scan(tmp_path, "1.2.3")
    assert_same_scan(read_scan(tmp_path, "2a"), part)
    assert_same_scan(read_scan(tmp_path, "2b"), breathed(part, offset_mm))
    assert_same_scan(read_scan(second[3]), breathed(part, offset_mm))


def test_phases_that_take_turns_at_each_position(part, tmp_path):
    add(part, tmp_path, "b", number=lambda k: 2 * k)
    add(breathed(part), tmp_path, "a", number=lambda k: 2 * k + 1)
    assert_same_scan(read_scan(tmp_path, "2a"), part)
    assert_same_scan(read_scan(tmp_path, "2b"), breathed(part))


def test_a_short_second_phase_is_listed(scan, tmp_path):
    add(scan, tmp_path, "a")
    add(slices_of(breathed(scan), range(12, 20)), tmp_path, "b", number=lambda k: 100 + k)
    with pytest.raises(InputError, match=r"2a \(32 .*2b \(8 "):
        read_scan(tmp_path)


def test_phases_that_nothing_tells_apart_are_refused(part, tmp_path):
    add(part, tmp_path, "a")
    add(breathed(part), tmp_path, "b")
    for series in ("", "2a"):
        with pytest.raises(InputError, match="nothing in their headers tells them apart"):
            read_scan(tmp_path, series)


def test_phases_in_one_enhanced_file(part, tmp_path):
    def two_phases(dataset):
        for frame in dataset.PerFrameFunctionalGroupsSequence:
            content = frame.FrameContentSequence[0]
            content.TemporalPositionIndex, k = divmod(content.InStackPositionNumber - 1, 12)
            frame.PlanePositionSequence[0].ImagePositionPatient = part.grid.to_world((0, 0, k)).round(6).tolist()

    both = Scan(np.concatenate([part.voxels, breathed(part).voxels], axis=2), part.affine_lps)
    path = save_enhanced(both, tmp_path / "a.dcm", two_phases)
    with pytest.raises(InputError, match="2 phases"):
        read_scan(path)
    found = {read_scan(path, label).voxels.tobytes() for label in ("3a", "3b")}
    assert found == {part.voxels.tobytes(), breathed(part).voxels.tobytes()}


ONE_SCAN = {
    "an acquisition for each slice": {"acquisition": lambda k: k},
    "an acquisition for each turn": {"acquisition": lambda k: (k + 1) // 4},
    "numbered from the head": {"number": lambda k: 99 - k},
    "shuffled numbers": {"number": lambda k: k * 13 % 32},
    "numbered by file name": {"number": lambda k: sorted(map(str, range(32))).index(str(k))},
    "one number": {"number": lambda k: 1},
    "the slices between, reconstructed later": {"number": lambda k: k // 2 + 100 * (k % 2)},
}


@pytest.mark.parametrize("tags", ONE_SCAN.values(), ids=ONE_SCAN)
def test_one_scan_is_not_taken_for_phases(scan, tmp_path, tags):
    add(scan, tmp_path, "a", **tags)
    found = read_scan(tmp_path)
    assert_same_scan(found, scan)
    assert (found.info.notes, found.info.gaps) == ((), ())


def test_a_copy_of_every_file_changes_nothing(part, tmp_path):
    add(part, tmp_path / "scan", "a")
    shutil.copytree(tmp_path / "scan", tmp_path / "scan (1)")
    assert_same_scan(read_scan(tmp_path), part)


@pytest.mark.parametrize("acquisition", [1, 2])
@pytest.mark.parametrize("difference", [0, 3])
def test_two_overlapping_passes_are_one_scan(scan, tmp_path, acquisition, difference):
    add(slices_of(scan, range(20)), tmp_path, "b")
    later = slices_of(Scan(scan.voxels + difference, scan.affine_lps), range(14, 32))
    add(later, tmp_path, "a", number=lambda k: 50 + k, acquisition=lambda k: acquisition)
    found = read_scan(tmp_path)
    assert_same_scan(found, Scan(scan.voxels + difference * (np.arange(32) >= 20), scan.affine_lps))
    assert found.info.gaps == (((19, 20),) if difference else ())
    assert "Left out 6 slice(s)" in found.info.notes[0]


SLABS = {
    "MIP": {"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MIP"]},
    "a vendor's MIP": {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]},
    "MinIP": {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "MIN IP"]},
    "by description": {"ImageType": ["DERIVED", "SECONDARY"], "SeriesDescription": "Lung_MinIP ax"},
    "by technique": {"VolumeBasedCalculationTechnique": "MAX_IP"},
    "an average": {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"], "SliceThickness": 10},
    "unnamed": {"ImageType": ["DERIVED", "SECONDARY"], "SliceThickness": 8},
}


@pytest.mark.parametrize("tags", SLABS.values(), ids=SLABS)
def test_a_slab_is_refused_alone_and_passed_over_beside_a_scan(part, tmp_path, tags):
    add(breathed(part), tmp_path, "slab", SeriesInstanceUID="1.2.4", SeriesNumber=9, **tags)
    with pytest.raises(InputError, match="a nodule has another size"):
        read_scan(tmp_path)
    add(part, tmp_path, "a")
    assert_same_scan(read_scan(tmp_path), part)
    with pytest.raises(InputError, match="a nodule has another size"):
        read_scan(tmp_path, "9")


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"]},
        {"SeriesDescription": "thin, for MIP"},
        {"SliceThickness": 8},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage},
    ],
)
def test_real_slices_are_not_taken_for_slabs_or_captures(part, tmp_path, tags):
    add(part, tmp_path, "a", **tags)
    assert_same_scan(read_scan(tmp_path), part)


STRAYS = {
    "another series, without pixels": lambda d: (d.pop("PixelData"), setattr(d, "SeriesInstanceUID", "1.2")),
    "a capture": lambda d: setattr(d, "SOPClassUID", uid.SecondaryCaptureImageStorage),
    "a screen save": lambda d: setattr(d, "ImageType", ["DERIVED", "SECONDARY", "SCREEN SAVE"]),
    "a colour picture": lambda d: d.set_pixel_data(np.zeros((60, 72, 3), np.uint8), "RGB", 8),
    "no position": lambda d: d.pop("ImagePositionPatient"),
    "a key image": lambda d: setattr(d, "ImageOrientationPatient", [1, 0, 0, 0, 0, -1]),
    "a MIP": lambda d: setattr(d, "ImageType", ["DERIVED", "SECONDARY", "MIP"]),
    "a presentation state": lambda d: (d.pop("PixelData"), d.update({"Modality": "PR"})),
}


@pytest.mark.parametrize("change", STRAYS.values(), ids=STRAYS)
def test_a_stray_file_is_passed_over(part, tmp_path, change):
    add(part, tmp_path, "a")
    stray = slices_of(breathed(part), range(4, 5))
    save_dicom(stray, tmp_path, lambda d, k: change(d), "-stray.dcm", SeriesInstanceUID="1.2.3", InstanceNumber=0)
    assert_same_scan(read_scan(tmp_path), part)


def test_two_planes_under_one_uid_are_listed(part, tmp_path):
    add(part, tmp_path, "a")
    add(slices_of(reoriented(part, (0, 2, 1), (False, True, False)), range(5)), tmp_path, "b")
    with pytest.raises(InputError, match=r"12 axial.*5 coronal"):
        read_scan(tmp_path)


def test_a_series_uid_on_each_slice(part, tmp_path):
    def own_uids(dataset, k):
        dataset.SeriesInstanceUID, dataset.FrameOfReferenceUID = uid.generate_uid(), uid.generate_uid()

    paths = save_dicom(part, tmp_path, own_uids)
    assert_same_scan(read_scan(tmp_path), part)
    save_dicom(breathed(part), tmp_path, own_uids, ".ima", SeriesNumber=7)
    assert_same_scan(read_scan(paths[1]), part)
    assert_same_scan(read_scan(tmp_path, "7"), breathed(part))
