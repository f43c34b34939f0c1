import bz2
import gzip
import os
import sys
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from custom_nets.errors import InputError
from custom_nets.geometry import RAS_LPS, make_affine
from custom_nets.scan import Scan
from lungct.prompts.frames import locate
from lungct.scans import itk_files
from lungct.scans.itk_access import using_itk
from lungct.scans.itk_files import read_layers
from lungct.scans.read import read_scan, scan_name
from scenes import assert_same_scan, python, reoriented, save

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


def with_forms(scan, path, qform, sform, codes):
    image = nib.Nifti1Image(scan.voxels, None)
    image.header.set_qform(RAS_LPS @ qform, codes[0])
    image.header.set_sform(RAS_LPS @ sform, codes[1])
    nib.save(image, path)
    return path


MOVED, MIRRORED, SCALED = make_affine(np.eye(3), (12, 0, 0)), np.diag([-1, 1, 1, 1]), np.diag([1, 1, 2, 1])


@pytest.mark.parametrize(("change", "codes"), [(MOVED, (1, 1)), (MIRRORED, (1, 1)), (MOVED, (2, 2)), (SCALED, (2, 1))])
def test_forms_that_disagree_are_both_named(scan, tmp_path, change, codes):
    path = with_forms(scan, tmp_path / "a.nii", scan.affine_lps, scan.affine_lps @ change, codes)
    with pytest.raises(InputError, match=r"the qform is \[\[0.7, .* and the sform \[\[-?0.7, "):
        read_scan(path)


@pytest.mark.parametrize(
    ("wrong", "change", "codes", "told"),
    [
        ("qform", MOVED, (0, 2), False),
        ("sform", MOVED, (1, 0), False),
        ("qform", MOVED, (2, 1), True),
        ("sform", MOVED, (1, 4), True),
        ("sform", SCALED, (1, 1), True),
        ("sform", np.zeros((4, 4)), (1, 1), True),
    ],
)
def test_codes_or_pixdim_settle_forms_that_disagree(scan, tmp_path, wrong, change, codes, told):
    forms = {"qform": scan.affine_lps, "sform": scan.affine_lps, wrong: scan.affine_lps @ change}
    found = read_scan(with_forms(scan, tmp_path / "a.nii", **forms, codes=codes))
    assert_same_scan(found, scan)
    assert bool(found.info.notes) == told


def test_a_qform_that_was_never_filled_in_gives_way(scan, tmp_path):
    assert_same_scan(read_scan(with_forms(scan, tmp_path / "a.nii", RAS_LPS, scan.affine_lps, (1, 1))), scan)


def test_a_qform_that_is_no_rotation_gives_way(scan, tmp_path):
    image = nib.Nifti1Image(scan.voxels, RAS_LPS @ scan.affine_lps)
    image.header["qform_code"], image.header["quatern_b"] = 1, 3
    nib.save(image, tmp_path / "a.nii")
    assert_same_scan(read_scan(tmp_path / "a.nii"), scan)


@pytest.mark.parametrize("shear", [0, 1e-3, 0.27])
@pytest.mark.parametrize("degrees", [0.03, 25, 179.97])
def test_a_qform_as_near_to_the_sform_as_it_can_be_agrees(scan, tmp_path, degrees, shear):
    turn = Rotation.from_euler("z", degrees, degrees=True).as_matrix() @ [[1, 0, 0], [0, 1, shear], [0, 0, 1]]
    affine = make_affine(turn, (0, 0, 0)) @ scan.affine_lps
    found = read_scan(with_forms(scan, tmp_path / "a.nii", affine, affine, (1, 1)))
    assert_same_scan(found, Scan(scan.voxels, affine))
    assert not found.info.notes


def test_a_nifti_with_no_codes_lies_where_itk_puts_it(scan, tmp_path):
    found = read_scan(with_forms(scan, tmp_path / "a.nii", scan.affine_lps, scan.affine_lps, (0, 0)))
    with using_itk() as itk:
        expected = tuple(itk.imread(tmp_path / "a.nii").TransformIndexToPhysicalPoint([3, 4, 5]))
    np.testing.assert_allclose(found.grid.to_world((3, 4, 5)), expected)
    assert not found.info.placed and "no orientation" in found.info.notes[0]


@pytest.mark.parametrize(("code", "per_mm"), [(0, 1), (1, 1e-3), (2 + 8, 1), (3, 1e3), (255, 1)])
def test_niftis_units(scan, tmp_path, code, per_mm):
    image = nib.Nifti1Image(scan.voxels, np.diag([-per_mm, -per_mm, per_mm, 1]) @ scan.affine_lps)
    image.header["xyzt_units"] = code
    nib.save(image, tmp_path / "a.nii")
    assert_same_scan(read_scan(tmp_path / "a.nii"), scan)


def nrrd(scan, path, per_mm=1, pack=bytes, dtype="<i2", **fields):
    i, j, k, origin = ("({},{},{})".format(*column) for column in scan.affine_lps[:3].T * per_mm)
    fields = {
        **{"type": np.dtype(dtype).name.replace("float64", "double"), "dimension": 3, "sizes": "72 60 32"},
        **{"space": "left-posterior-superior", "space_directions": f"{i} {j} {k}", "space_origin": origin},
        **{"endian": "big" if dtype[0] == ">" else "little", "encoding": "raw", **fields},
    }
    lines = "".join(f"{name.replace('_', ' ')}: {value}\n" for name, value in fields.items() if value is not None)
    path.write_bytes(f"NRRD0004\n{lines}\n".encode() + pack(scan.voxels.astype(dtype).tobytes("F")))
    return path


