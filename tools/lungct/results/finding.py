"""One nodule of a result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from custom_nets.geometry import Grid, Patch, gap_mm
from custom_nets.prompts.prompt import Point, Prompt
from custom_nets.scan import Scan
from custom_nets.segmentation.coverage import coverage_notes
from custom_nets.segmentation.neighbours import SAME_AS
from custom_nets.segmentation.nodule import Nodule, Status
from custom_nets.segmentation.outliner import NEAR_MISS_MM
from lungct.bundle import Model
from lungct.outlines.organs import judge
from lungct.outlines.pieces import group_pieces
from lungct.outlines.read import NUMBERED_JOIN_MM
from lungct.outlines.structure import Shape, Structure
from lungct.results.location import Location, Locator
from lungct.results.measure import Measurements, measure
from lungct.results.pictures import Picture

Maker = Literal["model", "import", "edit"]
Decision = Literal["", "accepted", "rejected"]


@dataclass(frozen=True)
class Agreement:
    """How a model's outline compares with one from elsewhere. Without an outline there is no distance."""

    model_volume_mm3: float
    dice: float
    surface_distance_mm: float | None
    volume_difference_percent: float


@dataclass(frozen=True)
class Finding:
    """A nodule, or a prompt at which there was none. `result.json` stores these fields.

    Attributes:
        value: its value in the mask file.
        prompt: with every correction. An imported outline may have none, and format 1 did not store it.
        mask: on the scan's grid, trimmed.
        made_by: who drew the mask.
        model: which model answered the prompt.
        decision: a person's. A rejected finding keeps its mask here, and is in no mask file.
        listed: it came from a cohort's list, which may therefore change it or leave it out.
        list_row: the row of that list that last asked for it, counting this scan's rows from 1.
        stale: the mask has been changed, and the measurements and the picture are still those of the earlier one.
        found: the finder pointed at it.
        by_hand: a person placed or named it in the viewer, so no run replaces it.
        track: the same text in each of a patient's scans in which this nodule was looked for.
        absent: it was looked for where another scan has it, and is not there.
    """

    id: str
    value: int
    status: Status
    note: str = ""
    prompt: Prompt | None = None
    mask: Patch | None = None
    made_by: Maker = "model"
    model: Model | None = None
    decision: Decision = ""
    listed: bool = False
    list_row: int = 0
    stale: bool = False
    measurements: Measurements | None = None
    volume_interval_mm3: tuple[float, float] | None = None
    agreement: Agreement | None = None
    picture: Picture | None = None
    location: Location | None = None
    found: bool = False
    by_hand: bool = False
    track: str = ""
    absent: bool = False

    @classmethod
    def outlined(cls, nodule: Nodule, value: int, scan: Scan) -> Finding:
        """A model's answer, measured."""
        found, factor = measure(nodule.mask, scan) if nodule.mask else None, nodule.volume_factor
        interval = (found.volume_mm3 / factor, found.volume_mm3 * factor) if found and factor > 1 else None
        prompt, status, note = nodule.prompt, nodule.status, nodule.note
        return cls(
            prompt.id, value, status, note, prompt, nodule.mask, measurements=found, volume_interval_mm3=interval
        )

    @property
    def shown_mask(self) -> Patch | None:
        """The mask, if it belongs in the mask file and the DICOM files."""
        return None if self.decision == "rejected" else self.mask

    @property
    def point_lps(self) -> Point | None:
        if self.prompt:
            return self.prompt.point_lps
        return self.measurements.centre_lps if self.measurements else None

    def edited(self, mask: Patch | None) -> Finding:
        """With a person's mask in place of its own. `None` says that they erased it."""
        point = self.point_lps
        prompt = self.prompt or (Prompt(point, self.id) if point and mask is None else None)
        return replace(self, prompt=prompt, mask=mask, made_by="edit", stale=True, absent=False)

    def measured(self, scan: Scan) -> Finding:
        """With figures that belong to its mask."""
        found = measure(self.mask, scan) if self.mask else None
        if not self.stale:
            return replace(self, measurements=found)
        notes = _doubts(self.mask, scan) if self.mask else ["the outline was erased"]
        return replace(
            self,
            status="no nodule" if found is None else "review" if notes else "ok",
            note="; ".join(notes),
            stale=False,
            measurements=found,
            volume_interval_mm3=None,
            agreement=None,
        )


def _doubts(mask: Patch, scan: Scan) -> list[str]:
    """What may be wrong with an edit."""
    doubts = coverage_notes(scan, mask)
    if reason := judge(Structure(1, lambda: Shape(scan.grid, mask)), scan).reason:
        doubts.append(f"the outline is {reason}")
    elif len(group_pieces(mask, scan.grid, NUMBERED_JOIN_MM)) > 1:
        doubts.append("the outline is in pieces far apart: give each nodule a value of its own")
    return doubts


def located(findings: Sequence[Finding], scan: Scan) -> list[Finding]:
    """Measured findings with their places in the chest. Unlike measuring, this reads the whole scan, coarsely."""
    locate = Locator(scan)
    return [
        replace(f, location=locate(f.mask, f.measurements) if f.mask and f.measurements else None) for f in findings
    ]


def with_original(finding: Finding, findings: Sequence[Finding], grid: Grid) -> Finding:
    """A duplicate that names the nodule which is at its point, whatever that is called by now."""
    if not (finding.note.startswith(SAME_AS) and finding.prompt):
        return finding
    gaps = {SAME_AS + other.id: gap_mm(other.mask, grid, finding.prompt.point_lps) for other in findings if other.mask}
    near = sorted((note for note in gaps if gaps[note] <= NEAR_MISS_MM), key=gaps.__getitem__)
    return replace(finding, note=near[0]) if near and finding.note not in near else finding


def label_masks(findings: Sequence[Finding]) -> list[Patch | None]:
    """The masks by their value in the mask file, from 1."""
    shown = {finding.value: finding.shown_mask for finding in findings if finding.shown_mask}
    return [shown.get(value) for value in range(1, max(shown, default=0) + 1)]


def shared_voxels(first: Patch | None, second: Patch | None) -> int:
    if first is None or second is None:
        return 0
    if any(a.start >= b.stop or b.start >= a.stop for a, b in zip(first.region, second.region, strict=True)):
        return 0
    return int((first.values & second.on(first.region)).sum())


def same_voxels(first: Patch | None, second: Patch | None) -> bool:
    if first is None or second is None:
        return first is second
    return bool(shared_voxels(first, second) == first.values.sum() == second.values.sum())


def distinct(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """By value, each with an id and a value of its own. Where two have the same, the earlier one keeps it."""
    ids, values = {finding.id for finding in findings}, {finding.value for finding in findings}
    done: dict[int, Finding] = {}
    used: set[str] = set()
    for finding in findings:
        name, value, copies = finding.id, finding.value, 1
        if value in done:
            value = min(set(range(1, len(values) + 2)) - values)
        while name in used or (name != finding.id and name in ids):
            copies += 1
            name = str(copies) if finding.id.isdigit() else f"{finding.id} ({copies})"
        values.add(value)
        used.add(name)
        done[value] = replace(finding, id=name, value=value, prompt=finding.prompt and replace(finding.prompt, id=name))
    return tuple(done[value] for value in sorted(done))
