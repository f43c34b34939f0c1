import highdicom as hd
import numpy as np
import pydicom
import pytest

from custom_nets.geometry import Patch
from custom_nets.scan import Scan
from drawings import item
from exports import KINDS, export, hard_masks, places, series_of
from lungct.outlines.read import read_outlines
from lungct.results.dicom import files
from lungct.results.dicom.contours import trace
from lungct.scans.read import read_scan
from scenes import LESION, PATIENT, read_mask, reoriented, save_dicom, scene, truth

NAMES = ("seg.dcm", "rtstruct.dcm", "sr.dcm")
SMALL = (20, 20, 4)
DOT = [Patch((slice(3, 5), slice(4, 7), slice(1, 2)), np.ones((2, 3, 1), bool))]


def assert_comes_back(folder, scan, masks):
    for name in NAMES[:2]:
        found = read_outlines(folder / name, scan).nodules
        assert [n.mask.voxels().tolist() for n in found] == [mask.voxels().tolist() for mask in masks], name


def lesion_of(scan):
    return [Patch(scan.grid.whole, truth(LESION, scan.grid)).trimmed()]


def content(node, meaning):
    """Every item of a report with this name."""
    for child in node.get("ContentSequence", ()):
        if child.ConceptNameCodeSequence[0].CodeMeaning == meaning:
            yield child
        yield from content(child, meaning)


@pytest.fixture(scope="module", params=KINDS)
def ct(request, tmp_path_factory):
    return series_of(request.param, tmp_path_factory.mktemp("ct"))


@pytest.mark.parametrize("seed", range(2))
def test_a_mask_that_goes_out_and_comes_back_keeps_its_voxels(ct, seed, tmp_path):
    masks = hard_masks(ct.grid, seed)
    assert export(ct, masks, tmp_path)[1] == []
    assert_comes_back(tmp_path, ct, masks)
    converted = reoriented(Scan(ct.voxels, ct.affine_lps), (2, 0, 1), (True, False, True))
    for name in NAMES[:2]:
        found = read_outlines(tmp_path / name, converted).nodules
        assert [nodule.name for nodule in found] == ["left lung", "2", "größer_links", "結節"]
        for nodule, mask in zip(found, masks, strict=True):
            assert places(converted.grid.to_world(nodule.mask.voxels()), ct.grid) == mask.voxels().tolist()


@pytest.mark.parametrize("seed", range(40))
def test_contours_wind_once_around_each_pixel_and_no_other(seed):
    random = np.random.default_rng(seed)
    pixels = random.random((14, 13)) < random.uniform(0.3, 0.9)
    winding = np.zeros(pixels.shape)
    for ring in trace(pixels):
        rays = (ring @ (1, 1j))[:, None, None] - np.tensordot((1, 1j), np.indices(pixels.shape), 1)
        winding += np.abs(np.angle(np.roll(rays, -1, axis=0) / rays).sum(axis=0)) / (2 * np.pi)
    np.testing.assert_allclose(winding, pixels, atol=1e-6)


def test_frames_rise_without_a_gap_and_name_the_slices_that_they_lie_on(ct, tmp_path):
    masks = hard_masks(ct.grid, 0)
    export(ct, masks, tmp_path)
    seg, frames = hd.seg.segread(tmp_path / "seg.dcm"), 0
    images = {(image.header.SOPInstanceUID, image.frame): image for image in ct.info.images}
    used = sorted({k for mask in masks for k in range(ct.grid.shape[2])[mask.region[2]]})
    for number, mask in enumerate(masks, start=1):
        for k in range(ct.grid.shape[2])[mask.region[2]]:
            frames += 1
            frame = seg.PerFrameFunctionalGroupsSequence[frames - 1]
            assert frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber == number
            assert frame.FrameContentSequence[0].InStackPositionNumber == used.index(k) + 1
            assert places([frame.PlanePositionSequence[0].ImagePositionPatient], ct.grid) == [[0, 0, k]]
            assert np.array_equal(seg.get_stored_frame(frames).T, mask.on(ct.grid.whole)[:, :, k])
            sources = [derived.SourceImageSequence[0] for derived in frame.DerivationImageSequence]
            named = [images[s.ReferencedSOPInstanceUID, s.get("ReferencedFrameNumber")].k for s in sources]
            assert named == [k] * ct.info.is_real(k)
    assert frames == seg.NumberOfFrames


