"""The clicks and the box that a MONAI Label viewer sends for one segment."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from custom_nets.errors import InputError
from custom_nets.geometry import Grid
from custom_nets.prompts.prompt import Prompt, as_point
from lungct.prompts.frames import locate


def viewer_prompt(request: Mapping[Hashable, Any], grid: Grid) -> Prompt:
    """`foreground` and `background` are lists of voxels. `roi` is i1, i2, j1, j2, k1, k2, each pair in any order."""
    include, exclude = (
        tuple(locate(click, "voxel", grid, "the click") for click in request.get(key) or ())
        for key in ("foreground", "background")
    )
    name = request["label"] if isinstance(request.get("label"), str) and request["label"] else "1"
    roi = request.get("roi")
    if roi:
        if len(roi) != 6:
            raise InputError(f"a box is six voxel indices, i1, i2, j1, j2, k1, k2, but got {roi!r}")
        first, second = np.array(as_point(roi[0::2])), np.array(as_point(roi[1::2]))
        centre = locate((first + second) / 2, "voxel", grid, "the centre of the box")
        prompt = Prompt.from_box(centre, grid.affine_lps[:3, :3] * (np.abs(second - first) + 1), name)
        if include and prompt.box is not None and not prompt.box.contains(include).all():
            raise InputError("an include click is outside the box: move the box, or remove it")
    elif include:
        prompt = Prompt(include[0], name)
    else:
        raise InputError("there are only exclude clicks: add an include click on the nodule, or draw a box around it")
    return replace(prompt, point_lps=(*include, prompt.point_lps)[0], include_lps=include[1:], exclude_lps=exclude)
