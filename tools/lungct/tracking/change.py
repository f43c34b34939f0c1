"""Whether a nodule has changed between two scans, as a row of the comparison table."""

from __future__ import annotations

import math
from dataclasses import replace

from custom_nets.geometry import sphere_diameter_mm
from custom_nets.segmentation.coverage import CUT_OFF
from custom_nets.segmentation.verdict import MAY_HAVE_LEAKED
from lungct.results.finding import Finding
from lungct.results.identity import ScanIdentity
from lungct.results.table import Cells, nodule_row

COLUMNS = (
    *("id", "status", "days"),
    *("volume_before_mm3", "volume_after_mm3", "volume_change_mm3", "volume_change_percent"),
    *("long_axis_before_mm", "long_axis_after_mm", "long_axis_change_mm"),
    *("mean_diameter_before_mm", "mean_diameter_after_mm", "mean_diameter_change_mm"),
    *("doubling_time_days", "note", "verdict", "growth_limit_percent"),
    *("doubling_time_low_days", "doubling_time_high_days"),
    *("solid_volume_before_mm3", "solid_volume_after_mm3", "solid_volume_change_mm3"),
    *("solid_diameter_before_mm", "solid_diameter_after_mm", "solid_diameter_change_mm"),
    *("type_before", "type_after", "side", "lung_third", "image_number_before", "image_number_after"),
    *("patient", "before", "after"),
)
QUANTITIES = {"volume": "mm3", "long_axis": "mm", "mean_diameter": "mm", "solid_volume": "mm3", "solid_diameter": "mm"}
STALE = "the mask was edited after it was measured: run `nodules measure` on it"
#: NELSON's and the British Thoracic Society's least change in volume.
RULE = 0.25
#: Standard deviations in the 95% limits of agreement.
DEVIATIONS = 1.96
#: The least change in a small nodule's `tissue_mm3` that bears out a change in a model's outlines, as a log.
TISSUE = 0.1
#: From this volume, an outline that borders on other tissue can take in enough of it to look like growth.
MASS_MM3 = 4000.0


def slice_mm(scan: ScanIdentity) -> float:
    return max(float(scan.grid.spacing_mm.max()), scan.protocol.thickness_mm)


def spread(volume_mm3: float, slices_mm: tuple[float, float]) -> float:
    """The standard deviation of the log of an unchanged nodule's ratio of volumes. See docs/tracking.md."""
    diameter_mm = sphere_diameter_mm(volume_mm3)
    coarse, apart = max(*slices_mm, 1.0), abs(slices_mm[1] - slices_mm[0])
    return math.hypot(0.02, (0.25 + 0.14 * coarse) / diameter_mm, 0.4 * apart / diameter_mm)


def doubling_time_days(before_mm3: float, after_mm3: float, days: float) -> float | None:
    """There is none without growth."""
    return days * math.log(2) / math.log(after_mm3 / before_mm3) if after_mm3 > before_mm3 > 0 and days else None


def protocol_warnings(before: ScanIdentity, after: ScanIdentity) -> list[str]:
    (thin, thick), one, other = sorted(map(slice_mm, (before, after))), before.protocol, after.protocol
    differences = {
        f"the slices differ ({slice_mm(before):.3g} and {slice_mm(after):.3g} mm)": thick > 1.2 * thin,
        "the reconstruction kernels differ": one.kernel and other.kernel and one.kernel != other.kernel,
        "only one scan names a contrast agent": {one.contrast, other.contrast} == {True, False},
    }
    return [f"{text}, which can look like change" for text, holds in differences.items() if holds]


def maker(finding: Finding) -> str:
    return str(finding.model) if finding.made_by == "model" else "a person or another program"


def _side(finding: Finding | None) -> Cells:
    """Figures that are out of date, or were rejected, are not compared."""
    if finding is None:
        finding = Finding("", 0, "no nodule", "no nodule is paired with it")
    elif finding.stale or finding.decision == "rejected":
        note = STALE if finding.stale else "it was rejected"
        finding = replace(finding, status="review", note=note, measurements=None)
    elif finding.absent or finding.decision == "accepted":
        finding = replace(finding, status="ok")
    return nodule_row(finding)


