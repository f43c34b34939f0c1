"""The `nodules` command line. It imports nothing heavy, so help and mistakes are instant."""

from __future__ import annotations

import argparse
import importlib
import io
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from custom_nets import __version__
from custom_nets.errors import exit_status
from lungct.cores import share_cores

EXAMPLES = {
    "demo": ["nodules demo"],
    "find": ["nodules find scan.nii.gz --out results", "nodules find dicom_a dicom_b --out results --min-score 0.2"],
    "track": [
        "nodules track dicom_2025 dicom_2026 --out results",
        "nodules track a.nii.gz b.nii.gz --dates 2025-01-10,2026-01-12 --prompts points.csv --out results",
    ],
    "view": ["nodules view scan.nii.gz --out results", "nodules view --out results --no-browser --port 8765"],
    "segment": [
        "nodules segment scan.nii.gz --point=72.5,77.2,-190.4 --out results",
        "nodules segment dicom_folder --prompts F.mrk.json --out results --model mv_sir",
        "nodules segment scan.mhd --frame voxel --point=367,349,75 --exclude=380,349,75 --out results",
    ],
    "measure": [
        "nodules measure scan.nii.gz --mask tumour.seg.nrrd --out results",
        "nodules measure dicom_folder --mask rtstruct.dcm --structure GTV --point=72.5,77.2,-190.4 --out results",
        "nodules measure scan.nii.gz --mask results/scan/mask.nii.gz --out results",
    ],
    "batch": [
        "nodules batch cohort.csv --out results",
        "torchrun --standalone --nproc_per_node 4 -m nodule_tools batch cohort.csv --out results",
    ],
    "compare": ["nodules compare results/2025 results/2026 --out change --days 365"],
    "prepare": ["nodules prepare lidc LIDC-IDRI --out data", "nodules prepare results results --out data"],
    "crossval": ["nodules crossval data --out folds --set max_epochs=10"],
    "pack": ["nodules pack --out dist", "nodules pack run --name our_model --bundle-version 1.0.0 --out dist"],
}
SCAN_HELP = "a NIfTI, MHD, MHA or NRRD file, or a DICOM folder"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        self.exit(2, f"error: {message} (see `{self.prog} --help`)\n")


class _Click(argparse.Action):
    """Keeps the points in order, so that a correction belongs to the --point before it."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        if option != "--point" and not namespace.clicks:
            parser.error(f"{option} must follow the --point that it corrects")
        namespace.clicks = [*(namespace.clicks or []), (option, values)]


class _Once(argparse.Action):
    """A second file would silently take the place of the first."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        if getattr(namespace, self.dest):
            parser.error(f"{option} is given twice, and only one can be used")
        setattr(namespace, self.dest, values)


def _score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"a score is from 0 to 1, such as 0.5, but this is {text}")
    return float(text)


def _point(text: str) -> tuple[float, ...]:
    try:
        values = tuple(float(part) for part in text.strip("()[] ").split(","))
    except ValueError:
        values = ()
    if len(values) != 3 or not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f"a point is three numbers, such as 72.5,77.2,-190.4, but got {text!r}")
    return values


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, but is {text}")
    return float(text)


def _port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError(f"a port is from 0 to 65535, but this is {text}")
    return int(text)


