import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation

from custom_nets.errors import InputError
from custom_nets.geometry import RAS_LPS, Grid, make_affine, make_region
from custom_nets.scan import Scan
from drawings import ball, circle, save_label, save_rtstruct, save_seg, save_slicer
from lungct.outlines.choice import EmptyMaskError
from lungct.outlines.read import list_structures, read_outlines, read_values
from lungct.scans.read import read_scan
from scenes import CENTRE, LESION, ORIENTATIONS, overlap, reoriented, save, save_dicom, scene, truth

ELSEWHERE = (-6.0, -4.0, 18.0)


def only(path, scan, structure=""):
    (nodule,) = read_outlines(path, scan, structure).nodules
    return nodule


def voxels(nodule, scan):
    return nodule.mask.on(scan.grid.whole)


def volume(nodule, scan):
    return nodule.mask.values.sum() * scan.grid.voxel_mm3


def cylinder(radius, heights, centre=CENTRE):
    return [circle((*centre[:2], z), radius) for z in heights]


@pytest.fixture(scope="module")
def lesion(scan):
    return truth(LESION, scan.grid)


@pytest.fixture(scope="module")
def dicom(tmp_path_factory):
    """Its frames are not a whole number of bytes in a binary SEG."""
    files = save_dicom(scene(shape=(45, 39, 24)), tmp_path_factory.mktemp("ct"))
    return files, read_scan(files[0].parent)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
def test_a_label_map_in_any_axis_order_keeps_its_voxels(scan, lesion, suffix, tmp_path):
    for order, flips in ORIENTATIONS[:: 1 if suffix == ".nii.gz" else 11]:
        label = reoriented(Scan(lesion.astype(np.uint8) * 255, scan.affine_lps), order, flips)
        nodule = only(save(label, tmp_path / f"mask{suffix}"), scan)
        assert (nodule.name, nodule.number, nodule.doubts) == ("255", 255, ())
        assert np.array_equal(voxels(nodule, scan), lesion)


@pytest.mark.parametrize("seed", range(12))
def test_on_any_other_grid_the_volume_is_kept_to_half_a_voxel(scan, lesion, seed, tmp_path):
    random = np.random.default_rng(seed)
    spacing = random.uniform(0.4, 2.2, 3)
    axes = (Rotation.random(random_state=seed).as_matrix() if seed % 2 else np.eye(3)) * spacing
    grid = Grid.centred(tuple((22 / spacing).astype(int)), CENTRE + random.uniform(-1, 1, 3), axes)
    drawn = truth(LESION, grid)
    nodule = only(save_label(drawn, grid, tmp_path / "mask.nii"), scan)
    assert nodule.drawn_mm3 == pytest.approx(drawn.sum() * grid.voxel_mm3)
    assert abs(volume(nodule, scan) - nodule.drawn_mm3) <= 0.501 * scan.grid.voxel_mm3
    assert overlap(voxels(nodule, scan), lesion) > 0.9


def test_a_speck_between_the_scans_voxels_is_not_lost(scan, tmp_path):
    grid = Grid.centred((5, 5, 5), scan.grid.to_world((30.5, 20.5, 10.5)), np.eye(3) * 0.2)
    nodule = only(save_label(ball(grid, grid.to_world((2, 2, 2)), 0.1), grid, tmp_path / "mask.nii"), scan)
    assert np.abs(nodule.mask.voxels() - (30.5, 20.5, 10.5)).tolist() == [[0.5, 0.5, 0.5]]


def test_values_and_distant_pieces_are_nodules(scan, lesion, tmp_path):
    other, path = ball(scan.grid, ELSEWHERE, 6), tmp_path / "mask.nii"
    for label, names in ((lesion | other, {"1-1", "1-2"}), (7 * lesion + 3 * other, {"3", "7"})):
        nodules = read_outlines(save_label(label, scan.grid, path), scan).nodules
        assert {nodule.name for nodule in nodules} == names
        assert sorted(nodule.mask.values.sum() for nodule in nodules) == [other.sum(), lesion.sum()]


def test_the_values_of_a_cropped_mask_are_read_as_they_are(scan, lesion, tmp_path):
    drawn, region = lesion | ball(scan.grid, ELSEWHERE, 6), make_region((5, 10, 2), (60, 58, 28))
    masks = read_values(save_label(4 * drawn[region], scan.grid.crop(region), tmp_path / "mask.nii"), scan.grid)
    assert list(masks) == [4]
    assert np.array_equal(masks[4].on(scan.grid.whole), drawn)