def test_the_report_marks_each_measurement_on_an_image_of_its_library(ct, tmp_path):
    (finding,), _ = export(ct, lesion_of(ct), tmp_path)
    report, found = pydicom.dcmread(tmp_path / "sr.dcm"), finding.measurements
    (library,) = content(report, "Image Library Group")
    listed = [entry.ReferencedSOPSequence[0] for entry in library.ContentSequence if entry.ValueType == "IMAGE"]
    images = {(image.header.SOPInstanceUID, image.frame): image for image in ct.info.images}
    middle = [np.mean(found.long_axis, axis=0)]
    expected = {"Long axis": found.long_axis, "Short axis": found.short_axis, "Volume": middle}
    for name, points in {**expected, "Attenuation Coefficient": middle}.items():
        ((mark,),) = (number.ContentSequence for number in content(report, name))
        reference = mark.ContentSequence[0].ReferencedSOPSequence[0]
        assert reference in listed
        image = images[reference.ReferencedSOPInstanceUID, reference.get("ReferencedFrameNumber")]
        marked = image.position_lps + (np.reshape(mark.GraphicData, (-1, 2)) - 0.5) @ ct.affine_lps[:3, :2].T
        if mark.GraphicType == "POINT":
            points = [np.mean(points, axis=0)]
        np.testing.assert_allclose(ct.grid.to_voxels(marked)[:, :2], ct.grid.to_voxels(points)[:, :2], atol=0.01)
        assert np.abs(ct.grid.to_voxels(points)[:, 2] - image.k).max() <= 1


def test_each_nodule_has_one_colour_of_its_own(tmp_path):
    scan = series_of("plain", tmp_path / "ct")
    export(scan, hard_masks(scan.grid, 0), tmp_path)
    segments = pydicom.dcmread(tmp_path / "seg.dcm").SegmentSequence
    shown = [hd.color.CIELabColor.from_dicom_value(s.RecommendedDisplayCIELabValue).to_rgb() for s in segments]
    drawn = [tuple(roi.ROIDisplayColor) for roi in pydicom.dcmread(tmp_path / "rtstruct.dcm").ROIContourSequence]
    np.testing.assert_allclose(shown, drawn, atol=1)
    assert len(set(drawn)) == 4


@pytest.mark.parametrize(
    ("made_by", "kind", "name"),
    [
        ("model", "SEMIAUTOMATIC", "dig_cs_vnet"),
        ("import", "SEMIAUTOMATIC", "Imported outline"),
        ("edit", "MANUAL", None),
    ],
)
def test_only_a_models_outline_is_credited_to_the_model(made_by, kind, name, tmp_path):
    scan = series_of("plain", tmp_path / "ct", SMALL)
    export(scan, DOT, tmp_path, made_by=made_by)
    (segment,) = pydicom.dcmread(tmp_path / "seg.dcm").SegmentSequence
    assert (segment.SegmentAlgorithmType, segment.get("SegmentAlgorithmName")) == (kind, name)
    assert ("SegmentationAlgorithmIdentificationSequence" in segment) == (made_by == "model")


def single_byte(number, codec, escape, name):
    """A character set alone, and as a code extension."""
    return [
        (f"ISO_IR {number}", name, name.encode(codec)),
        (f"ISO 2022 IR {number}", name, name.encode(codec)),
        (
            f"\\ISO 2022 IR {number}",
            name,
            b"^".join(b"\x1b-" + escape + part.encode(codec) for part in name.split("^")),
        ),
    ]


JAPANESE = "Yamada^Tarou=山田^太郎"
#: The declared set, a name, and its bytes by Python's own codecs.
CHARACTER_SETS = [
    *single_byte(100, "latin_1", b"A", "Buc^Jérôme"),
    *single_byte(101, "iso8859_2", b"B", "Dvořák^Łucja"),
    *single_byte(109, "iso8859_3", b"C", "Ħabib^Ġużè"),
    *single_byte(110, "iso8859_4", b"D", "Ķēniņš^Jānis"),
    *single_byte(144, "iso8859_5", b"L", "Иванов^Пётр"),
    *single_byte(127, "iso8859_6", b"G", "قباني^نزار"),
    *single_byte(126, "iso8859_7", b"F", "Παπάς^Διονύσης"),
    *single_byte(138, "iso8859_8", b"H", "שרון^דבורה"),
    *single_byte(148, "iso8859_9", b"M", "Çavuşoğlu^Ayşe"),
    *single_byte(203, "iso8859_15", b"b", "Lebœuf^Šárka"),
    *single_byte(166, "tis_620", b"T", "นามสกุล^ชื่อ"),
    ("ISO_IR 13", "ﾔﾏﾀﾞ^ﾀﾛｳ", "ﾔﾏﾀﾞ^ﾀﾛｳ".encode("shift_jis")),
    ("ISO 2022 IR 13\\ISO 2022 IR 87", "ﾔﾏﾀﾞ=山田", "ﾔﾏﾀﾞ=".encode("shift_jis") + b"\x1b$B;3ED\x1b(J"),
    ("\\ISO 2022 IR 87", JAPANESE, JAPANESE.encode("iso2022_jp")),
    ("ISO 2022 IR 6\\ISO 2022 IR 87\\ISO 2022 IR 159", "Mori=森^鷗外", "Mori=森^鷗外".encode("iso2022_jp_1")),
    (
        "\\ISO 2022 IR 149",
        "Hong=홍^길동",
        b"Hong=\x1b$)C%b^\x1b$)C%b" % ("홍".encode("euc_kr"), "길동".encode("euc_kr")),
    ),
    (
        "\\ISO 2022 IR 58",
        "Zhang=张^小东",
        b"Zhang=\x1b$)A%b^\x1b$)A%b" % ("张".encode("gb2312"), "小东".encode("gb2312")),
    ),
    ("GB18030", "Wang=王^小东", "Wang=王^小东".encode("gb18030")),
    ("GBK", "Wang=王^小東", "Wang=王^小東".encode("gbk")),
    ("ISO_IR 192", JAPANESE, JAPANESE.encode()),
    ("", "Müller^Jörg", "Müller^Jörg".encode("latin_1")),
    ("", "Müller^Jörg", "Müller^Jörg".encode()),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("declared", "name", "stored"), CHARACTER_SETS, ids=[row[0] for row in CHARACTER_SETS])