def change(
    before: Finding | None, after: Finding | None, scans: tuple[ScanIdentity, ScanIdentity], days: float
) -> Cells:
    old, new = _side(before), _side(after)
    sides = {"before": old, "after": new}
    doubts = [f"{when}: {side['note'] or side['status']}" for when, side in sides.items() if side["status"] != "ok"]
    if old["side"] and new["side"] and old["side"] != new["side"] and not (before and before.track):
        doubts.append("the two outlines are in different lungs")
    row: Cells = {**dict.fromkeys(COLUMNS), "id": old["id"] or new["id"], "verdict": "unsure"}
    row["days"] = int(days) if days == int(days) else days
    row |= {name: new[name] or old[name] for name in ("side", "lung_third")}
    row |= {f"{name}_{when}": side[name] for name in ("type", "image_number") for when, side in sides.items()}
    for quantity, unit in QUANTITIES.items():
        first, second = old[f"{quantity}_{unit}"], new[f"{quantity}_{unit}"]
        row |= {f"{quantity}_before_{unit}": first, f"{quantity}_after_{unit}": second}
        if first is not None and second is not None:
            row[f"{quantity}_change_{unit}"] = round(second - first, 1)
    warnings = protocol_warnings(*scans)
    if before and after and old["volume_mm3"] and new["volume_mm3"]:
        verdict = _verdict(old["volume_mm3"], new["volume_mm3"], (slice_mm(scans[0]), slice_mm(scans[1])), days)
        if reason := _against(before, after, verdict["verdict"]):
            verdict = {name: value for name, value in verdict.items() if name.endswith("percent")}
            doubts.append(reason)
        row |= verdict
        if maker(before) != maker(after):
            warnings.append("the outlines have different makers, which can look like change")
    elif old["volume_mm3"] and after and after.absent:
        row["verdict"] = "gone"
    elif new["volume_mm3"] and before and before.absent:
        row["verdict"] = "new"
    unmatched = row["verdict"] == "unsure" and row["volume_change_mm3"] is None
    status = "unmatched" if unmatched else "review" if doubts else "ok"
    return {**row, "status": status, "note": "; ".join([*doubts, *warnings])}


def _against(before: Finding, after: Finding, verdict: str) -> str:
    """Why the volumes prove nothing, if so. A person's outlines, and those they accepted, are taken at their word."""
    if CUT_OFF in before.note or CUT_OFF in after.note:
        return "a scan may not show all of it, so its change is not known"
    unchecked = [finding for finding in (before, after) if finding.made_by == "model" and not finding.decision]
    if verdict == "stable" or not unchecked:
        return ""
    if any(MAY_HAVE_LEAKED in f.note and f.measurements and f.measurements.volume_mm3 > MASS_MM3 for f in unchecked):
        return "a leak could explain the difference: correct or accept the outlines"
    first, second = ((f.measurements and f.measurements.tissue_mm3) or 0 for f in (before, after))
    if min(first, second) <= 0 or math.log(second / first) * (1 if verdict == "grown" else -1) > TISSUE:
        return ""
    return "the outlines differ in size, but the density in and around them does not"


def _verdict(first: float, second: float, slices_mm: tuple[float, float], days: float) -> Cells:
    deviation, ratio = spread(math.sqrt(first * second), slices_mm), second / first
    noise = math.exp(DEVIATIONS * deviation)
    limit = max(1 + RULE, noise)
    row = {"volume_change_percent": round(100 * (ratio - 1), 1), "growth_limit_percent": round(100 * (limit - 1), 1)}
    if ratio <= limit:
        return {**row, "verdict": "shrunk" if ratio < min(1 - RULE, 1 / noise) else "stable"}
    times = {
        f"doubling_time{name}_days": doubling_time_days(first, second * factor, days)
        for name, factor in (("", 1), ("_low", noise), ("_high", 1 / noise))
    }
    return {**row, "verdict": "grown", **{name: value and round(value, 1) for name, value in times.items()}}