def test_touching_nodules_of_a_finer_grid_keep_their_volumes_and_share_no_voxel(scan, tmp_path):
    grid = Grid.centred((40, 40, 40), CENTRE, np.eye(3) * 0.45)
    label = truth(LESION, grid) * (1 + (np.indices(grid.shape).sum(axis=0) > 58))
    first, second = read_outlines(save_label(label, grid, tmp_path / "mask.nii"), scan).nodules
    assert not (voxels(first, scan) & voxels(second, scan)).any()
    for value, nodule in ((1, first), (2, second)):
        assert volume(nodule, scan) == pytest.approx((label == value).sum() * grid.voxel_mm3, abs=0.5)


@pytest.mark.parametrize("form", ["layers", "a layer each", "one layer"])
def test_slicers_segmentation_with_names_and_a_cropped_extent(scan, lesion, form, tmp_path):
    region, margin = make_region((20, 10, 8), (60, 45, 28)), ball(scan.grid, CENTRE, 20)
    layers, segments = {
        "layers": ([margin, 2 * lesion], [{"Layer": 0, "LabelValue": 1}, {"Layer": 1, "LabelValue": 2}]),
        "a layer each": ([margin, lesion], [{}, {}]),
        "one layer": ([margin * 1 + lesion * 4], [{"Layer": 0, "LabelValue": 1}, {"Layer": 0, "LabelValue": 5}]),
    }[form]
    segments = [{**fields, "Name": name} for fields, name in zip(segments, ("Left lung", "Knötchen"), strict=True)]
    path = save_slicer(tmp_path / "a.seg.nrrd", [one[region] for one in layers], scan.grid.crop(region), segments)
    with pytest.raises(
        InputError, match=r"--structure.*2 'Knötchen' \(0.79\d* mL\); 1 'Left lung' \(named as an organ"
    ):
        read_outlines(path, scan)
    assert np.array_equal(voxels(only(path, scan, "knötchen"), scan), lesion)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_seg_of_each_type_keeps_its_voxels_with_its_frames_shuffled(dicom, kind, tmp_path):
    files, scan = dicom
    masks = [truth(LESION, scan.grid), ball(scan.grid, (0, -8, 18), 6)]
    pixels = np.stack(masks, axis=-1) * 0.6 + 0.2 if kind == "FRACTIONAL" else (masks[0] + 2 * masks[1]).astype("u1")
    order = np.random.default_rng(0).permutation(len(files))
    path = save_seg(tmp_path / "seg", [files[k] for k in order], pixels[:, :, order], ["Mass", "Nodule 2"], kind)
    nodules = read_outlines(path, scan).nodules
    assert [nodule.name for nodule in nodules] == ["Mass", "Nodule 2"]
    assert all(np.array_equal(voxels(nodule, scan), mask) for nodule, mask in zip(nodules, masks, strict=True))


@pytest.mark.parametrize(("spacing", "slices"), [(None, slice(13, 14)), (None, slice(None)), (0.5, slice(None))])
def test_a_segs_slice_thickness_and_a_wrong_spacing_do_not_change_its_volume(dicom, spacing, slices, tmp_path):
    (files, scan), drawn = dicom, np.zeros(dicom[1].grid.shape, bool)
    drawn[:, :, slices] = truth(LESION, scan.grid)[:, :, slices]
    seg = pydicom.dcmread(save_seg(tmp_path / "seg.dcm", files, drawn, ["a"]))
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = spacing
    seg.save_as(tmp_path / "seg.dcm")
    assert np.array_equal(voxels(only(tmp_path / "seg.dcm", scan), scan), drawn)


def test_occupancy_counts_as_part_of_a_voxel(dicom, tmp_path):
    files, scan = dicom
    pixels = (0.6 * truth(LESION, scan.grid) + 0.4 * ball(scan.grid, CENTRE, 8))[..., None]
    path = save_seg(tmp_path / "seg.dcm", files, pixels, ["a"], "FRACTIONAL", fractional_type="OCCUPANCY")
    assert only(path, scan).mask.values.sum() == round(pixels.sum())


def test_a_seg_of_a_tilted_series_lies_where_its_frames_do(scan, lesion, tmp_path):
    tilted = scene(axes=np.array([[1, 0, 0], [0, 0.94, 0], [0, -0.342, 1]]))
    drawn = truth(LESION, tilted.grid)
    nodule = only(save_seg(tmp_path / "seg.dcm", save_dicom(tilted, tmp_path / "ct"), drawn, ["a"]), scan)
    assert volume(nodule, scan) == pytest.approx(drawn.sum() * tilted.grid.voxel_mm3, rel=0.002)
    assert overlap(voxels(nodule, scan), lesion) > 0.93


