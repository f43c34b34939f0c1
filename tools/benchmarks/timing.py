"""Timing calls and commands, and the scans to time them on."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from custom_nets.geometry import make_affine
from custom_nets.scan import Scan
from nodule_tools.volumes import save_nifti

#: Runs a command and prints its peak memory. A child's peak starts at its parent's size, so the parent must be small.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def medians(calls: Mapping[str, Callable[[], object]], rounds: int, warm: bool = True) -> dict[str, float]:
    """Seconds for each call. They take turns, so that a busy moment falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + warm):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[warm:]) for name, values in times.items()}


def command(*arguments: object, python: object = sys.executable) -> Callable[[], object]:
    return lambda: subprocess.run([str(python), *map(str, arguments)], check=True, capture_output=True)


def peak_gb(*arguments: object) -> float:
    """The most memory that `python arguments` held."""
    printed = subprocess.check_output([sys.executable, "-c", PEAK, sys.executable, *map(str, arguments)])
    return int(printed) * (1 if sys.platform == "darwin" else 1024) / 1e9


def enlarged(scan: Scan, shape: Sequence[int], path: Path) -> Path:
    """The same anatomy on more voxels, with noise so that it compresses no better than a real scan."""
    if not path.exists():
        ratio = np.array(scan.grid.shape) / shape
        x, y, z = (((np.arange(n) + 0.5) * r).astype(int) for n, r in zip(shape, ratio, strict=True))
        voxels, random = np.empty(shape, dtype=np.int16, order="F"), np.random.default_rng(0)
        for k, source in enumerate(z):
            plane = scan.hu((slice(None), slice(None), slice(source, source + 1)))[..., 0][np.ix_(x, y)]
            voxels[:, :, k] = plane + random.integers(-8, 9, plane.shape) * (plane > -1100)
        save_nifti(path, voxels, scan.affine_lps @ make_affine(np.diag(ratio), (ratio - 1) / 2))
    return path


def linked(source: Path, path: Path) -> Path:
    """Another name for the same bytes, which counts as another scan."""
    if not path.exists():
        os.link(source, path)
    return path
