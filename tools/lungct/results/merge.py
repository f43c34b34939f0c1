"""What a new run does to a scan's earlier findings: a person's work stays, and the rest is replaced."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from custom_nets.geometry import Grid, Patch, gap_mm
from custom_nets.prompts.prompt import Point
from custom_nets.segmentation.neighbours import SAME_AS, TOUCHES
from custom_nets.segmentation.outliner import NEAR_MISS_MM
from lungct.results.finding import Agreement, Finding, distinct, same_voxels, shared_voxels
from lungct.training.scores import score

#: Prompts this close are the same click.
SAME_POINT_MM = 0.01


@dataclass(frozen=True)
class Run:
    """Where fresh findings come from. Neither a cohort's list nor the finder overrules anything done by hand."""

    listed: bool = False
    finding: bool = False

    @property
    def automatic(self) -> bool:
        return self.listed or self.finding


PROMPTED = Run()


@dataclass(frozen=True)
class Merged:
    """`kept` are the earlier findings that stay. `superseded` says that a person's work gave way to their new work."""

    findings: tuple[Finding, ...]
    kept: tuple[Finding, ...]
    superseded: bool
    deleted: tuple[Finding, ...]


def merge(
    earlier: Sequence[Finding],
    fresh: Sequence[Finding],
    grid: Grid,
    run: Run = PROMPTED,
    deleted: Sequence[Finding] = (),
) -> Merged:
    """What a person `deleted` comes back only if they point at it again."""
    again, fresh = pair(deleted, fresh, grid), list(fresh)
    if run.automatic:
        fresh = [finding for index, finding in enumerate(fresh) if index not in again.values()]
    else:
        deleted = [finding for index, finding in enumerate(deleted) if index not in again]
    importing = any(finding.made_by == "import" for finding in fresh)
    twins = pair(earlier, fresh, grid)
    kept, taken, superseded = [], set(), False
    for index, old in enumerate(earlier):
        twin = fresh[twins[index]] if index in twins else None
        if _stays(old, twin, run, importing):
            kept.append(_carried_over(replace(old, list_row=0) if run.listed else old, twin, grid))
            taken.add(twins.get(index))
        elif not (run.listed and old.listed) and holds_work(old):
            superseded |= not (twin and _covers(twin, old))
        if twin and old.track and not twin.track:  # It is still the nodule that was followed.
            fresh[twins[index]] = replace(twin, id=old.id, track=old.track, absent=old.absent and not twin.mask)
    others = [clear_of(finding, kept) for index, finding in enumerate(fresh) if index not in taken]
    others = [finding for finding in others if finding.mask or not finding.found]
    return Merged(distinct([*kept, *others]), tuple(kept), superseded, tuple(deleted))


def _clicks(finding: Finding) -> set[tuple[bool, Point]]:
    prompt = finding.prompt
    return {(True, p) for p in prompt.include_lps} | {(False, p) for p in prompt.exclude_lps} if prompt else set()


def holds_work(finding: Finding) -> bool:
    """An outline of format 1 has no prompt, and may have had corrections."""
    unknown = finding.prompt is None and finding.mask is not None
    return bool(finding.decision or finding.by_hand or finding.made_by != "model" or _clicks(finding) or unknown)


def _covers(new: Finding, old: Finding) -> bool:
    """Whether a new finding has all of the work in an old one."""
    if old.made_by == "model":
        return not old.decision and old.prompt is not None and _clicks(old) <= _clicks(new)
    return same_voxels(old.mask, new.mask)


def _stays(old: Finding, twin: Finding | None, run: Run, importing: bool) -> bool:
    if twin and twin.made_by != "model" and not run.automatic:  # They asked for this very outline to be measured.
        return (old.made_by == "edit" or bool(old.decision)) and same_voxels(old.mask, twin.mask)
    if old.decision or old.made_by == "edit" or old.by_hand:
        return True
    if run.listed and old.listed:
        return False
    if (old.found or old.track) and not holds_work(old):  # One more click does not undo a search.
        return twin is None and (bool(old.track) or not run.finding)
    if old.made_by == "import":
        return run.automatic or not importing
    if run.automatic:  # Any click of theirs that found something counts, unless the list now has it too.
        return (old.mask is not None or holds_work(old)) and not (
            twin and _same_point(old, twin) and _covers(twin, old)
        )
    if not holds_work(old) or (old.listed and old.prompt is None):
        return False
    return twin is None or (_clicks(twin) < _clicks(old) if old.prompt else not _clicks(twin))