def _add_scan_arguments(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("scan", type=Path, help=SCAN_HELP)
    click: dict[str, Any] = {"type": _point, "action": _Click, "dest": "clicks", "metavar": "X,Y,Z"}
    source = sub.add_mutually_exclusive_group()
    source.add_argument("--prompts", type=Path, action=_Once, metavar="FILE", help="CSV, Slicer markups or detections")
    source.add_argument("--point", help="a point on a nodule; repeat it for more nodules", **click)
    sub.add_argument("--include", help="a further point that belongs to the last --point's nodule", **click)
    sub.add_argument("--exclude", help="a point that does not belong to it", **click)


def build_parser() -> argparse.ArgumentParser:
    def examples(lines: Sequence[str]) -> dict[str, Any]:
        text = "examples:\n" + "\n".join(f"  {line}" for line in lines)
        return {"epilog": text, "formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}

    about = "Find, outline, measure and follow lung nodules on CT. Research use only."
    parser = _Parser(prog="nodules", description=about, **examples([lines[0] for lines in EXAMPLES.values()]))
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, out: str | None = None, model: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, **examples(EXAMPLES[name]))
        where = "folder for the results" + (f" (default: {out})" if out else "")
        sub.add_argument("--out", type=Path, default=out, required=out is None, metavar="DIR", help=where)
        if model:
            sub.add_argument(
                "--model", default="dig_cs_vnet", help="dig_cs_vnet (default), mv_sir or a bundle's folder"
            )
        return sub

    demo = command("demo", "find the nodules of a generated chest phantom", out="output/demo", model=True)

    find = command("find", "find, outline and measure every nodule of each scan", model=True)
    find.add_argument("scans", type=Path, nargs="+", metavar="SCAN", help=SCAN_HELP)

    track = command("track", "follow each nodule across one patient's scans, and look for new ones", model=True)
    track.add_argument("scans", type=Path, nargs="+", metavar="SCAN", help="two or more, in any order")
    track.add_argument("--prompts", type=Path, action=_Once, metavar="FILE", help="for the earliest scan")
    track.add_argument("--dates", action=_Once, metavar="DATES", help="YYYY-MM-DD of each scan (default: DICOM's)")

    view = command("view", "look, click, correct and accept in the browser", model=True)
    view.add_argument("scans", type=Path, nargs="*", metavar="SCAN", help="without any, the results in --out open")
    view.add_argument("--no-browser", action="store_true", help="only print the address")
    view.add_argument("--port", type=_port, default=0, metavar="N", help="on this machine only (default: a free one)")

    segment = command("segment", "outline and measure the nodules of one scan", model=True)
    measure = command("measure", "measure outlines from elsewhere; with prompts, score the model on them", model=True)
    formats = "NIfTI, NRRD, MHA, DICOM SEG or RTSTRUCT, or a result's edited mask.nii.gz"
    measure.add_argument("--mask", type=Path, action=_Once, required=True, metavar="FILE", help=formats)
    for sub in (segment, measure):
        _add_scan_arguments(sub)

    batch = command("batch", "find, segment or track a cohort; run it again to resume", model=True)
    batch.add_argument("list", type=Path, help="CSV with image, and x,y,z or mask if known; or detections")

    for sub in (segment, measure, batch, track):
        sub.add_argument("--frame", choices=("lps", "ras", "voxel"), default="lps", help="of the points (default: lps)")
    for sub in (segment, measure):
        sub.add_argument("--min-score", type=_score, default=0.5, help="of a detector's boxes (default: 0.5)")
    for sub in (find, track, view, batch):
        sub.add_argument("--min-score", type=_score, help="lower finds more, and more that is false (default: 0.5)")
        sub.add_argument("--finder", default="nodule_finder", metavar="FOLDER", help="a finder bundle of your own")
    for sub in (find, track, segment, measure):
        sub.add_argument("--series", default="", help="of several in a DICOM folder: its number, UID, or such as 2a")
        sub.add_argument("--start-over", action="store_true", help="set earlier corrections, edits and decisions aside")
    for sub in (demo, find, track, view, segment, measure, batch):
        sub.add_argument("--weights", type=Path, metavar="FILE", help="a model.pt of your own training")

    compare = command("compare", "measure the change between two results of one patient", out="comparison")
    compare.add_argument("before", type=Path, help="the earlier scan's result folder")
    compare.add_argument("after", type=Path, help="the later scan's result folder")
    compare.add_argument("--days", type=_positive, help="between the scans (default: from their DICOM dates)")
    for sub in (track, batch, compare):
        sub.add_argument("--same-patient", action="store_true", help="insist, though ids or anatomy say otherwise")

    prepare = command("prepare", "turn annotated scans, or reviewed results, into a training folder, split by patient")
    prepare.add_argument("kind", choices=("lidc", "luna16", "lndb", "masks", "results"))
    prepare.add_argument("source", type=Path, help="the data set's folder; docs/training.md has the layouts")
    prepare.add_argument("--xml", type=Path, metavar="PATH", help="LIDC's XML, a folder or tar, if not in SOURCE")
    prepare.add_argument("--lung-masks", type=Path, metavar="DIR", help="luna16: blank what is outside these masks")
    prepare.add_argument("--min-readers", type=int, default=1, metavar="N", help="skip nodules with fewer outlines")
    prepare.add_argument("--chests", type=int, default=24, metavar="N", help="whole chests to keep (default: 24)")
    prepare.add_argument("--scans", type=Path, metavar="DIR", help="results: where their scans are, if they have moved")
    prepare.add_argument("--skip-faulty", action="store_true", help="leave out the scans at fault instead of stopping")

    for sub in (measure, batch, prepare):
        which = "what to take from a mask file: a name, a number, a pattern such as 'GTV*', or several with commas"
        sub.add_argument("--structure", action=_Once, default="", metavar="NAME", help=which)

    crossval = command("crossval", "train and score folds by patient; run it again to resume", model=True)
    crossval.add_argument("data", type=Path, help="a folder with dataset.json")
    crossval.add_argument("--folds", type=int, default=10, help="default: 10")
    crossval.add_argument("--paper", action="store_true", help="use the paper's settings")
    crossval.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of train.json")

    pack = command("pack", "make the bundles' release zips, or a bundle and its zip from a training run")
    pack.add_argument("run", type=Path, nargs="?", help="a training's output folder")
    pack.add_argument("--name", default="", help="of the new bundle")
    pack.add_argument("--bundle-version", default="1.0.0", metavar="X.Y.Z", help="default: 1.0.0")
    pack.add_argument("--model", default="", help="the bundle that was trained (default: the shipped one that fits)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words: list[str] = []
    for word in sys.argv[1:] if arguments is None else arguments:
        # argparse would take a point that starts with a minus for a flag.
        if words[-1:] in (["--point"], ["--include"], ["--exclude"]) and re.match(r"-[\d.]", word):
            word = f"{words.pop()}={word}"
        words.append(word)
    parser = build_parser()
    args = parser.parse_args(words)
    if args.command == "segment" and not (args.clicks or args.prompts):
        parser.exit(
            2,
            "error: say which nodule to outline, with --point=X,Y,Z (LPS mm) or with --prompts FILE. "
            "`nodules find` needs neither\n",
        )
    if isinstance(sys.stdout, io.TextIOWrapper):  # An id may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    args.out = args.out.absolute()  # Whatever a library does to the working directory.
    share_cores()
    return exit_status(lambda: importlib.import_module(f"nodule_tools.{args.command}").run(args))
