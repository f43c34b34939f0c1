import json

import numpy as np
import pytest

from custom_nets.geometry import Grid, Patch, make_region
from custom_nets.scan import Scan
from lungct.scans.read import read_volume
from lungct.training.datalist import load_splits
from lungct.training.dataset import NoduleDataset
from lungct.training.misses import point_off_nodule
from nodule_tools.phantom import Lesion
from nodule_tools.prepare.lidc_xml import parse
from nodule_tools.prepare.outlines import group_by_overlap, rasterise
from scenes import LESION, save, save_dicom, scene, training_folder, truth

UID = "1.2.826.0.1.3680043.8.498.1"


def square(low, high, z, inclusion=True):
    corners = [(low, low), (high, low), (high, high), (low, high)][: 1 if low == high else 4]
    edges = "".join(f"<edgeMap><xCoord>{x}</xCoord><yCoord>{y}</yCoord></edgeMap>" for x, y in corners)
    return f"<roi><imageZposition>{z}</imageZposition><inclusion>{str(inclusion).upper()}</inclusion>{edges}</roi>"


def xml(*readers):
    sessions = "".join(
        "<readingSession>"
        + "".join(f"<unblindedReadNodule>{rois}</unblindedReadNodule>" for rois in reader)
        + "</readingSession>"
        for reader in readers
    )
    header = f"<ResponseHeader><SeriesInstanceUid>{UID}</SeriesInstanceUid></ResponseHeader>"
    return f'<LidcReadMessage xmlns="http://www.nih.gov">{header}{sessions}</LidcReadMessage>'


def entries_of(folder):
    return [entry for split in load_splits(folder).values() for entry in split]


def label_sizes(folder):
    return [int((read_volume(entry["label"]).voxels == 1).sum()) for entry in entries_of(folder)]


@pytest.mark.parametrize(
    ("rois", "count"), [(square(10, 14, 1), 9), (square(13, 15, 1, False) + square(10, 18, 1), 40)]
)
def test_outlines_run_outside_the_nodule_and_exclusions_are_subtracted(rois, count):
    (annotation,) = parse(xml([rois, square(5, 5, 1)]).encode(), "a.xml").annotations
    mask = rasterise(annotation, Grid((20, 20, 3), np.eye(4)), {}, "a.xml")
    assert (mask.values.sum(), mask.voxels().min(axis=0).tolist()) == (count, [11, 11, 1])


def test_readers_masks_are_grouped_into_nodules():
    def bar(reader, start, stop):
        return reader, Patch(make_region((start, 0, 0), (stop, 1, 1)), np.ones((stop - start, 1, 1), bool))

    touching = [bar(0, 0, 10), bar(0, 10, 20), bar(1, 0, 12), bar(1, 12, 20)]
    in_pieces = [bar(0, 40, 60), bar(1, 40, 52), bar(1, 54, 60), bar(2, 80, 85)]
    sizes = [[mask.values.sum() for mask in group] for group in group_by_overlap(touching + in_pieces)]
    assert sizes == [[10, 12], [10, 8], [20, 18], [5]]


@pytest.fixture
def outlines(scan):
    """Three readers' squares of 25, 49 and 81 pixels on slice 4, and one reader's of 9 on slice 9."""
    z = scan.grid.to_world([(0, 0, 4), (0, 0, 9)])[:, 2]
    return xml([square(10, 16, z[0]), square(40, 44, z[1])], [square(9, 17, z[0])], [square(8, 18, z[0])])


def test_lidc(nodules, scan, outlines, tmp_path):
    save_dicom(scan, tmp_path / "in" / "P" / "study" / "series", SeriesInstanceUID=UID)
    assert "no annotation XML" in nodules("prepare", "lidc", tmp_path / "in", "--out", tmp_path / "out", fails=True)
    (tmp_path / "in" / "1.xml").write_text(outlines)
    nodules("prepare", "lidc", tmp_path / "in", "--out", tmp_path / "out")
    assert label_sizes(tmp_path / "out") == [49, 9]
    readers = read_volume(entries_of(tmp_path / "out")[0]["readers"]).voxels
    assert sorted((readers >> bit & 1).sum() for bit in range(3)) == [25, 49, 81]
    nodules("prepare", "lidc", tmp_path / "in", "--out", tmp_path / "out", "--min-readers", 2)
    assert label_sizes(tmp_path / "out") == [49]


