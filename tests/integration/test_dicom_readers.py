"""Our DICOM files in readers that are not ours, and theirs in ours."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest

from custom_nets.geometry import Patch
from exports import KINDS, export, hard_masks, places, series_of
from lungct.outlines.read import read_outlines
from lungct.results.mask_file import write_mask
from lungct.results.table import nodule_row
from lungct.scans.itk_access import using_itk
from lungct.scans.read import read_volume
from scenes import LESION, overlap, truth

pytestmark = pytest.mark.integration


def run(*command, check=True):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    assert not check or done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout + done.stderr


def dcmqi(program, *arguments):
    return run(Path(sys.executable).with_name(program), *arguments)


def filled(path, grid):
    volume = read_volume(path)
    return places(volume.grid.to_world(np.argwhere(volume.voxels)), grid)


@pytest.fixture(scope="module", params=KINDS)
def result(request, tmp_path_factory):
    """The folder, the scan and the findings."""
    folder = tmp_path_factory.mktemp(request.param)
    scan = series_of(request.param, folder / "ct")
    findings, notes = export(scan, hard_masks(scan.grid, 1), folder, ids=("a", "b", "größer", "d"))
    assert notes == []
    write_mask(folder / "mask.nii.gz", [finding.mask for finding in findings], scan.grid)
    return folder, scan, findings


def test_dcmqi_finds_each_segment_on_its_mask(result, tmp_path):
    folder, scan, findings = result
    dcmqi("segimage2itkimage", "--inputDICOM", folder / "seg.dcm", "--outputDirectory", tmp_path, "-t", "nrrd")
    for number, finding in enumerate(findings, start=1):
        assert filled(tmp_path / f"{number}.nrrd", scan.grid) == finding.mask.voxels().tolist()
    attributes = json.loads((tmp_path / "meta.json").read_text())["segmentAttributes"][0][0]
    codes = ("SegmentedPropertyCategoryCodeSequence", "SegmentedPropertyTypeCodeSequence", "AnatomicRegionSequence")
    assert [attributes[code]["CodeValue"] for code in codes] == ["49755003", "27925004", "39607008"]
    np.testing.assert_allclose(attributes["recommendedDisplayRGBValue"], (255, 64, 64), atol=12)


def test_dcmqi_finds_the_measurements_in_the_report(result, tmp_path):
    folder, _, findings = result
    dcmqi("tid1500reader", "--inputDICOM", folder / "sr.dcm", "--outputMetadata", tmp_path / "sr.json")
    report, seg = json.loads((tmp_path / "sr.json").read_text()), pydicom.dcmread(folder / "seg.dcm")
    for group, finding, segment in zip(report["Measurements"], findings, seg.SegmentSequence, strict=True):
        values = {item["quantity"]["CodeValue"]: float(item["value"]) for item in group["measurementItems"]}
        columns = {"118565006": "volume_mm3", "103339001": "long_axis_mm", "103340004": "short_axis_mm"}
        assert all(values[code] == nodule_row(finding)[column] for code, column in columns.items())
        assert group["TrackingUniqueIdentifier"] == segment.TrackingUID
    assert (report["VerificationFlag"], report["observerContext"]["ObserverType"]) == ("UNVERIFIED", "DEVICE")


@pytest.mark.parametrize(
    ("name", "kind"), [("seg.dcm", "Segmentation"), ("rtstruct.dcm", "RTStructureSet"), ("sr.dcm", "EnhancedSR")]
)
def test_dciodvfy_finds_no_error(result, name, kind):
    lines = run("dciodvfy", result[0] / name, check=False).splitlines()
    assert kind in lines
    assert [line for line in lines if "Error" in line] == []


def test_plastimatch_fills_the_contours_to_the_mask(result, tmp_path):
    folder, scan, findings = result
    options = ("--fixed", folder / "mask.nii.gz", "--output-prefix", tmp_path, "--prefix-format", "nrrd")
    run("plastimatch", "convert", "--input", folder / "rtstruct.dcm", *options)
    for finding in findings:
        assert filled(tmp_path / f"{finding.id}.nrrd", scan.grid) == finding.mask.voxels().tolist()


def test_itk_finds_the_mask_where_the_scan_is(result):
    folder, scan, _ = result
    with using_itk() as itk:
        image = itk.imread(str(folder / "mask.nii.gz"), itk.UC)
        corner = image.TransformIndexToPhysicalPoint([40, 30, 20])
    np.testing.assert_allclose(list(corner), scan.grid.to_world((40, 30, 20)), atol=0.01)


def test_we_read_what_dcmqi_and_plastimatch_write(tmp_path):
    scan = series_of("plain", tmp_path / "ct", shape=(48, 40, 24))
    lesion, mask = truth(LESION, scan.grid), tmp_path / "mask.nrrd"
    lesion[27:32, 15:19, 12:15] = False
    write_mask(mask, [Patch(scan.grid.whole, lesion)], scan.grid)
    code = {"CodeValue": "4147007", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Mass"}
    codes = {"SegmentedPropertyCategoryCodeSequence": code, "SegmentedPropertyTypeCodeSequence": code}
    segment = {"labelID": 1, "SegmentDescription": "a", "SegmentAlgorithmType": "MANUAL", **codes}
    (tmp_path / "meta.json").write_text(json.dumps({"segmentAttributes": [[segment]]}))
    inputs = ("--inputImageList", mask, "--inputDICOMDirectory", tmp_path / "ct")
    dcmqi("itkimage2segimage", *inputs, "--inputMetadata", tmp_path / "meta.json", "--outputDICOM", tmp_path / "s.dcm")
    (nodule,) = read_outlines(tmp_path / "s.dcm", scan).nodules
    assert np.array_equal(nodule.mask.on(scan.grid.whole), lesion)

    inputs = ("--input-ss-img", mask, "--referenced-ct", tmp_path / "ct")
    run("plastimatch", "convert", *inputs, "--output-dicom", tmp_path / "rt")
    (nodule,) = read_outlines(next((tmp_path / "rt").glob("rtss*")), scan).nodules
    assert overlap(nodule.mask.on(scan.grid.whole), lesion) > 0.99
