"""The frames that points come in, and the check that they are on the scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from custom_nets.errors import InputError
from custom_nets.geometry import RAS_LPS, Grid, transform_points
from custom_nets.prompts.prompt import MAX_PROMPTS, Point, Prompt, as_point

FRAME_NAMES = {"lps": "LPS mm", "ras": "RAS mm", "voxel": "voxel indices"}


def frame_to_lps(frame: str, grid: Grid) -> np.ndarray:
    if frame not in FRAME_NAMES:
        raise InputError(f"the frame must be lps, ras or voxel, got {frame!r}")
    return {"lps": np.eye(4), "ras": RAS_LPS, "voxel": grid.affine_lps}[frame]


def locate(values: ArrayLike, frame: str, grid: Grid, name: str = "the point") -> Point:
    """A point in LPS mm, which must be on the scan."""
    given = as_point(values)
    point = transform_points(frame_to_lps(frame, grid), given)
    if grid.contains(point):
        return as_point(point)
    corners = transform_points(np.linalg.inv(frame_to_lps(frame, grid)), grid.corners_lps)
    bounds = ", ".join(
        f"{a} {low:.1f} to {high:.1f}" for a, low, high in zip("xyz", corners.min(0), corners.max(0), strict=True)
    )
    fits = [f for f in FRAME_NAMES if grid.contains(transform_points(frame_to_lps(f, grid), given))]
    hint = ". It would fit as " + " or as ".join(f"{FRAME_NAMES[f]} (--frame {f})" for f in fits) if fits else ""
    raise InputError(
        f"{name} ({', '.join(f'{v:g}' for v in given)}) is outside the scan, read as {FRAME_NAMES[frame]}: "
        f"the scan spans {bounds}{hint}"
    )


def with_points(prompt: Prompt, change: Callable[[Point, str], Point]) -> Prompt:
    """`change` is given each point, and what to call it."""
    return replace(
        prompt,
        point_lps=change(prompt.point_lps, "the point"),
        include_lps=tuple(change(point, "the include click") for point in prompt.include_lps),
        exclude_lps=tuple(change(point, "the exclude click") for point in prompt.exclude_lps),
    )


def _located(prompt: Prompt, frame: str, grid: Grid, whose: str) -> Prompt:
    return with_points(prompt, lambda point, name: locate(point, frame, grid, name + whose))


def place(prompts: Sequence[Prompt], frame: str, grid: Grid) -> list[Prompt]:
    """Prompts whose points are in `frame`, in LPS mm and each with an id of its own. Boxes are in LPS already."""
    if len(prompts) > MAX_PROMPTS:
        raise InputError(f"{len(prompts)} prompts for one scan are more than the limit of {MAX_PROMPTS}")
    placed: dict[str, Prompt] = {}
    for number, prompt in enumerate(prompts, start=1):
        name, copies = prompt.id or str(number), 1
        while name in placed:
            copies += 1
            name = f"{prompt.id or number} ({copies})"
        whose = f" of nodule {name!r}" if prompt.id or len(prompts) > 1 else ""
        placed[name] = _located(replace(prompt, id=name), frame, grid, whose)
    return list(placed.values())