def test_luna16_with_reversed_axes_and_lung_masks(nodules, scan, outlines, tmp_path):
    scan = Scan(scan.voxels, np.diag([-1, -1, 1, 1]) @ scan.affine_lps)
    save(scan, tmp_path / "in" / "subset0" / f"{UID}.mhd")
    lungs = np.zeros(scan.grid.shape, np.uint8)
    lungs[:30] = 3
    folder = save(Scan(lungs, scan.affine_lps), tmp_path / "in" / "seg-lungs-LUNA16" / f"{UID}.mhd").parent
    (tmp_path / "1.xml").write_text(outlines)
    table, header = tmp_path / "in" / "annotations.csv", "seriesuid,coordX,coordY,coordZ,diameter_mm\n"
    table.write_text(header + "{},{},{},{},5\n".format(UID, *scan.grid.to_world((13, 13, 4))))
    arguments = (
        "prepare",
        "luna16",
        tmp_path / "in",
        "--out",
        tmp_path / "out",
        "--xml",
        tmp_path,
        "--lung-masks",
        folder,
    )
    nodules(*arguments)
    assert label_sizes(tmp_path / "out") == [49]
    image = read_volume(entries_of(tmp_path / "out")[0]["image"]).voxels
    assert image[30:].max() == -1000 < image[:30].mean()
    table.write_text(header + f"{UID},0,0,0,5\n")
    assert "annotations.csv, line 2" in nodules(*arguments, fails=True)


def test_lndb(nodules, scan, tmp_path):
    save(scan, tmp_path / "in" / "data0" / "LNDb-0007.mhd")
    for reader, value, width in ((1, 2, 4), (2, 1, 6), (3, 1, 5)):
        mask = np.zeros(scan.grid.shape, np.uint8)
        mask[10 : 10 + width, 10:12, 5], mask[40:45, 40:45, 9] = value, 9
        save(Scan(mask, scan.affine_lps), tmp_path / "in" / "masks" / f"LNDb-0007_rad{reader}.mhd")
    table = 'LNDbID,RadID,RadFindingID,FindingID,Nodule\n7,"1,2,3","2,1,1",1,1\n7,1,9,2,0\n8,1,1,1,1\n'
    (tmp_path / "in" / "trainNodules_gt.csv").write_text(table)
    nodules("prepare", "lndb", tmp_path / "in", "--out", tmp_path / "out")
    assert label_sizes(tmp_path / "out") == [10]


def test_a_crops_label_keeps_its_neighbours_and_each_is_trained_on_once(nodules, tmp_path):
    lesions = [LESION, Lesion("", (-6, -10, 15), (8, 8, 8))]
    scan = scene(lesions)
    masks = [truth(lesion, scan.grid) for lesion in lesions]
    save(scan, tmp_path / "in" / "a.nii.gz")
    save(Scan((masks[0] + 2 * masks[1]).astype(np.uint8), scan.affine_lps), tmp_path / "in" / "a_mask.nii.gz")
    nodules("prepare", "masks", tmp_path / "in", "--out", tmp_path / "out")
    sizes, entries = [mask.sum() for mask in masks], entries_of(tmp_path / "out")
    counts = [np.bincount(read_volume(entry["label"]).voxels.ravel())[1:].tolist() for entry in entries]
    assert counts == [sizes, sizes[::-1]]
    dataset = NoduleDataset([{**entry, "ignore": []} for entry in entries], tmp_path / "cache")
    examples = [dataset.example(n) for n in range(len(dataset))]
    assert [(one.label.values.sum(), (one.labelled > 0).sum()) for one in examples] == [(n, sum(sizes)) for n in sizes]