def test_names_are_intact_from_every_character_set(declared, name, stored, tmp_path):
    stored, blank = stored + b" " * (len(stored) % 2), "?" * (len(stored) + len(stored) % 2)
    tags = {"PatientName": blank, "OtherPatientIDsSequence": [item(PatientID="a", IssuerOfPatientID=blank)]}
    for file in save_dicom(scene(shape=SMALL), tmp_path / "ct", SpecificCharacterSet=declared.split("\\"), **tags):
        file.write_bytes(file.read_bytes().replace(blank.encode(), stored))
    scan = read_scan(tmp_path / "ct")
    assert export(scan, DOT, tmp_path, ids=["größer 結節"])[1] == []
    for written in (pydicom.dcmread(tmp_path / file) for file in NAMES):
        assert (written.PatientName, written.OtherPatientIDsSequence[0].IssuerOfPatientID) == (name, name)
        assert "größer 結節" in str(written)


def rounded(dataset, k):
    dataset.ImageOrientationPatient = [1, k % 2 * 1e-5, 0, k % 2 * -1e-5, 1, 0]


def garbled(dataset, k):
    dataset.PatientName, dataset.PatientSex, dataset.StudyDate = "ANONYMOUS", "Unknown", "2025-01-01"
    dataset.PatientBirthDate, dataset.StudyTime, dataset.PatientAge = "00000000", "25:61", "old"
    dataset.StudyInstanceUID, dataset.FrameOfReferenceUID = "e3b0c44298fc1c14", "REMOVED"


def own_series(dataset, k):
    dataset.SeriesInstanceUID = f"1.2.3.{k + 1}"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("edit", [rounded, garbled, own_series])
def test_a_header_that_is_not_quite_right_still_gives_all_three(edit, tmp_path):
    scan = series_of("plain", tmp_path / "ct", SMALL, edit=edit)
    assert export(scan, DOT, tmp_path)[1] == []
    assert_comes_back(tmp_path, scan, DOT)
    assert hd.sr.srread(tmp_path / "sr.dcm").StudyInstanceUID == scan.info.images[0].header.StudyInstanceUID


@pytest.mark.parametrize("in_preface", [True, False])
def test_slices_without_uids(in_preface, tmp_path):
    for file in save_dicom(scene(shape=SMALL), tmp_path / "ct"):
        dataset = pydicom.dcmread(file)
        del dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.FrameOfReferenceUID, dataset.StudyInstanceUID
        if not in_preface:
            del dataset.file_meta.MediaStorageSOPClassUID, dataset.file_meta.MediaStorageSOPInstanceUID
            del dataset.SeriesInstanceUID
        dataset.save_as(file)
    scan = read_scan(tmp_path / "ct")
    notes = export(scan, DOT, tmp_path)[1]
    assert ["by position alone" in note for note in notes] == [True] * (not in_preface)
    assert_comes_back(tmp_path, scan, DOT)
    assert len(list(content(pydicom.dcmread(tmp_path / "sr.dcm"), "Image Library"))) == in_preface


def test_a_file_that_cannot_be_made_costs_no_other_and_names_no_patient(nodules, scan, monkeypatch, tmp_path):
    def fail(source, segments):
        raise ValueError(str(source.study))

    monkeypatch.setattr(files, "make_seg", fail)
    save_dicom(scan, tmp_path / "ct")
    nodules("segment", tmp_path / "ct", "--point=12,-20,31", "--out", tmp_path / "out")
    result = tmp_path / "out" / "ct"
    assert [(result / name).exists() for name in NAMES] == [False, True, False]
    (nodule,) = read_outlines(result / "rtstruct.dcm", scan).nodules
    assert np.array_equal(nodule.mask.on(scan.grid.whole), read_mask(result))
    record = (result / "result.json").read_text()
    assert "seg.dcm could not be made" in record
    assert not any(secret in record for secret in PATIENT.values())
