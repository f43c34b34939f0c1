"""The evaluate config's metric: scores by nodule, their means, the ROC curve and suggested cut-offs."""

from __future__ import annotations

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from custom_nets.segmentation.nodule import Nodule
from lungct.distributed import gather, rank
from lungct.files import PathLike, write_json, write_text
from lungct.tables import write_table
from lungct.training import roc
from lungct.training.chest import Chest
from lungct.training.example import Example
from lungct.training.metric import MeanDice
from lungct.training.scores import mean_with_interval, score, with_interval

logger = logging.getLogger(__name__)

SCORES = ("dice", "iou", "sensitivity", "ppv", "asd_mm", "hausdorff_mm", "volume_error", "absolute_volume_error")
COLUMNS = ("id", "patient", "status", *SCORES, "label_volume_mm3", "presence", "doubt")
#: MV-SIR's paper classifies the nodule's box plus this margin.
ROC_MARGIN_MM = 10.0


def summarise(rows: list[dict[str, Any]]) -> dict[str, Any]:
    patients = [row["patient"] for row in rows]
    return {
        "nodules": len(rows),
        "patients": len(set(patients)),
        "empty_predictions": sum(row["status"] == "no nodule" for row in rows),
        "median_absolute_volume_error": float(np.median([row["absolute_volume_error"] for row in rows])),
        "median_volume_error": float(np.median([row["volume_error"] for row in rows])),
        **{name: mean_with_interval([row[name] for row in rows], patients) for name in SCORES},
    }


def false_outlines(clicks: list[tuple[str, str]]) -> dict[str, dict[str, int]]:
    """For each kind of click on no nodule, given with its status: how many there were, got a mask, and were "ok"."""
    counts = {kind: Counter(status for other, status in clicks if other == kind) for kind, _ in sorted(clicks)}
    return {k: {"clicks": n.total(), "masks": n["ok"] + n["review"], "ok": n["ok"]} for k, n in counts.items()}


def suggest(rows: list[dict[str, Any]]) -> dict[str, float]:
    """The settings that suit these weights, if the rows are from validation data."""
    dice = np.mean([2 * r["true"] / (r["true"] + r["false"] + r["inside"]) for r in rows], axis=0)
    outlined = [row for row in rows if row["status"] != "no nodule"]
    suggested = {"threshold": float(roc.THRESHOLDS[dice.argmax()])}
    if outlined:
        doubt = np.maximum([row["doubt"] for row in outlined], 1e-6)
        error = np.abs(np.log1p([row["volume_error"] for row in outlined]))
        rare, unusual = np.percentile([row["presence"] for row in rows], [1, 4], method="lower")
        suggested["min_presence"], suggested["sure_presence"] = float(rare) / 2, float(unusual)
        suggested["max_doubt"] = float(np.percentile(doubt, 95))
        suggested["interval_scale"] = float(np.percentile(error / doubt, 90, method="higher"))
    return suggested


class Rows(MeanDice):
    """A row of scores for each nodule, and one with a `miss` for each click on no nodule."""

    def update(self, output: tuple[Nodule, Example | Chest]) -> None:
        nodule, example = output
        if isinstance(example, Chest):
            names = {"id": f"{example.name} {nodule.prompt.point_lps}", "patient": example.patient}
            self.rows.append({**names, "miss": nodule.prompt.id, "status": nodule.status})
            return
        grid, label = example.scan.grid, example.label.trimmed()
        region = grid.widen(label.region, ROC_MARGIN_MM)
        inside = label.on(region)
        probability = np.zeros(inside.shape) if nodule.probability is None else nodule.probability.on(region)
        self.rows.append({
            "id": example.name,
            "patient": example.patient,
            "status": nodule.status,
            **score(nodule.mask, label, grid),
            "label_volume_mm3": int(inside.sum()) * grid.voxel_mm3,
            "presence": nodule.presence,
            "doubt": nodule.doubt,
            "inside": int(inside.sum()),
            "outside": int((~inside).sum()),
            "true": roc.counts_above(probability[inside]),
            "false": roc.counts_above(probability[~inside]),
        })  # fmt: skip


class Evaluation(Rows):
    """Writes `<split>_nodules.csv`, `<split>_summary.json` and `<split>_roc.svg`."""

    def __init__(self, output_dir: PathLike, split: str, weights: PathLike) -> None:
        self.stem, self.split, self.weights = Path(str(output_dir), split), split, str(weights)
        super().__init__()

    def compute(self) -> float:
        gathered = gather(self.rows)
        rows = sorted((row for row in gathered if "miss" not in row), key=lambda row: (row["patient"], row["id"]))
        summary = {"split": self.split, "weights": self.weights, **summarise(rows)}
        summary["false_outlines"] = false_outlines([(row["miss"], row["status"]) for row in gathered if "miss" in row])
        true_rate = np.sum([row["true"] for row in rows], axis=0) / sum(row["inside"] for row in rows)
        false_rate = np.sum([row["false"] for row in rows], axis=0) / max(sum(row["outside"] for row in rows), 1)
        curve = roc.closed(false_rate, true_rate)
        if self.split == "validation":
            youden = float(roc.THRESHOLDS[np.argmax(true_rate - false_rate)])
            summary["suggested"] = {**suggest(rows), "roc_threshold": youden}
        summary |= {"roc_auc": roc.area(curve), "roc": curve.round(6).tolist()}
        if rank() == 0:
            write_table(f"{self.stem}_nodules.csv", COLUMNS, rows)
            write_text(f"{self.stem}_roc.svg", roc.draw({self.split: curve}))
            write_json(f"{self.stem}_summary.json", summary)
            logger.info(
                "%s: %d nodules of %d patients, mean (95%% interval)", self.split, len(rows), summary["patients"]
            )
            for name in SCORES:
                logger.info("  %-22s %s", name, with_interval(summary[name]))
            for kind, counts in summary["false_outlines"].items():
                logger.info(
                    "  of %d %s clicks, %d got a mask and %d were ok",
                    counts["clicks"],
                    kind,
                    counts["masks"],
                    counts["ok"],
                )
            logger.info("These are the scores of %s. Wrote %s_summary.json", self.weights, self.stem)
        return float(summary["dice"]["mean"])
