"""Speed and memory through each interface, beside the peer. Run nothing else at the same time."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigParser

from benchmarks import detector
from benchmarks.follow_ups import Motion, rescan
from benchmarks.peer import SIZE, Peer
from benchmarks.tables import table
from benchmarks.timing import command, enlarged, linked, medians, peak_gb
from benchmarks.viewer import time_cohort, time_scan
from custom_nets.networks.precision import has_bfloat16
from custom_nets.prompts.prompt import Prompt
from lungct.prompts.files import Query, read_prompts
from lungct.scans.read import read_scan
from lungct.tables import write_table
from lungct.tracking.landmarks import anatomy_likeness
from lungct.tracking.matching import Matcher
from lungct.tracking.registration import register
from lungct.training.loaders import prepare_views
from nodule_tools.batch import Batch
from nodule_tools.cohort import read_cohort
from nodule_tools.locations import BUNDLES, bundle_dir
from nodule_tools.segmenter import Segmenter
from nodule_tools.volumes import save_nifti

Lines = Iterator[tuple[str, str]]
LOAD = "import sys, monai; monai.transforms.LoadImage()(sys.argv[1])"
#: Where the processor lacks bfloat16, torch emulates it many times slower, and no default uses it.
PRECISIONS = ("bfloat16", "float32") if has_bfloat16(torch.device("cpu")) else ("float32",)


class Benchmark:
    """Each public method is a section of the results."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.out, self.scan = args, args.out.resolve(), read_scan(args.series)
        self.points = [p.point_lps for p in read_prompts(args.prompts)(Query(args.series))[0]]
        self.small = enlarged(self.scan, (512, 512, 300), self.out / "scans" / "small.nii.gz")

    @property
    def _sizes(self) -> dict[str, Path]:
        large = enlarged(self.scan, (1024, 1024, 1000), self.out / "scans" / "large.nii.gz")
        return {"512×512×300": self.small, "1024×1024×1000": large}

    def _segment(self, scan: Path) -> tuple[Any, ...]:
        return "-m", "nodule_tools", "segment", scan, "--prompts", self.args.prompts, "--out", self.out / "r"

    def _find(self, scan: Path) -> tuple[Any, ...]:
        return "-m", "nodule_tools", "find", scan, "--out", self.out / "f"

    def click(self) -> Lines:
        """From a point on a loaded scan to its mask and measurements, averaged over the points."""
        image, peer = read_scan(self.small).to_tensor(), torch.no_grad()(Peer().network)
        calls: dict[str, Callable[[], object]] = {"peer": partial(peer, torch.rand(1, 2, SIZE, SIZE, SIZE))}
        for name in BUNDLES:
            for precision in PRECISIONS:
                model = Segmenter(name, bfloat16=precision == "bfloat16", device="cpu")
                calls[f"{name}, {precision}"] = lambda m=model: [m.segment(image, [p]) for p in self.points]  # type: ignore[misc]
        times = medians(calls, 5)
        yield "The peer's network pass alone", f"{(base := times.pop('peer')) * 1000:.0f} ms"
        for name, seconds in times.items():
            each = seconds / len(self.points)
            yield f"One click: {name}", f"{each * 1000:.0f} ms, {base / each:.2f} times as fast"

    def cohort(self) -> Lines:
        scans = [linked(self.small, self.out / f"copy{n}.nii.gz") for n in range(8)]
        rows = [{"image": str(scan), **dict(zip("xyz", p, strict=True))} for scan in scans for p in self.points]
        write_table(self.out / "cohort.csv", ("image", "x", "y", "z"), rows)
        peer = Peer()

        def ours(model: Segmenter) -> None:
            shutil.rmtree(self.out / "cohort", ignore_errors=True)
            jobs = read_cohort(self.out / "cohort.csv", 0)
            for result in Batch(jobs, model, self.out / "cohort")(jobs):
                assert not isinstance(result, Exception)

        calls: dict[str, Callable[[], object]] = {
            name: partial(ours, Segmenter(name, device="cpu")) for name in BUNDLES
        }
        times = medians({"peer": lambda: [peer.run(s, self.points, self.out / "peer") for s in scans], **calls}, 1)
        yield "Cohort of 512×512×300 scans: the peer", f"{(base := times.pop('peer')) / len(scans):.2f} s a scan"
        for name, seconds in times.items():
            yield f"Cohort: {name}", f"{seconds / len(scans):.2f} s a scan, {base / seconds:.1f} times the throughput"

    def finding(self) -> Lines:
        """From a loaded scan to its findings, and then to their measured outlines."""
        model, calls = Segmenter(device="cpu"), {"detector": detector.one_patch()}
        network, finder = model.finder.get("network", "finder")
        scans = {"DICOM": self.scan, **{size: read_scan(path) for size, path in self._sizes.items()}}
        for size, scan in scans.items():
            # A new `Scan` each time, whose lungs are not known yet.
            calls[size] = lambda s=scan: finder.prompts(replace(s), network)  # type: ignore[misc]
        calls["outlined"] = lambda: model.search(replace(scans["512×512×300"]))
        times = medians(calls, 2)
        base = times.pop("detector") * detector.patches_in(self.scan.grid)
        yield "The network of MONAI's detector, scaled from one patch", f"{base:.0f} s"
        yield from ((f"Finding: {size}", f"{s:.2f} s, {base / s:.0f} times as fast") for size, s in times.items())

    def tracking(self) -> Lines:
        random = np.random.RandomState(0)
        first, later = read_scan(self.small), self.out / "scans" / "later.nii.gz"
        second = rescan(self.scan, Motion.random(self.scan, random, 30), [], 1, 1.25, random)
        save_nifti(later, second.voxels, second.affine_lps)
        model = Segmenter(device="cpu")
        nodules = model.answer(first, [Prompt(point) for point in self.points])

        def match() -> None:
            mapping = register(here := replace(first), there := replace(second))
            anatomy_likeness(here, there, mapping.forward)
            Matcher(here, there, mapping.forward, model.answer)(nodules)

        yield "Registering a pair, checking its anatomy and matching", f"{medians({'': match}, 2)['']:.1f} s"
        whole = (
            "-m",
            "nodule_tools",
            "track",
            self.small,
            later,
            "--dates",
            "2025-01-01,2026-01-01",
            "--out",
            self.out / "t",
        )
        start, peak = time.perf_counter(), peak_gb(*whole)
        yield "Cold `nodules track`, with finding in both scans", f"{time.perf_counter() - start:.1f} s, {peak:.2f} GB"

    def viewer(self) -> Lines:
        for size, scan in self._sizes.items():
            lines = time_scan(scan, self.scan.grid, self.points, self.out / "v")
            yield from ((f"{size}: {title}", figure) for title, figure in lines)
        yield time_cohort(self.out / "v" / "large", self.out / "many")

    def cold(self) -> Lines:
        yield "`nodules --help`", f"{medians({'': command('-m', 'nodule_tools', '--help')}, 5)['']:.2f} s"
        config = bundle_dir(BUNDLES[0]) / "configs" / "inference.json"
        for size, scan in {"DICOM": self.args.series, **self._sizes}.items():
            flags = (
                "--config_file",
                config,
                "--image",
                scan,
                "--prompts",
                self.args.prompts,
                "--output_dir",
                self.out / "r",
            )
            calls = {
                "load": command("-c", LOAD, scan),
                "`nodules segment`": command(*self._segment(scan)),
                "`nodules find`": command(*self._find(scan)),
                "`monai.bundle run`": command("-m", "monai.bundle", "run", *flags),
                "`monai.bundle run`, float32": command("-m", "monai.bundle", "run", *flags, "--bfloat16", False),
            }
            if self.args.deploy_python:
                app = (Path(__file__).parents[1] / "deploy" / "app.py", "-i", scan, "-o", self.out / "r")
                calls["Deploy"] = command(*app, "--prompts", self.args.prompts, python=self.args.deploy_python)
            times = medians(calls, 1 if "1000" in size else 3, warm=False)
            yield f"{size}: importing MONAI and loading", f"{(base := times.pop('load')):.1f} s"
            yield from ((f"{size}: cold {name}", f"{s:.1f} s, {s / base:.2f} times that") for name, s in times.items())

    def label(self) -> Lines:
        for size, scan in self._sizes.items() if self.args.label_url else ():
            grid = read_scan(scan).grid
            voxel = np.rint(grid.to_voxels(self.points[0])).astype(int).tolist()
            url = f"{self.args.label_url}/infer/{BUNDLES[0]}_deepgrow?" + urllib.parse.urlencode({"image": scan})
            for extension in (".nii.gz", ".nrrd"):
                params = {"foreground": [voxel], "result_extension": extension, "result_dtype": "uint8"}
                body = urllib.parse.urlencode({"params": json.dumps(params)}).encode()
                seconds = medians({"": lambda u=url, b=body: urllib.request.urlopen(u, b).read()}, 3)[""]
                yield f"{size}: a further Label click, answered as {extension}", f"{seconds:.2f} s"

    def training(self) -> Lines:
        for name in BUNDLES if self.args.data else ():
            for precision in PRECISIONS:
                parser = ConfigParser(ConfigParser.load_config_file(bundle_dir(name) / "configs" / "train.json"))
                folders = {"dataset_dir": str(self.args.data), "output_dir": str(self.out / "training")}
                parser.update({**folders, "batch_size": 8, "device": "cpu", "bfloat16": precision == "bfloat16"})
                network, inferer, loss, optimizer, loader = map(
                    parser.get_parsed_content, ("network", "train#inferer", "loss", "optimizer", "train#dataloader")
                )
                step = partial(_step, iter(loader), network, inferer, loss, optimizer)
                yield f"A training step of 8 views: {name}, {precision}", f"{medians({'': step}, 5)['']:.2f} s"

    def memory(self) -> Lines:
        for size, scan in self._sizes.items():
            for name, arguments in (("segment", self._segment(scan)), ("find", self._find(scan))):
                yield f"Peak memory of `nodules {name}`, {size}", f"{peak_gb(*arguments):.2f} GB"


def _step(batches: Any, network: Any, inferer: Any, loss: Any, optimizer: Any) -> None:
    image, label, _, extras = prepare_views(next(batches), torch.device("cpu"))
    optimizer.zero_grad()
    loss(inferer(image, network, **extras), label).backward()
    optimizer.step()


def main() -> None:
    sections = [name for name in vars(Benchmark) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", type=Path, help="a DICOM folder, from which the larger scans are made")
    parser.add_argument("prompts", type=Path, help="a CSV of its nodules")
    parser.add_argument("--out", type=Path, required=True, help="a scratch folder with 3 GB to spare")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--data", type=Path, help="a training folder, to time a training step")
    parser.add_argument("--deploy-python", type=Path, help="the Deploy environment's python, to time the application")
    parser.add_argument("--label-url", help="a running Label server on this machine, to time a request")
    args = parser.parse_args()
    benchmark, lines = Benchmark(args), []
    for section in args.only:
        for line in getattr(benchmark, section)():
            print(*line, sep=": ", file=sys.stderr)
            lines.append(line)
    print(table(["", "Result"], lines))


if __name__ == "__main__":
    main()
