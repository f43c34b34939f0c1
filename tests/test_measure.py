import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from custom_nets.geometry import Grid, Patch
from custom_nets.scan import Scan
from lungct.results.measure import measure
from scenes import ORIENTATIONS, reoriented


def measured(scan):
    return measure(Patch(scan.grid.whole, scan.voxels > -1000).trimmed(), scan)


def ellipsoid(diameters, spacing, degrees=0.0, centre=(0.13, 0.21, 0.0)):
    grid = Grid.centred(tuple(int(40 / s) | 1 for s in spacing), (0, 0, 0), np.diag(spacing))
    points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) - centre
    points = points @ Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    return Scan(np.where(np.linalg.norm(points / diameters, axis=-1) <= 0.5, 20, -1000), grid.affine_lps)


@pytest.mark.parametrize("seed", range(10))
def test_ellipsoids_at_any_angle(seed):
    random = np.random.default_rng(seed)
    long, short, height = random.uniform(18, 30), random.uniform(8, 15), random.uniform(8, 38)
    found = measured(ellipsoid((long, short, height), (0.5, 0.6, 1.0), random.uniform(0, 180)))
    assert found.volume_mm3 == pytest.approx(np.pi / 6 * long * short * height, rel=0.02)
    assert (found.long_axis_mm, found.short_axis_mm) == pytest.approx((long, short), abs=0.65)
    assert np.subtract(*found.long_axis) @ np.subtract(*found.short_axis) == pytest.approx(0, abs=1e-6)


def test_a_10_mm_sphere():
    found = measured(ellipsoid((10, 10, 10), (0.5, 0.5, 1.25)))
    assert found.volume_mm3 == pytest.approx(523.6, rel=0.03)
    assert found.short_axis_mm <= found.long_axis_mm + 1e-9 == pytest.approx(10, abs=0.5)


def test_a_block_on_unequal_pixels_with_a_solid_part():
    hu = np.full((30, 30, 5), -1000)
    hu[5:25, 5:15, 2], hu[5:10, 5:15, 2] = -500, -300
    found = measured(Scan(hu, np.diag([1, 0.5, 2, 1])))
    assert (found.volume_mm3, found.solid_volume_mm3, found.mean_hu) == pytest.approx((200, 50, -450))
    assert (found.long_axis_mm, found.short_axis_mm) == pytest.approx((np.hypot(20, 5), 5), abs=0.25)


def test_a_single_voxel():
    found = measured(Scan(np.zeros((1, 1, 1)), np.diag([0.8, 0.6, 2, 1])))
    assert (found.long_axis_mm, found.short_axis_mm) == pytest.approx((0.8, 0.6), abs=0.01)


def test_the_order_of_the_axes_changes_nothing():
    scan = ellipsoid((20, 9, 30), (0.9, 1.1, 2.0), 25)
    expected = measured(scan)
    for orientation in ORIENTATIONS:
        found = measured(reoriented(scan, *orientation))
        np.testing.assert_allclose(
            [found.long_axis, found.short_axis], [expected.long_axis, expected.short_axis], atol=1e-6
        )
