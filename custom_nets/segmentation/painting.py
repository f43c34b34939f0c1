"""From masks to a label map."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from custom_nets.geometry import Patch, Region, make_region, region_bounds


def paint(masks: Sequence[Patch | None], region: Region) -> np.ndarray:
    """A region of the label map in which mask n, from 1, has the value n."""
    start, stop = region_bounds(region)
    # Zeroed pages that are never written take no memory, so this is cheap for any size of scan.
    labels = np.zeros(stop - start, dtype=np.uint8 if len(masks) < 256 else np.int16, order="F")
    for value, mask in enumerate(masks, start=1):
        if mask is None or mask.region[2].start >= stop[2] or mask.region[2].stop <= start[2]:
            continue
        low, high = np.clip(region_bounds(mask.region), start, stop)
        labels[make_region(low - start, high - start)][mask.on(make_region(low, high))] = value
    return labels
