"""Making sure that no voxel, and no nodule, is counted twice."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from custom_nets.geometry import Grid, Patch
from custom_nets.segmentation.nodule import Nodule


def separate(nodules: list[Nodule], grid: Grid) -> list[Nodule]:
    """Mark a nodule that repeats an earlier one, and give contested voxels to the nodule with the nearer centre."""
    result = list(nodules)
    for later in range(len(result)):
        for earlier in range(later):
            first, second = result[earlier].mask, result[later].mask
            if first is None or second is None:
                continue
            shared = Patch(second.region, second.values & first.on(second.region))
            if not shared.values.any():
                continue
            if shared.values.sum() >= 0.5 * min(first.values.sum(), second.values.sum()):
                # The larger outline stays, unless the two are much the same.
                kept, dropped = (later, earlier) if second.values.sum() > 2 * first.values.sum() else (earlier, later)
                note = f"the same nodule as {result[kept].prompt.id}"
                result[dropped] = replace(result[dropped], status="duplicate", mask=None, note=note)
                continue
            points = grid.to_world(shared.voxels())
            to_first, to_second = (
                np.linalg.norm(points - grid.to_world(mask.voxels().mean(axis=0)), axis=1) for mask in (first, second)
            )
            shared.values[shared.values] = to_first <= to_second
            second = Patch(second.region, second.values & ~shared.values)
            first = Patch(first.region, first.values & ~second.on(first.region))
            for index, mask, other in ((earlier, first, later), (later, second, earlier)):
                note = "; ".join(filter(None, (result[index].note, f"it touches {result[other].prompt.id}")))
                result[index] = replace(result[index], status="review", mask=mask.trimmed(), note=note)
    return result
