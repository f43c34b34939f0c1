"""A whole chest as training uses it: where its lungs are, and places that are no nodule."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from custom_nets.errors import InputError
from custom_nets.scan import Scan

#: Vessels up to twice this thick count as part of the lung.
CLOSING_MM = 5.0
LESION, IGNORED = 1, 2


@dataclass(frozen=True, eq=False)
class Chest:
    """A scan in which every nodule is labelled or ignored.

    Attributes:
        labelled: `LESION` or `IGNORED` on those, and zero elsewhere.
        depth: see `lung_depth`. A crop around a rejected finding is a `Chest` too, with none.
    """

    name: str
    scan: Scan
    labelled: np.ndarray
    depth: np.ndarray
    patient: str = ""


def lung_air(scan: Scan) -> np.ndarray:
    """The air of the lungs and airways, which the scan must show whole."""
    spacing = scan.grid.spacing_mm
    pieces, _ = ndimage.label(scan.tissue_hu(scan.grid.whole) < -400)
    sizes = np.bincount(pieces.ravel())
    # The air around the patient is what reaches the front, the back or a side.
    for axis in np.argsort(np.abs(scan.affine_lps[2, :3] / spacing))[:2]:
        sizes[np.unique(pieces.take((0, -1), axis))] = 0
    sizes[0] = 0
    if sizes.max() * scan.grid.voxel_mm3 < 2e5:
        raise InputError("it is listed as a whole chest, but shows no whole lung")
    return np.asarray((sizes > 0.1 * sizes.max())[pieces])


def lung_depth(scan: Scan) -> np.ndarray:
    """Each voxel's depth in the lungs and airways, in tenths of a millimetre. It is negative outside them."""
    spacing = scan.grid.spacing_mm
    near_air = ndimage.distance_transform_edt(~lung_air(scan), spacing) <= CLOSING_MM
    depth = ndimage.distance_transform_edt(near_air, spacing) - ndimage.distance_transform_edt(~near_air, spacing)
    return np.asarray(np.rint(10 * (depth - CLOSING_MM)), dtype=np.int16)


def random_voxels(chest: Chest, kind: str, random: np.random.RandomState) -> np.ndarray:
    """A few voxels of one kind, and perhaps none.

    The kinds are "air", "lung", the lung's "surface", "vessel" (dense, in the lung), "border" (dense, just outside it),
    "body" (dense, anywhere outside it), two that start nearest the middle of the chest, "hilum" and "airway", and
    "medial", the surface nearest the midline, against the heart, the aorta and the spine.
    """
    voxels = (random.rand(1500, 3) * chest.depth.shape).astype(int)
    depth_mm, dense = chest.depth[*voxels.T] / 10, chest.scan.voxels[*voxels.T] > -400
    voxels = voxels[
        {
            "air": ~dense,
            "airway": (depth_mm > 0) & (chest.scan.voxels[*voxels.T] < -930),
            "lung": depth_mm > 0,
            "surface": (depth_mm > 0) & (depth_mm < 6),
            "medial": (depth_mm > 0) & (depth_mm < 12),
            "vessel": dense & (depth_mm > 1.5),
            "border": dense & (depth_mm > -12) & (depth_mm <= 1.5),
            "hilum": dense & (depth_mm > -4),
            "body": dense & (depth_mm < 0),
        }[kind]
    ]
    if kind in ("hilum", "airway", "medial"):
        offsets = (voxels - np.array(chest.depth.shape) / 2) @ chest.scan.affine_lps[:3, :3].T
        offsets *= (1, 0.2, 0.2) if kind == "medial" else 1
        voxels = voxels[np.argsort(np.linalg.norm(offsets, axis=1) * random.uniform(1, 1.6, len(voxels)))]
    return voxels
