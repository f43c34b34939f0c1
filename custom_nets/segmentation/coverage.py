"""Whether the scan shows all of a nodule."""

from __future__ import annotations

from custom_nets.geometry import Patch, region_bounds
from custom_nets.scan import Scan


def coverage_notes(scan: Scan, mask: Patch) -> list[str]:
    """The reasons, if any, why part of a trimmed mask's nodule may be missing from the scan."""
    start, stop = region_bounds(mask.region)
    if (start == 0).any() or (stop == scan.grid.shape).any():
        return ["the nodule reaches the end of the scan, so part of it may be missing"]
    return []
