"""Evaluating the finder: each image whole, and the FROC curve of all of them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine
from ignite.metrics import Metric
from monai.data import Dataset

from custom_nets.finding.finder import FindingInferer, NoLungError
from custom_nets.finding.lungs import lungs_of
from custom_nets.geometry import Grid, Patch, sphere_diameter_mm
from custom_nets.prompts.prompt import Point, as_point
from custom_nets.scan import Scan
from lungct.distributed import gather, rank
from lungct.files import PathLike, write_json, write_text
from lungct.results.pages import render
from lungct.scans.read import read_volume, scan_name
from lungct.tables import write_table
from lungct.training import froc
from lungct.training.datalist import Entry, patient_of
from lungct.training.labels import read_nodules

logger = logging.getLogger(__name__)

Scored = list[tuple[Point, float]]


def _place(mask: Patch, grid: Grid) -> list[float]:
    voxels = mask.voxels()
    return [*grid.to_world(voxels).mean(axis=0).tolist(), sphere_diameter_mm(len(voxels) * grid.voxel_mm3) / 2]


def read_case(entry: Entry) -> tuple[Scan, froc.Reference]:
    """An entry's `nodules` are those that must be found, by default all that are labelled.

    Its `excluded` places, by default those that it has to `ignore`, count neither way, and nor do its other labels.
    """
    scan = read_volume(entry["image"])
    grid = scan.grid
    labelled = [_place(mask, grid) for mask in read_nodules(entry, scan)[1]]
    neither = list(entry.get("excluded") or entry.get("ignore") or ()) + labelled
    places = (np.reshape(entry.get("nodules", labelled), (-1, 4)), np.reshape(neither, (-1, 4)))
    name, chest = scan_name(entry["image"]), bool(entry.get("chest"))
    return scan, froc.Reference(name, patient_of(entry), *places, chest, lungs_of(scan).volume_ml)


class ScanDataset(Dataset):
    """Each image whole. Its `example`, the reference, goes to the metric alone."""

    def __init__(self, data: Sequence[Entry]) -> None:
        self.entries = list(data)
        super().__init__(self.entries)

    def _transform(self, index: int) -> dict[str, Any]:
        scan, reference = read_case(self.entries[index])
        return {"image": scan.to_tensor(), "example": reference}


def scored_centres(
    inferer: FindingInferer, outline: bool, sweep: torch.nn.Module | None = None
) -> Callable[..., Scored]:
    """An evaluator's inferer. With `outline`, these are the findings as they are reported. Without, it is faster.

    `sweep` takes the place of the evaluator's network, where that is the second look.
    """

    def infer(image: torch.Tensor, network: torch.nn.Module) -> Scored:
        scan, network = Scan.from_tensor(image), sweep or network
        try:
            if not outline:
                return [(prompt.point_lps, prompt.score or 0) for prompt in inferer.finder.prompts(scan, network)]
            nodules = inferer.outline(image, network).items
        except NoLungError:
            return []
        masks = [(nodule.mask, nodule.prompt.score or 0) for nodule in nodules if nodule.mask]
        return [(as_point(scan.grid.to_world(mask.voxels().mean(axis=0))), score) for mask, score in masks]

    return infer


class MeanSensitivity(Metric):
    """LUNA16's score: the mean share of nodules found, at 1/8 to 8 false findings a scan."""

    def reset(self) -> None:
        self.scans: list[froc.Marked] = []

    def iteration_completed(self, engine: Engine) -> None:
        output: Any = engine.state.output
        self.update((output["pred"], output["label"]))

    def update(self, output: tuple[Scored, froc.Reference]) -> None:
        self.scans.append(froc.mark(output[1], output[0]))

    def compute(self) -> float:
        return float(froc.sensitivities(gather(self.scans)).mean())


def draw(scans: Sequence[froc.Marked]) -> str:
    rates = np.geomspace(froc.RATES[0], froc.RATES[-1], 49).tolist()
    curve, (low, high) = froc.sensitivities(scans, rates), froc.intervals(scans, rates)
    return render("froc.svg", rates=froc.RATES, curve=curve.tolist(), low=low.tolist(), high=high.tolist())


class FindEvaluation(MeanSensitivity):
    """Writes `<split>_findings.csv`, `<split>_summary.json` and `<split>_froc.svg`."""

    def __init__(self, output_dir: PathLike, split: str, weights: PathLike) -> None:
        self.stem, self.split, self.weights = Path(str(output_dir), split), split, str(weights)
        super().__init__()

    def compute(self) -> float:
        scans = sorted(gather(self.scans), key=lambda one: (one.reference.patient, one.reference.name))
        found, (low, high) = froc.sensitivities(scans), froc.intervals(scans)
        curve = [
            {"false_a_scan": rate, "found": share, **({"low": below, "high": above} if below < above else {})}
            for rate, share, below, above in zip(froc.RATES, found, low, high, strict=True)
        ]
        summary = {
            "split": self.split,
            "weights": self.weights,
            "nodules": sum(len(one.hits) for one in scans),
            "whole_chests": sum(one.reference.chest for one in scans),
            "mean_sensitivity": found.mean(),
            "froc": curve,
            **({"suggested": {"min_score": froc.cut_offs(scans, [1])[0]}} if self.split == "validation" else {}),
        }
        if rank() == 0:
            write_table(f"{self.stem}_findings.csv", ("image", "patient", "kind", "x", "y", "z", "score"), _rows(scans))
            write_text(f"{self.stem}_froc.svg", draw(scans))
            write_json(f"{self.stem}_summary.json", summary)
            logger.info(
                "%(split)s: %(nodules)d nodules, and false findings from %(whole_chests)d whole chests", summary
            )
            for point in curve:
                spread = " ({low:.3f} to {high:.3f})".format(**point) if "low" in point else ""
                logger.info(
                    "  found at %g false findings a scan: %.3f%s", point["false_a_scan"], point["found"], spread
                )
            logger.info("These are the scores of %s. Wrote %s_summary.json", self.weights, self.stem)
        return float(found.mean())


def _rows(scans: Sequence[froc.Marked]) -> list[dict[str, Any]]:
    rows = []
    for one in scans:
        nodules = zip(one.reference.nodules[:, :3], one.hits, strict=True)
        marks = [("found", p, score) if score >= 0 else ("missed", p, None) for p, score in nodules]
        for kind, point, score in (*marks, *(("false", p, score) for p, score in one.false)):
            place = dict(zip("xyz", np.round(point, 1).tolist(), strict=True))
            names = {"image": one.reference.name, "patient": one.reference.patient}
            rows.append({**names, "kind": kind, **place, "score": score and round(float(score), 4)})
    return rows