@pytest.mark.parametrize("step", [0.6, 1.5, 2.5])
@pytest.mark.parametrize("axes", [(0, 1), (1, 2)])
def test_contours_of_a_sphere_on_any_planes_give_its_volume(scan, step, axes, tmp_path):
    across = np.eye(3)[3 - sum(axes)]
    contours = [circle(CENTRE + d * across, np.sqrt(49 - d**2), axes) for d in np.arange(-6.7, 7, step)]
    nodule = only(save_rtstruct(tmp_path / "rs.dcm", {"GTV-1": contours[::-1], "Isocentre": [[CENTRE]]}), scan)
    assert volume(nodule, scan) == pytest.approx(4 / 3 * np.pi * 7**3, rel=0.02)
    assert overlap(voxels(nodule, scan), ball(scan.grid, CENTRE, 14)) > 0.93


def test_two_lone_contours_are_a_slice_thick_each(scan, tmp_path):
    path = save_rtstruct(tmp_path / "rs.dcm", {"GTV": [circle(CENTRE, 4), circle((0, -10, 22), 4)]})
    volumes = [volume(nodule, scan) for nodule in read_outlines(path, scan).nodules]
    assert volumes == pytest.approx([np.pi * 16 * 1.5] * 2, rel=0.01)


def test_contours_on_uneven_slices_fill_the_gaps(scan, tmp_path):
    path = save_rtstruct(tmp_path / "rs.dcm", {"GTV": cylinder(5, [26, 28, 30, 33, 35])})
    assert volume(only(path, scan), scan) == pytest.approx(np.pi * 25 * 11, rel=0.005)


def test_outlines_on_a_series_with_a_missing_slice_bridge_the_gap(scan, lesion, tmp_path):
    files, kept = save_dicom(scan, tmp_path / "ct"), np.arange(32) != 18
    files.pop(18).unlink()
    gapped, heights = read_scan(tmp_path / "ct"), [scan.grid.to_world((0, 0, k))[2] for k in (16, 17, 19, 20)]
    nodule = only(save_rtstruct(tmp_path / "rs.dcm", {"GTV": cylinder(5, heights)}), gapped)
    assert volume(nodule, gapped) == pytest.approx(np.pi * 25 * 7.5, rel=0.005)
    nodule = only(save_seg(tmp_path / "seg.dcm", files, lesion[:, :, kept], ["a"]), gapped)
    assert overlap(voxels(nodule, gapped), lesion) > 0.98


@pytest.mark.parametrize(
    ("rings", "area"),
    [
        (lambda c: [circle(c, 3), circle(c, 8)], 64 - 9),
        (lambda c: [circle(c, 2), circle(c, 8), circle(c, 4)], 64 - 16 + 4),
        (lambda c: [np.vstack([circle(c, 8), circle(c, 8)[:1], circle(c, 3)[:1], circle(c, 3)[::-1]])], 64 - 9),
        (lambda c: [circle(c, 5), circle(c, 5)], 25),
        (lambda c: [circle(c, 5), circle(np.add(c, (5, 0, 0)), 5)], 50 - 25 * 0.391),
    ],
    ids=["hole", "island", "keyhole", "repeated", "overlapping"],
)
def test_nested_contours_are_holes(scan, rings, area, tmp_path):
    contours = [ring for k in range(15, 20) for ring in rings((*CENTRE[:2], scan.grid.to_world((0, 0, k))[2]))]
    nodule = only(save_rtstruct(tmp_path / "rs.dcm", {"GTV": contours}), scan)
    assert volume(nodule, scan) == pytest.approx(np.pi * area * 7.5, rel=0.01)


def test_structures_are_listed_and_picked(scan, tmp_path):
    rois = {
        "Lung_L": cylinder(15, [28, 31, 34]),
        "Heart": cylinder(4, [16, 19], ELSEWHERE),
        "Lungs-GTV": cylinder(15, [28, 31]),
        "PTV": cylinder(9, [28, 31, 34]),
        "GTV 1": cylinder(5, [28, 31, 34]),
        "Lung tumour": cylinder(3, [16], ELSEWHERE),
    }
    path = save_rtstruct(tmp_path / "rs.dcm", rois)
    assert [line.split(" (")[0] for line in list_structures(path, scan)[-2:]] == ["15 'GTV 1'", "16 'Lung tumour'"]
    for wanted, names in (("gtv 1", ["GTV 1"]), ("15", ["GTV 1"]), ("GTV*,16", ["GTV 1", "Lung tumour"])):
        assert [nodule.name for nodule in read_outlines(path, scan, wanted).nodules] == names
    assert "planning volume" in only(path, scan, "PTV").doubts[0]
    for wanted, message in (
        ("", "Pick with --structure.*'GTV 1'.*'Heart'"),
        ("GTV 2", "no structure 'GTV 2'.*'GTV 1'"),
        ("PTV,GTV 1", "outlines one place twice"),
        *((organ, "never measured") for organ in ("Lung_L", "Heart", "Lungs-GTV", "*")),
    ):
        with pytest.raises(InputError, match=message):
            read_outlines(path, scan, wanted)


