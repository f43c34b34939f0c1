"""Making sure that no voxel, and no nodule, is counted twice, whatever the order of the prompts."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from custom_nets.geometry import Grid, Patch
from custom_nets.segmentation.nodule import Nodule

#: Ids change, as findings are numbered, tracked or named. So the first has none, and a save puts the second's right.
TOUCHES, SAME_AS = "it touches another nodule", "the same nodule as "


def _shared(first: Patch, second: Patch) -> Patch:
    return Patch(first.region, first.values & second.on(first.region))


def separate(nodules: list[Nodule], grid: Grid) -> list[Nodule]:
    """Mark a nodule that repeats another, and give contested voxels to the nodule with the nearer centre."""
    masks = {n: nodule.mask for n, nodule in enumerate(nodules) if nodule.mask is not None}
    if len(masks) < 2:
        return nodules
    centres = {n: grid.to_world(mask.voxels().mean(axis=0)) for n, mask in masks.items()}
    sizes = {n: int(mask.values.sum()) for n, mask in masks.items()}

    def rank(n: int) -> tuple[float, ...]:
        """Of two prompts on one nodule, the more corrected one counts, or else the more central."""
        prompt = nodules[n].prompt
        corrections = len(prompt.include_lps) + len(prompt.exclude_lps)
        return -corrections, float(np.linalg.norm(centres[n] - prompt.point_lps)), *prompt.point_lps

    def meet(a: int, b: int) -> bool:
        return all(s.start < t.stop and t.start < s.stop for s, t in zip(masks[a].region, masks[b].region, strict=True))

    result, pairs = list(nodules), [pair for pair in combinations(sorted(masks, key=rank), 2) if meet(*pair)]
    for a, b in pairs:
        if a in masks and b in masks and _shared(masks[a], masks[b]).values.sum() >= 0.5 * min(sizes[a], sizes[b]):
            # The larger outline stays, unless the two are much the same.
            kept, dropped = (b, a) if sizes[b] > 2 * sizes[a] and rank(b)[0] <= rank(a)[0] else (a, b)
            note = SAME_AS + nodules[kept].prompt.id
            result[dropped] = replace(nodules[dropped], status="duplicate", mask=None, note=note)
            del masks[dropped]
    touching: set[int] = set()
    for a, b in pairs:
        if a in masks and b in masks and (shared := _shared(masks[a], masks[b])).values.any():
            points = grid.to_world(shared.voxels())
            to_a, to_b = (np.linalg.norm(points - centres[n], axis=1) for n in (a, b))
            shared.values[shared.values] = to_a > to_b
            masks[a] = Patch(masks[a].region, masks[a].values & ~shared.values)
            masks[b] = Patch(masks[b].region, masks[b].values & ~masks[a].on(masks[b].region))
            touching |= {a, b}
    for n in touching:
        result[n] = replace(result[n], mask=masks[n].trimmed()).doubted(TOUCHES)
    return result
