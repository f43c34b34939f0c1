"""How well one mask matches a label, and the mean over many."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance

from custom_nets.geometry import Grid, Patch, joint_region


def dice(mask: Patch | None, label: Patch) -> float:
    """An empty prediction counts as 0."""
    if mask is None:
        return 0.0
    return float(2 * (mask.on(label.region) & label.values).sum() / (mask.values.sum() + label.values.sum()))


def score(mask: Patch | None, label: Patch, grid: Grid) -> dict[str, float]:
    """Overlaps, distances and volume error. An empty prediction has no distances, which are then NaN."""
    true = int(label.values.sum())
    found = 0 if mask is None else int(mask.values.sum())
    both = 0 if mask is None else int((mask.on(label.region) & label.values).sum())
    asd_mm = hausdorff_mm = float("nan")
    if mask is not None:
        region = joint_region(mask.region, label.region)
        a, b = (torch.from_numpy(np.pad(patch.on(region), 1))[None, None] for patch in (mask, label))
        spacing = grid.spacing_mm.tolist()
        asd_mm = compute_average_surface_distance(a, b, True, symmetric=True, spacing=spacing).item()
        hausdorff_mm = compute_hausdorff_distance(a, b, True, spacing=spacing).item()
    return {
        "dice": dice(mask, label),
        "iou": both / (found + true - both),
        "sensitivity": both / true,
        "ppv": both / max(found, 1),
        "asd_mm": asd_mm,
        "hausdorff_mm": hausdorff_mm,
        "volume_error": found / true - 1,
        "absolute_volume_error": abs(found / true - 1),
    }


def mean_with_interval(values: Sequence[float], patients: Sequence[str]) -> dict[str, float | None]:
    """The mean of the values that are not NaN, and its 95% interval from resampling whole patients.

    There is no interval from fewer than three patients, or where it would have no width.
    """
    known = ~np.isnan(values)
    if not known.any():
        return {"mean": None, "low": None, "high": None, "count": 0}
    group = np.unique(np.asarray(patients)[known], return_inverse=True)[1]
    sums, counts = np.bincount(group, np.asarray(values)[known]), np.bincount(group)
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    low, high = np.percentile(sums[draws].sum(axis=1) / counts[draws].sum(axis=1), [2.5, 97.5])
    ends = (
        {"low": float(low), "high": float(high)}
        if len(sums) > 2 and high - low > 1e-9
        else dict.fromkeys(("low", "high"))
    )
    return {"mean": float(sums.sum() / counts.sum()), **ends, "count": int(known.sum())}


def with_interval(found: Mapping[str, float | None], pattern: str = ".3f") -> str:
    """What `mean_with_interval` found, as text. An interval whose ends read the same is left out."""
    mean, low, high = ("" if found[name] is None else format(found[name], pattern) for name in ("mean", "low", "high"))
    return (mean or "none") if low == high else f"{mean} ({low} to {high})"
