"""Refusing what cannot be a CT of the lungs in millimetres and Hounsfield units."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from custom_nets.errors import InputError
from custom_nets.scan import NO_DATA_BELOW_HU, Scan

MAX_VOXELS = 8 * 1024**3
#: Every scan with any lung or air in it has values below this.
LUNG_BELOW_HU = -700
#: No two lungs together are wider than this, or flatter than this share of their width.
MAX_LUNGS_WIDTH_MM, MIN_LUNGS_HEIGHT = 380, 0.55


class SeriesChoiceError(InputError):
    """A folder holds several scans. `options` describes each by its label, in words that may identify a patient."""

    def __init__(self, message: str, options: dict[str, str]) -> None:
        super().__init__(message)
        self.options = options


def check_shape(shape: Sequence[int], name: object) -> None:
    """Refuse a header before its voxels are read."""
    size = " x ".join(map(str, shape))
    if len(shape) < 3 or any(n != 1 for n in shape[3:]) or min(shape) < 1:
        raise InputError(f"{name} is not one 3D scan: its size is {size}")
    if math.prod(int(n) for n in shape) > MAX_VOXELS:
        raise InputError(f"{name} claims {size} voxels, more than the limit of {MAX_VOXELS:,}")


def check_geometry(scan: Scan, name: object) -> None:
    spacing = scan.grid.spacing_mm
    if not np.isfinite(scan.affine_lps).all() or scan.grid.voxel_mm3 < 0.1 * spacing.prod() or spacing.min() == 0:
        raise InputError(f"{name} has no usable geometry: its affine is {scan.affine_lps[:3].round(4).tolist()}")
    if spacing.min() < 0.04 or spacing.max() > 20:
        raise InputError(f"{name} has voxels of {spacing.round(5).tolist()} mm, outside the limits of 0.04 to 20 mm")


def check_ct(scan: Scan, name: object, may_be_flat: bool = False) -> None:
    """Reads a small sample of the voxels, whatever the scan's size. A crop for training `may_be_flat`."""
    check_geometry(scan, name)
    if min(scan.grid.shape) == 1 and not may_be_flat:
        raise InputError(f"{name} holds a single slice, not a 3D scan")
    _check_values(_sample(scan, 40)[0], name)
    if np.allclose(scan.grid.spacing_mm, 1, atol=1e-5):
        _check_proportions(scan, name)


def _sample(scan: Scan, count: int) -> tuple[np.ndarray, np.ndarray]:
    """About `count` voxels along each axis, and the strides between them."""
    strides = np.maximum(np.array(scan.grid.shape) // count, 1)
    x, y, z = (slice(None, None, int(stride)) for stride in strides)
    return scan.hu((x, y, z)), strides


def _check_values(sample: np.ndarray, name: object) -> None:
    sample = sample[np.isfinite(sample)]
    if sample.size == 0:
        raise InputError(f"{name} is not in Hounsfield units (HU): its values are NaN")

    def share(low: float, high: float) -> float:
        return float(((sample > low) & (sample < high)).mean())

    measured = sample[sample >= NO_DATA_BELOW_HU]
    lowest = measured.min() if measured.size else math.inf
    if LUNG_BELOW_HU < lowest < -50 and (measured == lowest).mean() > 0.02:
        raise InputError(
            f"{name} is not in Hounsfield units (HU) below {lowest:g}: it was clipped to a window, and the lung is "
            "gone. Use the CT as it was before any window"
        )
    # Padding moves with a shift, and can land where air should be. Soft tissue is then near 1,024, and no lung is seen.
    raised = share(900, 1150) > 0.1 and share(-950, -300) < 0.01
    # Padding is one value or two, where lung that was shifted down has many.
    deep = np.sort(np.unique(sample[sample < -1200], return_counts=True)[1])
    lowered = deep[:-2].sum() / sample.size > max(0.05, share(-200, 200)) or (deep.size and sample.max() < -700)
    if lowest > LUNG_BELOW_HU or raised or lowered:
        raise InputError(
            f"{name} is not in Hounsfield units (HU): its values run from {sample.min():g} to {sample.max():g}, "
            "where air should be -1000 and water 0. Use the CT as it was before any scaling or shift"
        )


def lungs_extent(scan: Scan, across: int) -> tuple[float, float] | None:
    """In voxels, the width of the air inside the body and its height, which is infinite if the scan cuts it off."""
    sample, strides = _sample(scan, 64)
    air, strides = np.moveaxis(~(sample > -500), across, 2), np.append(np.delete(strides, across), strides[across])
    in_plane = ndimage.generate_binary_structure(2, 1)[:, :, None]
    pieces, count = ndimage.label(ndimage.binary_fill_holes(~air, in_plane) & air)
    sizes = np.bincount(pieces.ravel())[1:]
    if not count or sizes.max() < 0.01 * air.size:
        return None
    lungs = np.isin(pieces, 1 + np.flatnonzero(sizes > 0.3 * sizes.max()))
    width = max(np.ptp(np.flatnonzero(lungs.any(axis=(1 - n, 2)))) * strides[n] for n in (0, 1))
    areas = lungs.sum(axis=(0, 1))
    whole = max(areas[0], areas[-1]) < 0.1 * areas.max()
    return float(width), float(np.count_nonzero(areas) * strides[2]) if whole else math.inf


def _check_proportions(scan: Scan, name: object) -> None:
    """A file whose spacing was lost reads 1 x 1 x 1, as does one that was resampled. Only the chest in it can tell."""
    shape = scan.grid.shape
    for across in (2, 1, 0):
        if tuple(np.delete(shape, across)) in ((512, 512), (768, 768), (1024, 1024)):
            width, height = lungs_extent(scan, across) or (0, math.inf)
            if width > MAX_LUNGS_WIDTH_MM or height < MIN_LUNGS_HEIGHT * width:
                size = f"{width:.0f} mm wide" + (f" and {height:.0f} mm tall" if height < math.inf else "")
                raise InputError(
                    f"{name} seems to have lost its spacing: with voxels of 1 x 1 x 1 mm the lungs would be {size}, "
                    "which are impossible proportions. Convert it again from the original"
                )
            return
