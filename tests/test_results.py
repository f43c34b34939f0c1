import gzip
import json
import os
import resource
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import itk
import nibabel as nib
import numpy as np
import pydicom
import pytest

from custom_nets.geometry import Grid, Patch, make_region
from lungct.results.mask_file import write_mask
from lungct.scans.read import read_volume
from nodule_tools.phantom import Lesion
from scenes import (
    CENTRE,
    LESION,
    PATIENT,
    point_flag,
    python,
    read_mask,
    read_rows,
    reoriented,
    save,
    save_dicom,
    scene,
)

NASTY = ["=1+1", '<script>document.title="run"</script>', "größer\\links"]


@pytest.mark.parametrize("count", [0, 3, 300])
def test_the_mask_file_is_an_ordinary_nifti_or_nrrd(tmp_path, count):
    random, grid = np.random.default_rng(count), Grid.centred((30, 20, 40), (1, 2, 3), np.diag([0.5, -1, 2]))
    masks = [Patch(make_region(s, s + 4), random.random((4, 4, 4)) < 0.5) for s in random.integers(0, 16, (count, 3))]
    expected = np.zeros(grid.shape)
    for value, mask in enumerate(masks, start=1):
        expected[mask.region][mask.values] = value
    write_mask(tmp_path / "mask.nii.gz", masks, grid)
    assert len(gzip.decompress((tmp_path / "mask.nii.gz").read_bytes())) == 352 + expected.size * (1 + (count > 255))
    np.testing.assert_array_equal(read_mask(tmp_path), expected)
    write_mask(tmp_path / "mask.nrrd", masks, grid)
    for name in ("mask.nii.gz", "mask.nrrd"):
        image = itk.imread(str(tmp_path / name))
        np.testing.assert_array_equal(itk.array_from_image(image).T, expected)
        np.testing.assert_allclose(image.TransformIndexToPhysicalPoint([3, 4, 5]), grid.to_world([3, 4, 5]), atol=1e-5)


@pytest.fixture
def result(nodules, model, tmp_path):
    """A DICOM series whose columns run backwards, in a folder named after its patient. The second click misses."""
    other = Lesion("b", (-6, -10, 15), (8, 8, 8))
    scan = reoriented(scene([LESION, other]), (0, 1, 2), (False, True, False))
    points = zip(NASTY, (CENTRE, (-10, -33, 44), other.centre_lps), strict=True)
    (tmp_path / "p.csv").write_text("id\tx\ty\tz\n" + "".join("{}\t{}\t{}\t{}\n".format(n, *p) for n, p in points))
    nodules(
        "segment",
        save(scan, tmp_path / "Zzyzx"),
        "--prompts",
        tmp_path / "p.csv",
        "--out",
        tmp_path / "out",
        "--model",
        model,
    )
    return tmp_path / "out" / "Zzyzx"


def test_text_stays_text_and_the_patient_stays_out(result):
    assert [row["id"] for row in read_rows(result / "nodules.csv")] == ["'=1+1", *NASTY[1:]]
    assert np.unique(read_mask(result)).tolist() == [0, 1, 3]
    for name in ("nodules.csv", "report.html", "result.json"):
        text = (result / name).read_text()
        assert not any(secret in text for secret in ("Zzyzx", "Quentin", *PATIENT.values()))


def dcmqi(program, *arguments):
    subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True, capture_output=True)


def test_dcmqi_finds_the_seg_on_the_mask(result, tmp_path):
    dcmqi("segimage2itkimage", "--inputDICOM", result / "seg.dcm", "--outputDirectory", tmp_path, "-t", "nrrd")
    mask = read_volume(result / "mask.nii.gz")
    for segment, value in ((1, 1), (2, 3)):
        decoded = read_volume(tmp_path / f"{segment}.nrrd")
        voxels = mask.grid.to_voxels(decoded.grid.to_world(np.argwhere(decoded.voxels)))
        np.testing.assert_allclose(voxels, np.rint(voxels), atol=0.01)
        assert sorted(np.rint(voxels).astype(int).tolist()) == np.argwhere(mask.voxels == value).tolist()
    attributes = json.loads((tmp_path / "meta.json").read_text())["segmentAttributes"][0][0]
    codes = ("SegmentedPropertyCategoryCodeSequence", "SegmentedPropertyTypeCodeSequence", "AnatomicRegionSequence")
    assert [attributes[code]["CodeValue"] for code in codes] == ["49755003", "27925004", "39607008"]