def test_masks_are_split_by_patient(nodules, tmp_path):
    source = training_folder(tmp_path / "in", patients=8)
    (source / "dataset.json").unlink()
    (source / "patients.csv").write_text("image,patient\n" + "".join(f"p{n}.nii.gz,{n // 2}\n" for n in range(8)))
    nodules("prepare", "masks", source, "--out", tmp_path / "out")
    assert {name: len(members) for name, members in load_splits(tmp_path / "out").items()} == {
        "training": 4,
        "validation": 2,
        "testing": 2,
    }
    assert sorted(label_sizes(tmp_path / "out")) == sorted(
        read_volume(path).voxels.sum() for path in source.glob("labels/*")
    )


def test_a_crops_neighbour_is_never_taught_as_no_nodule(nodules, tmp_path):
    pair = [Lesion("", (x, 0, 0), (12, 12, 12)) for x in (-10, 10)]
    scan = scene(pair, (70, 50, 50), (1, 1, 1), (0, 0, 0))
    save(scan, tmp_path / "in" / "a.nii")
    save(Scan((scan.voxels > -400).astype(np.uint8), scan.affine_lps), tmp_path / "in" / "a_mask.nii")
    nodules("prepare", "masks", tmp_path / "in", "--out", tmp_path / "out")
    dataset, random = NoduleDataset(load_splits(tmp_path / "out")["training"], tmp_path), np.random.RandomState(0)
    assert len(dataset) == 2
    for example in map(dataset.example, range(2)):
        assert point_off_nodule(example, "tissue", random) is None
        assert point_off_nodule(example, "lung", random) is not None


def test_each_file_at_fault_is_named_and_nothing_looks_finished(nodules, scan, tmp_path):
    source, out = training_folder(tmp_path / "in"), tmp_path / "out"
    (source / "labels" / "p1.nii.gz").rename(source / "labels" / "q.nii.gz")
    message = nodules("prepare", "masks", source, "--out", out, fails=True)
    assert "p1.nii.gz has no mask" in message
    assert "q.nii.gz has no image" in message
    (source / "labels" / "q.nii.gz").rename(source / "labels" / "p1.nii.gz")
    (source / "images" / "p2.nii.gz").write_bytes(b"")
    save(scan, source / "images" / "p3.nii.gz")
    message = nodules("prepare", "masks", source, "--out", out, fails=True)
    assert "p2.nii.gz is empty" in message
    assert "p3.nii.gz is not on its image's grid" in message
    assert not (out / "dataset.json").exists()
    nodules("prepare", "masks", source, "--out", out, "--skip-faulty")
    assert len(entries_of(out)) == 4


def test_a_users_own_list_is_not_overwritten(nodules, data, tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps({"training": []}))
    assert "choose another --out" in nodules("prepare", "masks", data, "--out", tmp_path, fails=True)


def test_a_scan_missing_from_the_patients_table_is_really_skipped(nodules, tmp_path):
    source = training_folder(tmp_path / "in", patients=3)
    (source / "dataset.json").unlink()
    (source / "patients.csv").write_text("image,patient\np0,A\np1,B\n")
    nodules("prepare", "masks", source, "--out", tmp_path / "out", "--skip-faulty")
    assert sorted(entry["patient"] for entry in entries_of(tmp_path / "out")) == ["A", "B"]


def test_a_run_that_fails_leaves_the_earlier_data_set_as_it_was(nodules, scan, tmp_path):
    source, out = training_folder(tmp_path / "in", patients=3), tmp_path / "out"

    def contents():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    nodules("prepare", "masks", source, "--out", out)
    before = contents()
    (source / "images" / "p0.nii.gz").write_bytes((source / "images" / "p1.nii.gz").read_bytes())
    (source / "images" / "p2.nii.gz").write_bytes(b"")
    nodules("prepare", "masks", source, "--out", out, fails=True)
    assert contents() == before
    regrouped = (out / "dataset.json").read_text().replace("validation", "mine")
    (out / "dataset.json").write_text(regrouped)
    nodules("prepare", "masks", source, "--out", out, "--skip-faulty")
    assert (len(entries_of(out)), (out / "dataset.earlier-1.json").read_text()) == (2, regrouped)
