"""Both papers' experiments, at an equal budget for the arms of each, scored on the validation patients."""

from __future__ import annotations

import argparse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.leaks import augment_before_splitting
from benchmarks.tables import interval, table
from lungct.files import read_json, write_text
from lungct.training import roc
from lungct.training.scores import mean_with_interval
from nodule_tools.crossval import parse_settings
from nodule_tools.locations import bundle_dir
from nodule_tools.runs import train_and_score

DIG, MV = "dig_cs_vnet", "mv_sir"
PLAIN = {"network_def#dig_sep": False, "network_def#cbam": False}
STILL = {f"pose#{name}": False for name in ("rotate", "transpose", "mirror", "reverse_slices")}
CONVENTIONAL = {**STILL, "pose#rotate": True, "pose#scale": 0.1, "pose#shift_mm": 1.5}
GREY_LEVELS = {"scanner#prob": 0.8, "scanner#sharpness": 0, "scanner#noise_hu": 0}
OUTLINE = {
    "network_def#shape_source": "channel",
    "encoding": {"_target_": "benchmarks.leaks.EncodeWithOutlined", "framing": "@framing"},
    "inferer#search#_target_": "benchmarks.leaks.OutlineSearch",
    "validate#preprocessing": {
        "_target_": "benchmarks.leaks.LeakingClickd",
        "search": "@inferer#search",
        "seed": 0,
    },
}


@dataclass(frozen=True)
class Arm:
    """One training run: `paper.json` with `settings`, compared with the arm whose key is `against`."""

    key: str
    bundle: str
    name: str
    published: str
    against: str = ""
    settings: dict[str, Any] = field(default_factory=dict)


ARMS = (
    Arm("vnet", DIG, "V-Net", "0.912", "", {**PLAIN, "network_def#act": "prelu"}),
    Arm("elu", DIG, "V-Net + ELU", "0.925", "vnet", PLAIN),
    Arm("dig_sep", DIG, "V-Net + ELU + Dig_Sep", "0.942", "elu", {"network_def#cbam": False}),
    Arm("cbam", DIG, "V-Net + ELU + 3D-CBAM", "0.940", "elu", {"network_def#dig_sep": False}),
    Arm("dig", DIG, "Dig-CS-VNet", "0.949", "vnet"),
    Arm("still", DIG, "No augmentation", "0.846", "dig", STILL),
    Arm("conventional", DIG, "Conventional augmentation", "0.860", "dig", CONVENTIONAL | GREY_LEVELS),
    Arm("copies", DIG, "LEAK: augmented before splitting", "0.949?", "dig"),
    Arm("mv_cnn", MV, "MV-CNN", "0.86", "", {"network_def#residual": False, "network_def#secondary": False}),
    Arm(
        "mv_i_cnn",
        MV,
        "MV-I-CNN (VH + SH, no secondary input)",
        "0.87, 0.889",
        "mv_cnn",
        {"network_def#secondary": False},
    ),
    Arm("mv_sir", MV, "MV-SIR", "0.926", "mv_i_cnn"),
    Arm("vh", MV, "VH alone", "0.713", "mv_sir", {"network_def#inputs": ["vh"]}),
    Arm("sh", MV, "SH alone", "0.837", "mv_sir", {"network_def#inputs": ["sh"]}),
    Arm("outline", MV, "LEAK: SH from the outline", "0.926", "mv_sir", OUTLINE),
)

#: Narrow networks for the small budget, at which all the arms together take about two hours on two cores.
SMALL_NETWORKS: dict[str, dict[str, Any]] = {
    DIG: {"widths": [16, 32, 64, 96, 128], "down_depths": [2, 2, 2, 2], "up_depths": [1, 2, 2, 1], "kernel_size": 3},
    MV: {"patch_size": 38, "padded": False, "norm": True, "widths": [16, 48], "bottleneck": 32}
    | {"dense_width": 96, "fusion_width": 128},
}


def small_budget(bundle: str) -> dict[str, Any]:
    """With the released loss and optimiser, without which a short run learns little. The rest is the paper's."""
    released = read_json(bundle_dir(bundle) / "configs" / "train.json")
    return {
        **{f"network_def#{key}": value for key, value in SMALL_NETWORKS[bundle].items()},
        **{
            key: released[key] for key in ("loss", "optimizer", "schedule", "weight_decay", "voxels") if key in released
        },
        "framing#size": [32, 32, 32],
        "learning_rate": 0.002,
        "batch_size": 8,
        "max_epochs": 1,
        "steps_per_epoch": 2000,
    }


def run_arm(arm: Arm, args: argparse.Namespace) -> list[dict[str, Any]]:
    data, out = args.data.resolve(), args.out.resolve()
    if arm.key == "copies":
        augment_before_splitting(data, out / "copies_data")
        data = out / "copies_data"
    budget = small_budget(arm.bundle) if args.budget == "small" else {}
    settings = {"cache_dir": str(out / "cache"), **budget, **arm.settings, **parse_settings(args.set)}
    rows = train_and_score(
        bundle_dir(arm.bundle), data, out / arm.key, "validation", settings, ["paper.json"], quiet=True
    )
    print(f"{arm.name}: Dice {np.mean([row['dice'] for row in rows]):.3f}", flush=True)
    return rows


def report(results: dict[str, list[dict[str, Any]]], bundle: str) -> str:
    names, lines = {arm.key: arm.name for arm in ARMS}, []
    for arm in (arm for arm in ARMS if arm.bundle == bundle and arm.key in results):
        dice, patients = (np.array([row[key] for row in results[arm.key]]) for key in ("dice", "patient"))
        comparison = ["", "", ""]
        if arm.against in results:
            gain = (dice - [row["dice"] for row in results[arm.against]]).tolist()
            found: dict[str, Any] = mean_with_interval(gain, patients.tolist())
            verdict = "within noise" if (found["low"] or 0) <= 0 <= (found["high"] or 0) else "beyond noise"
            comparison = [names[arm.against].split(" (")[0], interval(gain, patients.tolist(), "+.3f"), verdict]
        lines.append([arm.name, arm.published, interval(dice.tolist(), patients.tolist()), *comparison])
    return table(["Arm", "Published Dice", "Dice here", "Against", "Paired difference", ""], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a training folder")
    parser.add_argument("--out", type=Path, required=True, help="run the command again to resume")
    parser.add_argument("--budget", choices=("small", "full"), default="small", help="full: the papers' own settings")
    parser.add_argument("--arms", nargs="+", choices=[arm.key for arm in ARMS], default=[arm.key for arm in ARMS])
    parser.add_argument("--jobs", type=int, default=1, help="arms that run at once")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for every arm")
    args = parser.parse_args()

    arms = [arm for arm in ARMS if arm.key in args.arms]
    with ThreadPoolExecutor(args.jobs) as pool:
        results = dict(zip([arm.key for arm in arms], pool.map(lambda arm: run_arm(arm, args), arms), strict=True))
    curves = {
        arm.name: np.array(read_json(args.out / arm.key / "validation_summary.json")["roc"])
        for arm in arms
        if arm.bundle == MV
    }
    write_text(args.out / "roc.svg", roc.draw(curves))
    text = "\n".join(report(results, bundle) for bundle in (DIG, MV))
    write_text(args.out / "results.md", text)
    print(text)


if __name__ == "__main__":
    main()
