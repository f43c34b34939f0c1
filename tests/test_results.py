import functools
import gzip
import resource

import itk
import nibabel as nib
import numpy as np
import pytest

from custom_nets.geometry import Grid, Patch, make_region
from forked import forked
from lungct.results.mask_file import write_mask, write_volume
from nodule_tools.phantom import Lesion
from scenes import (
    CENTRE,
    LESION,
    PATIENT,
    point_flag,
    read_mask,
    read_rows,
    reoriented,
    save,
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
def result(nodules, tmp_path):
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
    )
    return tmp_path / "out" / "Zzyzx"


def test_text_stays_text_and_the_patient_stays_out(result):
    assert [row["id"] for row in read_rows(result / "nodules.csv")] == ["'=1+1", *NASTY[1:]]
    assert np.unique(read_mask(result)).tolist() == [0, 1, 3]
    for name in ("nodules.csv", "report.html", "result.json"):
        text = (result / name).read_text()
        assert not any(secret in text for secret in ("Zzyzx", "Quentin", *PATIENT.values()))


def test_the_report_in_a_browser(result, browser):
    page, requests = browser.new_page(), []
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
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (20_000, 20_000))
    failed = forked(["-m", "nodule_tools", *arguments, "--point=-8,-8,15"], tmp_path, check=False, prepare=limit)
    assert failed.returncode == 1
    assert failed.stderr.splitlines() == [f"error: cannot write {tmp_path / 'out' / 'scan'}: File too large"]
    assert {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")} == before


def test_the_mask_of_a_scan_with_no_position_overlays_it_in_nibabel_and_in_itk(nodules, scan, tmp_path):
    image = nib.Nifti1Image(scan.voxels, None)
    image.header.set_zooms(scan.grid.spacing_mm)
    nib.save(image, tmp_path / "s.nii")
    voxel = scan.grid.to_voxels(CENTRE)
    nodules("segment", tmp_path / "s.nii", point_flag(voxel), "--frame", "voxel", "--out", tmp_path)
    paths = [tmp_path / "s.nii", tmp_path / "s" / "mask.nii.gz"]
    assert read_mask(tmp_path / "s").any()
    np.testing.assert_allclose(*(nib.load(path).affine for path in paths))
    np.testing.assert_allclose(*(itk.imread(str(path)).TransformIndexToPhysicalPoint([3, 4, 5]) for path in paths))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd"])
def test_any_volume_is_read_back_by_itk(tmp_path, name, dtype):
    voxels = np.random.default_rng(0).uniform(0, 200, (5, 4, 3)).astype(dtype)
    write_volume(tmp_path / name, Grid(voxels.shape, np.eye(4)), voxels.dtype, np.moveaxis(voxels, 2, 0))
    np.testing.assert_array_equal(itk.array_from_image(itk.imread(str(tmp_path / name))).T, voxels)