def test_other_uids_are_a_doubt_and_another_patient_is_an_error(dicom, tmp_path):
    (files, scan), path = dicom, tmp_path / "rs.dcm"
    header, on_lesion = pydicom.dcmread(files[0]), {"GTV": cylinder(4, [29.5, 31, 32.5])}
    assert not only(save_rtstruct(path, on_lesion, FrameOfReferenceUID=header.FrameOfReferenceUID), scan).doubts
    same_patient = {"FrameOfReferenceUID": "1.2.3", "PatientID": header.PatientID}
    assert "another series" in only(save_rtstruct(path, on_lesion, **same_patient), scan).doubts[0]
    with pytest.raises(InputError, match=r"another scan.*no nodule"):
        only(save_rtstruct(path, {"GTV": cylinder(3, [17, 18.5], (0, -8))}, **same_patient), scan)
    with pytest.raises(InputError, match="another patient") as raised:
        only(save_rtstruct(path, on_lesion, FrameOfReferenceUID="1.2.3", PatientID="Somebody"), scan)
    assert header.PatientID not in str(raised.value)
    assert "Somebody" not in str(raised.value)


def test_a_mask_of_another_scan_or_frame_is_refused(scan, lesion, tmp_path):
    for affine, message in (
        (RAS_LPS @ scan.affine_lps, "outside the scan.*RAS and LPS exchanged"),
        (make_affine(np.eye(3), (0, 0, 0)), "outside the scan"),
        (scan.affine_lps + np.eye(4, k=3) * -17, "shows no nodule"),
    ):
        with pytest.raises(InputError, match=f"another scan or frame.*{message}"):
            only(save(Scan(lesion.astype(np.uint8), affine), tmp_path / "mask.nii"), scan)
    (doubt,) = only(save_label(ball(scan.grid, ELSEWHERE, 8), scan.grid, tmp_path / "mask.nii"), scan).doubts
    assert "nothing in the outline stands out" in doubt


def test_an_outline_that_leaves_the_scan_says_so(scan, lesion, tmp_path):
    region = make_region((0, 0, 0), (72, 60, 20))
    part = Scan(scan.voxels[region], scan.affine_lps)
    nodule = only(save_label(lesion, scan.grid, tmp_path / "mask.nii"), part)
    assert np.array_equal(voxels(nodule, part), lesion[region])
    assert nodule.doubts[0].startswith(f"{1 - lesion[region].sum() / lesion.sum():.0%} of the outline is beyond")


def test_files_that_hold_no_outline_are_named(dicom, tmp_path):
    files, scan = dicom
    for path in (
        save_label(np.zeros(scan.grid.shape), scan.grid, tmp_path / "zero.nii"),
        save_rtstruct(tmp_path / "none.dcm", {"GTV": []}),
    ):
        with pytest.raises(EmptyMaskError, match=f"{path.name} is empty"):
            read_outlines(path, scan)
    speckle = (np.indices((40, 40, 40)) % 2).all(axis=0)
    (tmp_path / "notes.txt").write_text("not a mask")
    for path, message in (
        (files[0], "modality CT"),
        (files[0].parent, "is a folder"),
        (tmp_path / "notes.txt", "notes.txt"),
        (tmp_path / "missing.nii", "does not exist"),
        (save(scan, tmp_path / "ct.nii"), "is not a mask"),
        (save_label(np.ones((9, 9, 9)), Grid.centred((9, 9, 9), CENTRE, np.eye(3) / 1000), tmp_path / "m.nii"), "0.04"),
        (save_label(speckle, Grid.centred(speckle.shape, CENTRE, np.eye(3) / 2), tmp_path / "n.nii"), "n.nii.*pieces"),
    ):
        with pytest.raises(InputError, match=message):
            read_outlines(path, scan)


def test_a_file_that_is_cut_short_is_never_a_smaller_nodule(dicom, tmp_path):
    files, scan = dicom
    lesion = truth(LESION, scan.grid)
    for path in (
        save_seg(tmp_path / "seg.dcm", files, lesion, ["a"]),
        save_rtstruct(tmp_path / "rs.dcm", {"GTV": cylinder(4, [28, 29.5, 31, 32.5])}),
        save_slicer(tmp_path / "a.seg.nrrd", [lesion, lesion * 0], scan.grid, [{"Name": "a"}]),
    ):
        whole = path.read_bytes()
        for share in (0.1, 0.5, 0.8, 0.95):
            path.write_bytes(whole[: int(len(whole) * share)])
            with pytest.raises(InputError, match=path.name):
                read_outlines(path, scan)
