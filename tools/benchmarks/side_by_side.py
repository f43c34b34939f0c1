"""Two runs at once against one alone, through each entry point. Run nothing else at the same time."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.tables import table
from custom_nets.geometry import Grid
from lungct.tables import write_table
from nodule_tools.locations import BUNDLES, bundle_dir
from nodule_tools.phantom import LUNG_HU, blend, finish
from nodule_tools.volumes import save_nifti

#: GNU OpenMP's own default, which we leave alone when it is asked for.
SPINNING = {"GOMP_SPINCOUNT": "300000"}
#: Prints the seconds that its clicks took, without the start.
CLICKS = """
import pathlib, sys, time, torch
from nodule_tools.segmenter import Segmenter
segmenter, start = Segmenter(device="cpu"), time.perf_counter()
for path in 2 * sorted(pathlib.Path(sys.argv[1]).iterdir()):
    segmenter.segment(path, [(0, 0, 0)])
print("seconds", time.perf_counter() - start)
"""
Command = Callable[[str], list[object]]


def write_cubes(folder: Path, count: int) -> Path:
    """Returns their list."""
    random, grid = np.random.default_rng(0), Grid.centred((64, 64, 64), (0, 0, 0), np.eye(3))
    rows = [{"image": f"cubes/{n}.nii.gz", "x": 0, "y": 0, "z": 0} for n in range(count)]
    for row in rows:
        hu = np.full(grid.shape, LUNG_HU, dtype=np.float32)
        blend(hu, grid, (0, 0, 0), tuple(random.uniform(6, 16, 3)), 30)
        save_nifti(folder / str(row["image"]), finish(hu, grid, random).voxels, grid.affine_lps)
    write_table(folder / "list.csv", ("image", "x", "y", "z"), rows)
    return folder / "list.csv"


def seconds(command: Command, copies: int, settings: Mapping[str, str]) -> float:
    """For the slowest of some copies that start together, each with a new folder for its results."""
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name} | dict(settings)

    def run(_: int) -> float:
        with tempfile.TemporaryDirectory() as out:
            words, start = [sys.executable, *map(str, command(out))], time.perf_counter()
            printed = subprocess.run(words, env=environment, check=True, capture_output=True, text=True).stdout
            return float(printed.split()[1]) if printed.startswith("seconds") else time.perf_counter() - start

    with ThreadPoolExecutor(copies) as pool:
        return max(pool.map(run, range(copies)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cubes", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=1, help="the medians are given")
    args, lines = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        listing, cubes = write_cubes(Path(folder), args.cubes), Path(folder, "cubes")
        config = bundle_dir(BUNDLES[0]) / "configs" / "inference.json"
        flags = ["--config_file", config, "--dataset_dir", cubes, "--prompts", listing]
        commands: dict[str, Command] = {
            "`nodules batch`": lambda out: ["-m", "nodule_tools", "batch", listing, "--out", out],
            "`monai.bundle run`": lambda out: ["-m", "monai.bundle", "run", *flags, "--output_dir", out],
            "`Segmenter`, without its start": lambda out: ["-c", CLICKS, cubes],
        }
        for name, command in commands.items():
            cases: list[tuple[int, dict[str, str]]] = [(1, SPINNING), (1, {}), (2, {})]
            rounds = [[seconds(command, *case) for case in cases] for _ in range(args.rounds)]
            spinning, alone, both = map(statistics.median, zip(*rounds, strict=True))
            lines.append((name, f"{alone:.1f} s", f"{both / alone:.2f}×", f"{alone / spinning - 1:+.0%}"))
    print(table(["", "Alone", "Two at once", "Alone, against spinning threads"], lines))


if __name__ == "__main__":
    main()
