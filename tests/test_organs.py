"""A lung or a heart is never a nodule, on a simulated chest."""

import numpy as np
import pytest

from custom_nets.errors import InputError
from custom_nets.geometry import Grid
from custom_nets.scan import Scan
from drawings import ball, circle, save_label, save_rtstruct
from lungct.outlines.organs import judge
from lungct.outlines.read import read_outlines
from lungct.outlines.structure import Structure
from lungct.training.datalist import load_splits
from lungct.training.labels import read_nodules
from scenes import save, training_folder

GRID = Grid.centred((90, 66, 64), (0, 0, 0), np.eye(3) * 4)
#: Centre, diameters and HU, each painted over those before it.
PARTS = {
    "body": ((0, 0, 0), (340, 240, 2000), 20),
    "right": ((-80, 0, 0), (130, 180, 240), -820),
    "left": ((80, 0, 0), (130, 180, 240), -820),
    "heart": ((15, -35, -40), (120, 100, 100), 45),
    "spine": ((0, 75, 0), (36, 36, 900), 400),
    "trachea": ((0, 10, 80), (20, 20, 110), -960),
    "tumour": ((-85, 15, 20), (90, 100, 110), 35),
    "cavity": ((-85, 15, 20), (60, 70, 70), -950),
    "ground glass": ((90, 30, 50), (32, 32, 32), -620),
}


@pytest.fixture(scope="module")
def chest():
    hu, label = np.full(GRID.shape, -1000, np.int16), np.zeros(GRID.shape, np.uint8)
    for value, (centre, diameters, density) in enumerate(PARTS.values(), start=1):
        inside = ball(GRID, centre, diameters)
        hu[inside], label[inside] = density, value
    masks = {name: label == value for value, name in enumerate(PARTS, start=1)}
    masks["tumour"] |= masks.pop("cavity")
    return Scan(hu, GRID.affine_lps), masks


@pytest.mark.parametrize("organ", ["body", "right", "left", "heart", "spine", "trachea"])
def test_an_organ_with_no_name_is_refused(chest, organ, tmp_path):
    scan, masks = chest
    path = save_label(masks[organ], GRID, tmp_path / "mask.nii")
    with pytest.raises(InputError, match=r"never measured|more than nodules"):
        read_outlines(path, scan)
    with pytest.raises(InputError, match="labels more than nodules"):
        read_nodules({"label": path}, scan)


@pytest.mark.parametrize(("lesion", "least_ml"), [("tumour", 500), ("ground glass", 15)])
def test_a_large_tumour_with_a_cavity_and_ground_glass_pass(chest, lesion, least_ml, tmp_path):
    scan, masks = chest
    path = save_label(masks[lesion], GRID, tmp_path / "mask.nii")
    (nodule,) = read_outlines(path, scan).nodules
    assert (nodule.drawn_mm3 > 1000 * least_ml, nodule.doubts) == (True, ())
    assert np.array_equal(read_nodules({"label": path}, scan)[0], masks[lesion])


def test_a_value_picks_the_tumour_from_among_organs_but_never_a_lung(chest, tmp_path):
    scan, masks = chest
    path = save_label(masks["left"] + 2 * masks["heart"] + 3 * masks["tumour"], GRID, tmp_path / "mask.nii")
    with pytest.raises(
        InputError, match=r"--structure.* 2 \(.*like the heart\); 3 \(5\d\d.* mL\); 1 \(filled with air"
    ):
        read_outlines(path, scan)
    with pytest.raises(InputError, match="never measured"):
        read_outlines(path, scan, "1")
    assert read_outlines(path, scan, "3").nodules[0].mask.values.sum() == masks["tumour"].sum()


def test_a_lung_is_refused_under_a_tumours_name(chest, tmp_path):
    path = save_rtstruct(tmp_path / "rs.dcm", {"GTV": [circle((85, 20, z), 45) for z in range(-60, 60, 4)]})
    with pytest.raises(InputError, match="filled with air"):
        read_outlines(path, chest[0])


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("lesion", "GTV-1, GTVp, RUL-GTV, Tumor_c40, lung_nodules, LungTumour, chest wall nodule, GTV_lung, Rundherd"),
        ("organ", "Lung-Left, LungR, lung_upper_lobe_left, Lungs-GTV, Heart w/o tumor, SpinalCord_PRV, BODY, Herz"),
        ("doubtful", "PTV_lung, ITV, lymph node"),
        ("unknown", "Segment_1, Tissue, RUL, Patient 12"),
    ],
)
def test_what_a_name_says(chest, kind, names):
    kinds = {name: judge(Structure(1, lambda: None, name), chest[0]).kind for name in names.split(", ")}
    assert kinds == dict.fromkeys(kinds, kind)


def crops(out):
    return sorted(entry["patient"] for split in load_splits(out).values() for entry in split)


def test_prepare_takes_an_rtstruct_and_skips_a_lung_and_an_image_with_two_masks(nodules, chest, tmp_path):
    source, out, (scan, masks) = training_folder(tmp_path / "in", patients=3), tmp_path / "out", chest
    (source / "dataset.json").unlink()
    (source / "labels" / "p1_seg.nii.gz").write_bytes((source / "labels" / "p1.nii.gz").read_bytes())
    (source / "labels" / "p2.nii.gz").unlink()
    save_rtstruct(source / "labels" / "p2_rtstruct.dcm", {"GTV": [circle((0, 0, z), 4) for z in (-1, 0, 1)]})
    save(scan, source / "images" / "chest.nii")
    save_label(masks["left"], GRID, source / "labels" / "chest.nii")
    save(scan, source / "images" / "healthy.nii")
    save_label(np.zeros(GRID.shape), GRID, source / "labels" / "healthy.nii")
    assert "p1.nii.gz has 2 masks" in nodules("prepare", "masks", source, "--out", out, fails=True)
    nodules("prepare", "masks", source, "--out", out, "--skip-faulty")
    assert crops(out) == ["healthy", "p0", "p2"]  # A scan with no nodule is kept as a whole chest.
