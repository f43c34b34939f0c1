"""The voxel-wise ROC curve, as MV-SIR's paper draws it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lungct.results.pages import render

THRESHOLDS = np.arange(1, 100) / 100
COLOURS = ("#0b5cad", "#d1267c", "#1b8a4b", "#a86e00", "#6b3fa0", "#55606e", "#00a6e8", "#c0392b")


def counts_above(probability: np.ndarray) -> np.ndarray:
    """How many voxels reach each of `THRESHOLDS`."""
    return probability.size - np.searchsorted(np.sort(probability), THRESHOLDS)


def closed(false_rate: np.ndarray, true_rate: np.ndarray) -> np.ndarray:
    """The points of a curve from (0, 0) to (1, 1), given its rates at `THRESHOLDS`."""
    return np.vstack([[0, 0], np.column_stack([false_rate, true_rate])[::-1], [1, 1]])


def area(points: np.ndarray) -> float:
    return float(np.diff(points[:, 0]) @ (points[1:, 1] + points[:-1, 1]) / 2)


def draw(curves: Mapping[str, np.ndarray]) -> str:
    """An SVG of the curves' first tenth of false positives, which is where they differ."""
    lines = [
        (f"{name}, AUC {area(points):.3f}", COLOURS[n % len(COLOURS)], points.round(5).tolist())
        for n, (name, points) in enumerate(curves.items())
    ]
    return render("roc.svg", lines=lines)
