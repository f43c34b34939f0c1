"""Outlines that other programs wrote, and lung masks, on real chests."""

import itertools

import pytest

from custom_nets.errors import InputError
from lungct.outlines.read import read_outlines
from lungct.training.labels import read_label
from scenes import overlap

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    ("name", "kind", "structure", "dice"),
    [("4D-Lung-113", "rtstruct", "Tumor*", 0.97), ("QIN-LSC-0049", "seg", "", 0.95)],
)
def test_a_tumour_drawn_on_the_original_series_lies_on_its_label(chests, name, kind, structure, dice):
    folder, scan = chests[0], chests[1][name]
    (tumour,) = read_outlines(folder / "outlines" / f"{name}.{kind}.dcm", scan, structure).nodules
    assert overlap(tumour.mask.on(scan.grid.whole), read_label(folder / "labels" / f"{name}.nii.gz", scan.grid)) > dice
    assert tumour.mask.values.sum() * scan.grid.voxel_mm3 == pytest.approx(tumour.drawn_mm3, abs=1.5)
    assert tumour.doubts == ()


def test_no_lung_or_trachea_is_measured(chests):
    folder, scans = chests
    masks = sorted(folder.glob("lungs/*"))
    assert len(masks) == 11
    for mask, value in itertools.product(masks, "123"):
        with pytest.raises(InputError, match="never measured"):
            read_outlines(mask, scans[mask.name.removesuffix(".nii.gz")], value)


def test_a_label_fits_its_own_scan_and_no_other(chests):
    folder, scans = chests
    counts = {"own": 0, "refused": 0, "review": 0}
    for name, other in itertools.product(scans, repeat=2):
        try:
            nodules = read_outlines(folder / "labels" / f"{name}.nii.gz", scans[other]).nodules
        except InputError as error:
            counts["refused"] += "another scan" in str(error)
        else:
            assert [bool(nodule.doubts) for nodule in nodules] == [name != other] * len(nodules), (name, other)
            counts["own" if name == other else "review"] += 1
    print(counts)
    assert (counts["own"], counts["refused"] + counts["review"]) == (14, 14 * 16)
    assert counts["review"] <= 4
