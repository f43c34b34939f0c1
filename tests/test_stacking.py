"""Uneven, missing and tilted slices, against a field whose value at any point is known."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, make_affine
from custom_nets.scan import NO_DATA_BELOW_HU, Scan
from lungct.scans.read import read_scan
from lungct.scans.stacking import Layout
from scenes import TILTED, assert_same_scan, save_dicom, save_enhanced, scene


def field(grid):
    """Linear, so that interpolating it is exact."""
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) @ (7, 11, 13) - 900


def at_heights(folder, heights):
    def place(dataset, k):
        dataset.ImagePositionPatient, dataset.InstanceNumber = [0, 0, heights[k]], 100 - k

    planes = [field(Grid((6, 5, 1), make_affine(np.eye(3), (0, 0, z)))) for z in heights]
    return save_dicom(Scan(np.rint(np.concatenate(planes, axis=2)), np.eye(4)), folder, place)


def test_a_repeated_position_keeps_the_lower_instance_number(scan, tmp_path):
    def place(dataset, k):
        dataset.ImagePositionPatient, dataset.InstanceNumber = [0, 0, (0, 1, 1, 2)[k]], 10 - k

    save_dicom(Scan(scan.voxels[:, :, :4], scan.affine_lps), tmp_path, place)
    found = read_scan(tmp_path)
    np.testing.assert_array_equal(found.voxels, scan.voxels[:, :, [0, 2, 3]])
    assert "lower InstanceNumber" in found.info.notes[0]


@pytest.mark.parametrize(
    ("heights", "spacing", "invented", "gaps"),
    [
        ([0, 1, 3, 4], 1, [2], [(1, 3)]),
        ([*range(15), *range(16, 30)], 1, [15], [(14, 16)]),
        ([0, 1, 2, 4, 6, 8], 1, [3, 5, 7], [(2, 4), (4, 6), (6, 8)]),
        ([0, 5, 10, 11.25, 12.5, 13.75], 1.25, [1, 2, 3, 5, 6, 7], [(0, 4), (4, 8)]),
        ([0, 0.6, 1.3, 1.9, 3.1, 3.8, 4.4, 5], 0.625, [4], [(3, 5)]),
        ([0, 2, 4, 5, 7, 9, 11], 2, [0, 1], []),
    ],
)
def test_uneven_slices_stay_where_they_are(tmp_path, heights, spacing, invented, gaps):
    at_heights(tmp_path, heights)
    found = read_scan(tmp_path)
    assert found.grid.spacing_mm[2] == pytest.approx(spacing)
    np.testing.assert_allclose(found.voxels, field(found.grid), atol=1.2)
    assert [k for k in range(found.grid.shape[2]) if not found.info.is_real(k)] == invented
    assert list(found.info.gaps) == gaps
    assert f"{len(invented)} of the {found.grid.shape[2]} slices are interpolated" in found.info.notes[0]


@pytest.mark.parametrize(("heights", "spacing"), [([0, 1.000001, 1.999999, 3], 1), ([0, 0.6, 1.3, 1.9, 2.5], 0.625)])
def test_jitter_and_rounding_are_accepted(tmp_path, heights, spacing):
    at_heights(tmp_path, heights)
    found = read_scan(tmp_path)
    assert (found.grid.spacing_mm[2], found.info.notes) == (pytest.approx(spacing), ())


def test_a_scan_that_would_be_mostly_invented_is_refused(tmp_path):
    paths = at_heights(tmp_path, [0, 1, 2, 3, 900])
    with pytest.raises(InputError, match=f"lacks most of its slices.*{paths[4].name} is 897 mm"):
        read_scan(tmp_path)


@pytest.mark.parametrize("seed", range(40))
def test_any_stack_keeps_its_place_in_the_world(seed):
    random = np.random.default_rng(seed)
    axes = Rotation.random(random_state=seed).as_matrix() * (0.6, 0.9, 1)
    gaps = np.repeat(random.uniform(0.5, 4, 3), random.integers(1, 7, 3))
    positions = np.append(0, gaps.cumsum())[:, None] * (axes @ (*random.uniform(-0.4, 0.4, 2), 1)) + random.normal(
        0, 9, 3
    )
    layout = Layout.of(positions, (50, 40), axes)
    planes = [field(Grid((50, 40, 1), make_affine(axes, position)))[:, :, 0].T + 3000 for position in positions]
    voxels, grid = layout.fill(planes, np.float32), layout.grid
    # A position may be moved by a fifth of the spacing, as rounding would. Nothing else may be off.
    moved_mm = np.linalg.norm(grid.to_world(layout.places) - positions, axis=1).max()
    assert moved_mm <= 0.21 * grid.spacing_mm[2] + 0.25
    i, j = np.ceil(layout.places[:, :2].max(axis=0)).astype(int) + 1
    np.testing.assert_allclose(voxels[i:49, j:39], field(grid)[i:49, j:39] + 3000, atol=19 * moved_mm + 0.01)
    assert voxels[i:49, j:39].size
    np.testing.assert_allclose(grid.voxel_mm3, grid.spacing_mm.prod())


def test_cosines_that_were_rounded_differently(scan, tmp_path):
    def wobble(dataset, k):
        dataset.ImageOrientationPatient = [1, k % 2 * 1e-5, 0, k % 2 * -1e-5, 1, 0]

    save_dicom(scan, tmp_path, wobble)
    found = read_scan(tmp_path)
    np.testing.assert_array_equal(found.voxels, scan.voxels)
    np.testing.assert_allclose(found.affine_lps, scan.affine_lps, atol=1e-4)


def test_an_oblique_series_is_not_resampled(tmp_path):
    oblique = scene(axes=Rotation.from_euler("xz", (25, 30), degrees=True).as_matrix())
    save_dicom(oblique, tmp_path)
    assert_same_scan(read_scan(tmp_path), oblique)


@pytest.mark.parametrize("write", [save_dicom, save_enhanced])
def test_a_tilted_series_is_put_upright(tmp_path, write):
    sheared = Grid((8, 30, 10), make_affine(TILTED * (0.7, 0.8, 1.5), (0, 0, 0)))
    write(Scan(np.rint(field(sheared)), sheared.affine_lps), tmp_path / "a")
    found = read_scan(tmp_path / "a")
    assert found.info.shifted and found.info.tilt_degrees == pytest.approx(15)
    assert found.grid.voxel_mm3 == pytest.approx(sheared.voxel_mm3) == pytest.approx(found.grid.spacing_mm.prod())
    np.testing.assert_allclose(found.voxels[:, 6:29], field(found.grid)[:, 6:29], atol=1.01)
    assert (found.voxels[:, -1, 0] < NO_DATA_BELOW_HU).all()
    for pixel in ((0, 0, 0), (7, 29, 9), (2, 3, 4.5)):
        np.testing.assert_allclose(found.grid.to_world(found.info.to_grid(pixel)), sheared.to_world(pixel), atol=0.01)
