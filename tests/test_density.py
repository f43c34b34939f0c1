"""Type, solid part, longest diameter and place, on shapes whose answers are known."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from custom_nets.geometry import Grid, Patch
from custom_nets.scan import Scan
from lungct.results.location import Locator
from lungct.results.measure import longest_diameter_mm, measure
from nodule_tools.phantom import Lesion, blend
from scenes import CENTRE, reoriented, scene, truth


def measured(lesions, slice_mm=1.25):
    scan = scene(lesions, (72, 60, round(48 / slice_mm)), (0.7, 0.7, slice_mm))
    return measure(Patch(scan.grid.whole, truth(lesions[0], scan.grid)).trimmed(), scan)


@pytest.mark.parametrize("slice_mm", [1, 2.5])
@pytest.mark.parametrize("size", [4, 7, 20])
def test_a_solid_nodule_is_wholly_solid_and_ground_glass_not_at_all(size, slice_mm):
    solid, glass = (measured([Lesion("", CENTRE, (size,) * 3, hu)], slice_mm) for hu in (30, -560))
    assert (solid.type, solid.solid_volume_mm3, solid.calcified) == ("solid", solid.volume_mm3, False)
    assert (glass.type, glass.solid_volume_mm3, glass.solid_diameter_mm) == ("ground glass", 0, 0)


@pytest.mark.parametrize("core_mm", [6, 10, 14])
def test_the_core_of_a_part_solid_nodule(core_mm):
    core = Lesion("", CENTRE, (core_mm,) * 3)
    found = measured([Lesion("", CENTRE, (20, 20, 20), -600), core])
    assert (found.type, found.solid_volume_mm3) == ("part solid", pytest.approx(core.volume_mm3, rel=0.2))
    assert found.solid_diameter_mm == pytest.approx(core_mm, abs=1.3)


def test_calcium_but_not_a_contrast_agent():
    assert [measured([Lesion("", CENTRE, (8, 8, 8), hu)]).calcified for hu in (200, 800)] == [False, True]


def test_tissue_does_not_depend_on_the_slices():
    lesion = Lesion("", CENTRE, (6, 6, 6))
    assert [measured([lesion], mm).tissue_mm3 for mm in (1, 2)] == pytest.approx([lesion.volume_mm3] * 2, rel=0.2)


@pytest.mark.parametrize("seed", range(6))
def test_the_longest_diameter_of_an_ellipsoid_in_any_pose(seed):
    random, grid = np.random.default_rng(seed), Grid.centred((61, 61, 41), (0, 0, 0), np.diag([0.6, 0.7, 1]))
    sizes = random.uniform((22, 8, 8), (34, 18, 18))
    points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) @ Rotation.random(random_state=seed).as_matrix()
    assert longest_diameter_mm(np.linalg.norm(points / sizes, axis=-1) <= 0.5, grid) == pytest.approx(sizes[0], abs=0.9)


def located(scan, lesion):
    hu = scan.voxels.astype(np.float32)
    blend(hu, scan.grid, lesion.centre_lps, lesion.diameters_mm, lesion.hu)
    scan = Scan(hu, scan.affine_lps)
    region = scan.grid.widen(scan.grid.region_around(lesion.centre_lps), max(lesion.diameters_mm))
    mask = Patch(region, truth(lesion, scan.grid.crop(region))).trimmed()
    return Locator(scan)(mask, measure(mask, scan))


@pytest.mark.parametrize(
    ("centre", "side", "third"),
    [((-70, 0, 85), "right", "upper"), ((100, 10, 10), "left", "middle"), ((-110, 30, -55), "right", "lower")],
)
def test_side_and_third_whatever_the_order_of_the_axes(chest, centre, side, third):
    for scan in (chest, reoriented(chest, (1, 2, 0), (True, False, True))):
        where = located(scan, Lesion("", centre, (8, 8, 8)))
        assert (where.side, where.third) == (side, third)
        assert where.image_number == pytest.approx(scan.grid.to_voxels(centre)[2] + 1, abs=1.6)


@pytest.mark.parametrize("gap_mm", [0, 3, 8, 16])
def test_the_distance_to_the_pleura(chest, gap_mm):
    """At this level the phantom's right lung ends at x = -126.4."""
    where = located(chest, Lesion("", (-126.4 + 5 + gap_mm, 2, -20), (10, 10, 10)))
    assert where.pleura_mm == pytest.approx(gap_mm, abs=1.3)


def test_what_a_crop_cannot_show_is_empty(chest):
    where = located(scene([]), Lesion("", CENTRE, (8, 8, 8)))
    assert (where.side, where.third, where.pleura_mm) == ("", "", None)
    upper = Scan(chest.voxels[:, :, 90:], chest.grid.crop((slice(0, 352), slice(0, 248), slice(90, 168))).affine_lps)
    where = located(upper, Lesion("", (80, 0, 60), (8, 8, 8)))
    assert (where.side, where.third) == ("left", "")
