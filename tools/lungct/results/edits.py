"""Taking over what a person did to a result's mask file in another program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, Patch
from lungct.outlines.read import read_values
from lungct.results.finding import Finding, distinct, same_voxels, shared_voxels

MAX_VALUE = 32767


def read_drawn(path: Path, grid: Grid) -> dict[int, Patch]:
    """The voxels of each value in a mask file, on the scan's grid. An editor may have cropped or turned the file."""
    drawn = read_values(path, grid)
    if max(drawn, default=0) > MAX_VALUE:
        raise InputError(f"{path} has values above {MAX_VALUE}")
    return drawn


def same_grid(first: Path, second: Path) -> bool:
    one, other = (cast(nib.Nifti1Image, nib.load(path)) for path in (first, second))
    return one.shape == other.shape and np.allclose(one.affine, other.affine, atol=1e-3)


def with_edits(findings: Sequence[Finding], drawn: dict[int, Patch]) -> tuple[Finding, ...]:
    """The findings as the mask file now has them. Some editors renumber the values, so overlap counts first."""
    shown = [finding for finding in findings if finding.decision != "rejected"]
    pairs = sorted(
        (-shared_voxels(finding.mask, mask), finding.value != value, finding.value, value)
        for finding in shown
        for value, mask in drawn.items()
    )
    new_value: dict[int, int] = {}
    for overlap, renumbered, old, new in pairs:
        if (overlap or not renumbered) and old not in new_value and new not in new_value.values():
            new_value[old] = new
    result = [
        Finding(str(value), value, "ok").edited(mask)
        for value, mask in drawn.items()
        if value not in new_value.values()
    ]
    for finding in findings:
        value = new_value.get(finding.value)
        mask = None if value is None else drawn[value]
        unchanged = same_voxels(finding.shown_mask, mask)
        result.insert(0, replace(finding if unchanged else finding.edited(mask), value=value or finding.value))
    return distinct(sorted(result, key=lambda finding: finding.shown_mask is None))
