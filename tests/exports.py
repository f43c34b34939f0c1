"""DICOM series of every kind, and masks that are hard to write, written as our DICOM files."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from custom_nets.geometry import Patch, make_region
from lungct.bundle import Model
from lungct.results.dicom.files import write_dicom
from lungct.results.finding import Finding
from lungct.results.measure import measure
from lungct.scans.read import read_scan
from scenes import save_dicom, save_enhanced, scene

MODEL = Model("dig_cs_vnet", "0.1.0", "0123456789abcdef" * 4)
AXES = {
    "oblique": Rotation.from_euler("xyz", (20, -12, 31), degrees=True).as_matrix(),
    "tilted": np.array([[1, 0, 0], [0, np.cos(0.26), 0], [0, np.sin(0.26), 1]]),
    "flipped": np.diag([1.0, -1, 1]),
    "coronal": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
}
KINDS = ("plain", *AXES, "enhanced", "uneven")


def series_of(kind, folder, shape=(45, 39, 24), **options):
    """By default, its slices are not a whole number of bytes in a binary SEG."""
    scan = scene(shape=shape, axes=AXES.get(kind))
    if kind == "enhanced":
        save_enhanced(scan, folder / "ct.dcm")
    else:
        files = save_dicom(scan, folder, **options)
        for k in (5, 7, 13, 14) * (kind == "uneven"):
            files[k].unlink()
    return read_scan(folder)


def hard_masks(grid, seed):
    """Noise with holes, islands and corner contacts; one voxel; a mask with an empty slice; one in the last corner."""
    random, end = np.random.default_rng(seed), np.array(grid.shape)
    noise = ndimage.uniform_filter(random.random((18, 17, 6)), (1 + seed % 3, 1 + seed % 3, 1))
    rings = np.abs(np.indices((11, 11)) - 5).max(axis=0) % 2 == 1
    checks = np.indices((11, 11)).sum(axis=0) % 2 == 0
    blocks = (
        ((0, 0, 3), noise > np.quantile(noise, random.uniform(0.2, 0.6))),
        ((30, 4, random.integers(end[2])), np.ones((1, 1, 1), bool)),
        ((20, 18, 11), np.stack([rings, checks, checks & False, ~checks], axis=-1)),
        (end - (4, 3, 2), np.ones((4, 3, 2), bool)),
    )
    return [Patch(make_region(start, np.add(start, block.shape)), block).trimmed() for start, block in blocks]


def export(scan, masks, folder, ids=("left lung", "2", "größer\\links", "結節"), **fields):
    """Returns the findings and the notes."""
    fields = {"model": MODEL, **fields}
    findings = [
        Finding(ids[n], 2 * n + 1, "ok", mask=mask, measurements=measure(mask, scan), **fields)
        for n, mask in enumerate(masks)
    ]
    return findings, write_dicom(folder, scan, findings)


def places(points_lps, grid):
    """The voxels that points are the centres of, in order."""
    voxels = grid.to_voxels(points_lps)
    np.testing.assert_allclose(voxels, np.rint(voxels), atol=0.01)
    return sorted(np.rint(voxels).astype(int).tolist())
