"""Whether the scan shows all of a nodule."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from custom_nets.geometry import Patch, lps_order, region_bounds
from custom_nets.scan import AIR_HU, NO_DATA_BELOW_HU, Scan

CUT_OFF = "part of it may be missing"


def coverage_notes(scan: Scan, mask: Patch) -> list[str]:
    """The reasons, if any, why part of a trimmed mask's nodule may be missing from the scan."""
    start, stop = region_bounds(mask.region)
    at_edge, upright = (start == 0) | (stop == scan.grid.shape), lps_order(scan.grid)[0][2]
    notes = []
    if at_edge[upright]:
        notes.append(f"the nodule reaches the end of the scan, so {CUT_OFF}")
    if np.delete(at_edge, upright).any() or _beside_padding(scan, mask, upright):
        notes.append(f"the nodule reaches the edge of the field of view, so {CUT_OFF}")
    # A nodule that is on the last slice before a gap may go on into it.
    if any(start[2] < above + 0.5 and stop[2] - 1 > below - 0.5 for below, above in scan.info.gaps):
        notes.append("a gap or seam between slices runs through the nodule, so its outline there is a guess")
    return notes


def _beside_padding(scan: Scan, mask: Patch, upright: int) -> bool:
    start, stop = region_bounds(mask.region)
    region = scan.grid.clip(start - 2, stop + 2)
    hu, near = scan.hu(region), ndimage.binary_dilation(mask.on(region), iterations=2)
    if not (hu[near] >= NO_DATA_BELOW_HU).all():
        return True
    # Some scanners fill the corners of a square slice, outside their round field of view, with plain air.
    width, other = np.delete(scan.grid.shape, upright)
    offsets = np.delete(Patch(region, near).voxels(), upright, axis=1) - (width - 1) / 2
    corners = hu[near][np.linalg.norm(offsets, axis=1) > width / 2 + 1]
    return bool(width == other >= 256 and corners.size and (corners <= AIR_HU).all())
