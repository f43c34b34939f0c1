import nibabel as nib
import numpy as np
import pytest

from custom_nets.errors import InputError
from custom_nets.geometry import make_affine
from custom_nets.scan import Scan
from lungct.prompts.frames import locate
from lungct.scans.read import read_scan, scan_name
from scenes import reoriented, save

FILES = [
    ("a.nii", False),
    ("a.nii.gz", False),
    *[(f"a.{s}", c) for s in ("mha", "mhd", "nrrd", "nhdr") for c in (False, True)],
]


@pytest.mark.parametrize(("name", "compress"), [*FILES, ("dicom", False)])
def test_every_format_keeps_voxels_and_geometry(scan, tmp_path, name, compress):
    turned = reoriented(scan, (1, 0, 2), (True, False, False))
    found = read_scan(save(turned, tmp_path / name, compress))
    np.testing.assert_array_equal(found.hu(found.grid.whole), turned.voxels)
    np.testing.assert_allclose(found.affine_lps, turned.affine_lps, atol=1e-4)


def test_an_mhd_with_reversed_x_and_y(scan, tmp_path):
    affine = make_affine(np.diag([-0.5, -0.5, 2]), (100, 100, -50))
    grid = read_scan(save(Scan(scan.voxels, affine), tmp_path / "a.mhd")).grid
    np.testing.assert_allclose(grid.to_voxels((90, 95, -40)), (20, 10, 5))
    with pytest.raises(InputError, match="outside"):
        locate((110, 105, -40), "lps", grid)


def test_a_nifti_with_the_identity_affine(scan, tmp_path):
    nib.save(nib.Nifti1Image(scan.voxels, np.eye(4)), tmp_path / "a.nii")
    np.testing.assert_allclose(read_scan(tmp_path / "a.nii").grid.to_voxels((-10, -20, 5)), (10, 20, 5))


def test_a_scaled_big_endian_nifti_in_metres_with_a_trailing_axis(scan, tmp_path):
    header = nib.Nifti1Header(endianness=">")
    header.set_xyzt_units("meter")
    image = nib.Nifti1Image(
        scan.voxels[..., None].astype(float), np.diag([0.001, 0.001, 0.002, 1]), header, dtype="int16"
    )
    nib.save(image, tmp_path / "a.nii.gz")
    found = read_scan(tmp_path / "a.nii.gz")
    assert found.info.slope != 1
    np.testing.assert_allclose(found.hu(found.grid.whole), scan.voxels, atol=0.05)
    np.testing.assert_allclose(found.grid.spacing_mm, (1, 1, 2), rtol=1e-5)


NOT_HU = {
    "0-255": lambda hu: np.interp(hu, (-1000, 400), (0, 255)).astype(np.uint8),
    "0-1": lambda hu: np.interp(hu, (-1000, 400), (0, 1)),
    "z-scores": lambda hu: (hu - hu.mean()) / hu.std(),
    "+1024": lambda hu: hu + 1024,
    "+1024, padded": lambda hu: np.concatenate([hu * 0 - 2000, hu, hu * 0 + 40]) + 1024,
    "NaN": lambda hu: hu * np.nan,
}


@pytest.mark.parametrize("change", NOT_HU.values(), ids=NOT_HU)
def test_values_that_are_not_hu_are_refused(scan, tmp_path, change):
    with pytest.raises(InputError, match=r"a\.nii is not in Hounsfield units"):
        read_scan(save(Scan(change(scan.voxels), scan.affine_lps), tmp_path / "a.nii"))


@pytest.mark.parametrize(("name", "compress"), FILES)
@pytest.mark.parametrize("share", [0, 0.001, 0.6])
def test_a_truncated_file_is_named(scan, tmp_path, capfd, name, compress, share):
    path = save(scan, tmp_path / name, compress)
    largest = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: int(share * largest.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read_scan(path)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha", "a.nrrd"])
def test_a_damaged_compressed_file_is_refused(scan, tmp_path, name):
    path = save(scan, tmp_path / name, compress=True)
    content = path.read_bytes()
    path.write_bytes(content[:9000] + bytes(200) + content[9200:])
    with pytest.raises(InputError, match="damaged"):
        read_scan(path)


def test_a_header_beyond_the_limit_is_refused_before_reading(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    header.set_data_offset(352)
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    (tmp_path / "a.mhd").write_text(
        "ObjectType = Image\nNDims = 3\nDimSize = 30000 30000 30000\nElementType = MET_SHORT\nElementDataFile = a.raw\n"
    )
    for name in ("a.nii", "a.mhd"):
        with pytest.raises(InputError, match="more than the limit"):
            read_scan(tmp_path / name)


def test_a_time_series_is_refused(scan, tmp_path):
    nib.save(nib.Nifti1Image(np.stack([scan.voxels] * 2, axis=-1), np.eye(4)), tmp_path / "a.nii")
    with pytest.raises(InputError, match="not one 3D scan"):
        read_scan(tmp_path / "a.nii")


def test_a_name_loses_only_its_format_suffix():
    assert [scan_name(name) for name in ("1.3.6.1.mhd", "x/a.b.NII.GZ", "1.3.6.1")] == ["1.3.6.1", "a.b", "1.3.6.1"]