def test_dcmqi_finds_the_measurements_in_the_report(result, tmp_path):
    dcmqi("tid1500reader", "--inputDICOM", result / "sr.dcm", "--outputMetadata", tmp_path / "sr.json")
    report, seg = json.loads((tmp_path / "sr.json").read_text()), pydicom.dcmread(result / "seg.dcm")
    rows = [row for row in read_rows(result / "nodules.csv") if row["volume_mm3"]]
    for group, row, segment in zip(report["Measurements"], rows, seg.SegmentSequence, strict=True):
        values = {item["quantity"]["CodeValue"]: float(item["value"]) for item in group["measurementItems"]}
        columns = {"118565006": "volume_mm3", "103339001": "long_axis_mm", "103340004": "short_axis_mm"}
        assert all(values[code] == float(row[column]) for code, column in columns.items())
        assert group["TrackingUniqueIdentifier"] == segment.TrackingUID
    assert (report["VerificationFlag"], report["observerContext"]["ObserverType"]) == ("UNVERIFIED", "DEVICE")
    assert seg.SegmentSequence[1].SegmentLabel == "größer_links"


def test_the_report_in_a_browser(result):
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((result / "report.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.locator("tbody td:first-child").all_inner_texts() == NASTY
        assert "Research use only" in page.inner_text("header")
        first, row = page.locator("#nodule-1"), read_rows(result / "nodules.csv")[0]
        assert first.locator("svg:visible").count() == 3
        first.locator("summary").click()
        assert first.locator("svg:visible").count() == 3 + (read_mask(result) == 1).any(axis=(0, 1)).sum()
        scale, axis = (
            first.locator(f"line.{name}").first.evaluate("e => e.getTotalLength()") for name in ("scale", "axis")
        )
        assert 10 * axis / scale == pytest.approx(float(row["long_axis_mm"]), abs=0.1)
        outline = first.locator("path.outline").first
        assert outline.evaluate("e => [e.getBBox().width, e.getBBox().height]") == pytest.approx([14, 10], abs=1.6)
        page.uncheck("#overlays")
        assert not outline.is_visible()


def test_a_full_disk_leaves_the_earlier_result_whole(nodules, scan_file, tmp_path):
    arguments = ["segment", scan_file, point_flag(), "--out", tmp_path / "out"]
    nodules(*arguments)
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))  # noqa: E731
    failed = python(
        ["-B", "-m", "nodule_tools", *arguments, "--point=-8,-8,15"], tmp_path, check=False, preexec_fn=limit
    )
    assert failed.returncode == 1
    assert failed.stderr.splitlines() == [f"error: cannot write {tmp_path / 'out' / 'scan'}: File too large"]
    assert {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")} == before


def test_only_this_scans_own_result_is_ever_replaced(nodules, scan, tmp_path):
    out = tmp_path / "out"
    for source in ("a/image.nii.gz", "b/image.nii.gz", "a/image.nii.gz", "b/image.nii.gz"):
        nodules("segment", save(scene(seed=ord(source[0])), tmp_path / source), point_flag(), "--out", out)
        (out / "image" / "notes.txt").touch()
    assert len(list(out.iterdir())) == 2
    assert (out / "image" / "notes.txt").exists()

    drawn = save(scan, out / "theirs" / "mask.nii.gz")
    nodules("segment", save(scan, tmp_path / "theirs.nii"), point_flag(), "--out", out)
    assert nib.load(drawn).get_fdata().min() < 0


def test_a_badly_anonymised_series_gets_its_seg_and_no_name_is_printed(scan, tmp_path):
    def strip(dataset, k):
        del dataset.FrameOfReferenceUID, dataset.StudyInstanceUID, dataset.SliceThickness

    with warnings.catch_warnings(action="ignore"):
        save_dicom(scan, tmp_path / "s", strip, PatientName="Zzyzx", PatientBirthDate="00000000", StudyTime="99")
    done = python(["-m", "nodule_tools", "segment", "s", point_flag(), "--out", "out"], tmp_path)
    assert "Zzyzx" not in done.stdout + done.stderr
    assert (
        pydicom.dcmread(tmp_path / "out" / "s" / "seg.dcm").pixel_array.sum() == read_mask(tmp_path / "out" / "s").sum()
    )