def _same_point(first: Finding, second: Finding) -> bool:
    if first.prompt is None or second.prompt is None:
        return False
    return bool(np.linalg.norm(np.subtract(first.prompt.point_lps, second.prompt.point_lps)) <= SAME_POINT_MM)


def _neighbours(earlier: Sequence[Finding], fresh: Sequence[Finding]) -> Iterator[tuple[int, int, Finding, Finding]]:
    """The pairs that are worth a closer look, since a scan may have hundreds of findings."""
    points = np.array([finding.point_lps or (np.nan,) * 3 for finding in fresh]).reshape(-1, 3)
    sizes = np.array([f.measurements.long_axis_mm if f.measurements else np.nan for f in fresh])
    for i, old in enumerate(earlier):
        reach = 3 * (sizes + (old.measurements.long_axis_mm if old.measurements else np.nan)) + 10
        far = np.linalg.norm(points - (old.point_lps or np.nan), axis=1) > reach
        yield from ((i, j, old, fresh[j]) for j in np.flatnonzero(~far).tolist())


def _likeness(old: Finding, new: Finding, grid: Grid) -> float:
    """Above 0 if they are the same nodule. Ids do not say so, since they are numbered in the order of the clicks."""
    likeness, shared = 2.0 * _same_point(old, new), shared_voxels(old.mask, new.mask)
    if old.mask and new.mask:
        share = shared / min(old.mask.values.sum(), new.mask.values.sum())
        if share >= 0.5 or not shared:
            return likeness + share
    mask, point = (old.mask, new.point_lps) if old.mask else (new.mask, old.point_lps)
    if mask is None or point is None or not grid.crop(grid.widen(mask.region, NEAR_MISS_MM)).contains(point):
        return likeness
    return likeness + 0.25 * (gap_mm(mask, grid, point) <= NEAR_MISS_MM)


def pair(earlier: Sequence[Finding], fresh: Sequence[Finding], grid: Grid) -> dict[int, int]:
    """For each earlier finding that is among the fresh ones, by its index, the index of that."""
    likeness = [(-_likeness(old, new, grid), i, j) for i, j, old, new in _neighbours(earlier, fresh)]
    twins: dict[int, int] = {}
    for unlike, i, j in sorted(likeness):
        if unlike < 0 and i not in twins and j not in twins.values():
            twins[i] = j
    return twins


def _carried_over(old: Finding, twin: Finding | None, grid: Grid) -> Finding:
    """It takes a name in place of a number, and a list's place. An outline from elsewhere is scored against."""
    if twin is None:
        return old
    old, by_hand = replace(old, list_row=twin.list_row or old.list_row), bool(old.decision) or old.made_by != "model"
    if twin.listed and not by_hand:
        old = replace(old, id=twin.id if old.id.isdigit() else old.id, value=twin.value)
    elif old.id.isdigit() and not twin.id.isdigit():
        old = replace(old, id=twin.id)
    if old.made_by == "import" and old.mask and twin.made_by == "model":
        return replace(old, prompt=twin.prompt, model=twin.model, agreement=agreement(twin.mask, old.mask, grid))
    if twin.agreement and same_voxels(old.mask, twin.mask):
        return replace(old, prompt=old.prompt or twin.prompt, model=twin.model, agreement=twin.agreement)
    return old


def agreement(outline: Patch | None, reference: Patch, grid: Grid) -> Agreement:
    scores = score(outline, reference, grid)
    return Agreement(
        model_volume_mm3=0.0 if outline is None else int(outline.values.sum()) * grid.voxel_mm3,
        dice=scores["dice"],
        surface_distance_mm=None if outline is None else scores["asd_mm"],
        volume_difference_percent=100 * scores["volume_error"],
    )


def clear_of(finding: Finding, kept: Sequence[Finding]) -> Finding:
    """No voxel is counted twice, and it is never a person's outline that gives way."""
    for other in kept:
        mask, shared = finding.mask, shared_voxels(finding.mask, other.shown_mask)
        if not (shared and mask and other.mask):
            continue
        if shared >= 0.5 * mask.values.sum():
            note = SAME_AS + other.id
            return replace(finding, status="duplicate", note=note, mask=None, volume_interval_mm3=None, agreement=None)
        rest = Patch(mask.region, mask.values & ~other.mask.on(mask.region)).trimmed()
        note = finding.note if TOUCHES in finding.note else "; ".join(filter(None, (finding.note, TOUCHES)))
        finding = replace(finding, status="review", note=note, mask=rest, volume_interval_mm3=None)
    return finding
