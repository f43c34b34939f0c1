import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from custom_nets.geometry import Grid, Patch, make_region, mask_moments, to_lps_order
from custom_nets.segmentation.view import resample
from scenes import ORIENTATIONS, reoriented


def random_grid(random):
    axes = (
        Rotation.from_rotvec(random.normal(size=3)).as_matrix() * random.uniform(0.5, 2, 3) * random.choice([-1, 1], 3)
    )
    return Grid.centred(tuple(random.integers(5, 14, 3).tolist()), random.normal(0, 2, 3), axes)


@pytest.mark.parametrize("seed", range(20))
def test_resampling_matches_scipy_between_any_two_grids(seed):
    random = np.random.default_rng(seed)
    source, target = random_grid(random), random_grid(random)
    values = random.random(source.shape)
    points = target.to_world(np.moveaxis(np.indices(target.shape), 0, -1))
    expected = ndimage.map_coordinates(values, np.moveaxis(source.to_voxels(points), -1, 0), order=1, mode="nearest")
    region = source.region_around(target.corners_lps)
    found, outside = resample(values[region][None], source.crop(region), target)
    np.testing.assert_allclose(found[0], expected, atol=1e-4)
    assert (outside == source.contains(points)).sum() <= 1


@pytest.mark.parametrize("seed", range(20))
def test_a_patch_reads_like_the_whole_array(seed):
    random = np.random.default_rng(seed)
    own, other = (make_region(start, start + random.integers(1, 8, 3)) for start in random.integers(0, 8, (2, 3)))
    whole = np.zeros((16, 16, 16))
    whole[own] = random.random(whole[own].shape)
    np.testing.assert_array_equal(Patch(own, whole[own]).on(other), whole[other])
    assert Patch(make_region((0, 0, 0), whole.shape), whole).trimmed().region == own


def test_every_orientation_has_the_same_lps_order(scan):
    for orientation in ORIENTATIONS:
        turned = reoriented(scan, *orientation)
        values, grid = to_lps_order(turned.voxels, turned.grid)
        np.testing.assert_array_equal(values, scan.voxels)
        np.testing.assert_allclose(grid.affine_lps, scan.affine_lps, atol=1e-9)


def test_moments_give_an_ellipsoids_centre_and_length():
    points = np.indices((60, 60, 60)).reshape(3, -1).T / 2
    centre, length = mask_moments(points[np.linalg.norm((points - (14, 15, 16)) / (4, 10, 6), axis=1) <= 1])
    np.testing.assert_allclose([*centre, length], [14, 15, 16, 20], atol=0.15)