NRRDS = {
    "cm": {"per_mm": 0.1, "space_units": '"cm" "cm" "cm"'},
    "m": {"per_mm": 1e-3, "space_units": '"m" "m" "m"'},
    "microns": {"per_mm": 1e3, "space_units": '"microns" "microns" "microns"'},
    "unknown units": {"space_units": '"" "" ""'},
    "bzip2": {"encoding": "bzip2", "pack": bz2.compress},
    "bz2, big-endian": {"encoding": "bz2", "pack": bz2.compress, "dtype": ">i2"},
    "gzip in two members": {"encoding": "gzip", "pack": lambda b: gzip.compress(b[:999]) + gzip.compress(b[999:])},
    "gzip of doubles": {"encoding": "gz", "pack": gzip.compress, "dtype": "<f8"},
    "raw 32-bit": {"dtype": ">i4"},
    "hex": {"encoding": "hex", "pack": lambda b: b.hex().encode()},
    "skipped bytes": {"byte_skip": 3, "encoding": "gzip", "pack": lambda b: gzip.compress(b"abc" + b)},
}


@pytest.mark.parametrize("options", NRRDS.values(), ids=NRRDS)
def test_nrrds_units_and_encodings(scan, tmp_path, options):
    assert_same_scan(read_scan(nrrd(scan, tmp_path / "a.nrrd", **options)), scan)


def test_a_nrrd_in_ras(scan, tmp_path):
    path = nrrd(Scan(scan.voxels, RAS_LPS @ scan.affine_lps), tmp_path / "a.nrrd", space="right-anterior-superior")
    assert_same_scan(read_scan(path), scan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space_units": '"px" "px" "px"'}, "lengths in 'px'"),
        (dict.fromkeys(("space", "space_directions", "space_origin")), "does not state its voxel size"),
        ({"encoding": "bzip2", "pack": lambda b: bz2.compress(b)[:-900]}, "damaged or incomplete"),
        ({"encoding": "gzip", "pack": lambda b: gzip.compress(b[:-2])}, "ends before its last voxel"),
    ],
)
def test_a_nrrd_at_fault(scan, tmp_path, options, message):
    with pytest.raises(InputError, match=rf"a\.nrrd.*{message}"):
        read_scan(nrrd(scan, tmp_path / "a.nrrd", **options))


@pytest.mark.parametrize("encoding", [{}, NRRDS["bzip2"]], ids=["raw", "bzip2"])
@pytest.mark.parametrize("axis", [0, 3])
def test_the_layers_of_a_nrrd(scan, tmp_path, axis, encoding):
    def placed(own, others):
        return " ".join([*others[:axis], own, *others[axis:]])

    fields = {
        "sizes": placed("2", ["72", "60", "32"]),
        "kinds": placed("list", ["domain"] * 3),
        "space_directions": placed("none", ["(0.7,0,0)", "(0,0.8,0)", "(0,0,1.5)"]),
    }
    both = Scan(np.stack([scan.voxels, scan.voxels + 1], axis), scan.affine_lps)
    first, second = read_layers(nrrd(both, tmp_path / "a.nrrd", dimension=4, **fields, **encoding))
    assert_same_scan(first, scan)
    np.testing.assert_array_equal(second.voxels, scan.voxels + 1)
    with pytest.raises(InputError, match="not one 3D scan"):
        read_scan(tmp_path / "a.nrrd")


def test_an_mhd_with_no_spacing_is_refused(scan, tmp_path):
    path = save(scan, tmp_path / "a.mhd")
    path.write_text("".join(line for line in path.read_text().splitlines(True) if "ElementSpacing" not in line))
    with pytest.raises(InputError, match="does not state its voxel size"):
        read_scan(path)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha", "a.nrrd"])
def test_compressed_voxels_are_inflated_once_into_their_array(scan, tmp_path, monkeypatch, name):
    large = Scan(np.tile(scan.voxels[:, :, :1], (4, 4, 160)) // 64 * 64, scan.affine_lps)
    path = save(large, tmp_path / name, compress=True)
    monkeypatch.delattr(itk_files, "_read_image")
    tracemalloc.start()
    found = read_scan(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(found.voxels, large.voxels)
    assert peak < 1.4 * large.voxels.nbytes


def test_itk_does_not_change_the_working_directory_while_it_loads(tmp_path):
    program = """
import os, sys
from lungct.scans.itk_access import using_itk
seen = set()
sys.addaudithook(lambda event, _: event in ("import", "os.chdir") and seen.add(os.getcwd()))
with using_itk() as itk:
    itk.Object
print(*seen)
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    assert python(["-c", program], tmp_path, env=environment).stdout.strip() == str(tmp_path.resolve())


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


@pytest.mark.parametrize(("name", "from_end"), [("a.nii.gz", 8), ("a.nrrd", 8), ("a.mha", 4)])
def test_a_wrong_checksum_is_refused(scan, tmp_path, name, from_end):
    path = save(scan, tmp_path / name, compress=True)
    content = bytearray(path.read_bytes())
    content[-from_end] ^= 1
    path.write_bytes(content)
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
