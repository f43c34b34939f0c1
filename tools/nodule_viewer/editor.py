"""What each of a person's actions does to a result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from custom_nets.errors import InputError
from custom_nets.geometry import Patch, joint_region
from custom_nets.prompts.prompt import Point, Prompt, as_point
from custom_nets.scan import Scan
from custom_nets.segmentation.masks import obey_clicks
from lungct.results.finding import Decision, Finding, distinct, shared_voxels
from lungct.results.location import Locator
from lungct.results.merge import clear_of
from lungct.results.scan_result import ScanResult

MAX_NAME = 80

#: The new result, and the id of the nodule to select.
Edited = tuple[ScanResult, str]


class RefusedError(InputError):
    """The model sees no nodule at a point, which the user can overrule."""


def finding_of(result: ScanResult, name: str) -> Finding:
    if found := next((finding for finding in result.findings if finding.id == name), None):
        return found
    raise InputError(f"nodule {name} is no longer there: it was renamed or deleted elsewhere")


def _without(result: ScanResult, old: Finding | None) -> list[Finding]:
    return [finding for finding in result.findings if finding is not old]


@dataclass(frozen=True)
class Editor:
    """`answer` gives the model's measured outlines."""

    scan: Scan
    locate: Locator
    answer: Callable[[Scan, Sequence[Prompt]], list[Finding]]

    def _put(self, result: ScanResult, old: Finding | None, new: Finding) -> Edited:
        """A changed outline has to be accepted again."""
        others = _without(result, old)
        drawn, new = new.mask, clear_of(new, others)
        new = new.measured(self.scan) if new.stale or new.mask is not drawn else new
        location = self.locate(new.mask, new.measurements) if new.mask and new.measurements else None
        new = replace(new, location=location, by_hand=True, decision="")
        if old:
            new = replace(new, id=old.id, value=old.value, track=old.track, listed=old.listed, list_row=old.list_row)
        else:
            # Above every number so far, so that one that was given up is not taken for the same nodule.
            numbers = [int(f.id) if f.id.isdecimal() else f.value for f in (*others, *result.deleted)]
            name = new.id if new.track else str(1 + max(numbers, default=0))
            new = replace(new, id=name, value=1 + max((finding.value for finding in others), default=0))
        findings = distinct([*others, new])
        return replace(result, findings=findings), next(f.id for f in findings if f.value == new.value)

    def _outlined(self, prompt: Prompt, insist: bool = False) -> Finding:
        (answer,) = self.answer(self.scan, [prompt.insisting() if insist else prompt])
        if answer.mask is None:
            raise RefusedError(answer.note)
        return answer

    def _same(self, result: ScanResult, answer: Finding) -> Finding | None:
        size = answer.mask.values.sum() if answer.mask else 0
        return next((f for f in result.findings if shared_voxels(f.mask, answer.mask) >= 0.5 * size), None)

    def outline(self, result: ScanResult, prompt: Prompt, insist: bool) -> Edited:
        """A click on a nodule that is there already selects it. A box around one that is the model's draws it anew."""
        answer = self._outlined(prompt, insist)
        same = self._same(result, answer)
        if same and not (prompt.box and same.made_by == "model" and not same.decision):
            return result, same.id
        return self._put(result, same, answer)

    def correct(self, result: ScanResult, name: str, point: Point, include: bool) -> Edited:
        old = finding_of(result, name)
        prompt = old.prompt or Prompt(old.point_lps or point)
        if prompt.box is not None and include and not prompt.box.contains(point):
            prompt = replace(prompt, box=None)
        corrected = prompt.corrected(point, include)
        (answer,) = self.answer(self.scan, [corrected])
        if old.made_by == "model" or old.mask is None:
            if answer.mask is None:
                raise InputError(f"with that click, {answer.note}. To remove the nodule, delete it")
            return self._put(result, old, replace(answer, found=old.found))
        # A person's outline takes only the change that the click makes to the model's.
        (plain,) = self.answer(self.scan, [prompt])
        mask: Patch | None = old.mask
        if answer.mask and plain.mask:
            region = joint_region(joint_region(answer.mask.region, plain.mask.region), old.mask.region)
            own, before, after = (one.on(region) for one in (old.mask, plain.mask, answer.mask))
            values = own | (after & ~before) if include else own & ~(before & ~after)
            mask = Patch(region, values) if values.any() else mask
        mask = obey_clicks(mask or old.mask, self.scan.grid, Prompt(point).corrected(point, include))
        return self._put(result, old, replace(old, prompt=corrected).edited(mask))

    def brush(self, result: ScanResult, name: str, stroke: Patch, erase: bool) -> Edited:
        """Without a name, it starts a nodule. It never takes another nodule's voxels."""
        old = finding_of(result, name) if name else None
        mask = old.mask if old else None
        for other in _without(result, old):
            if other.shown_mask and not erase:
                stroke = Patch(stroke.region, stroke.values & ~other.shown_mask.on(stroke.region))
        if erase:
            if mask is None or not shared_voxels(mask, stroke):
                return result, name
            mask = Patch(mask.region, mask.values & ~stroke.on(mask.region))
        elif not stroke.values.any():
            return result, name
        else:
            mask = mask.union(stroke) if mask else stroke
        return self._put(
            result, old, (old or Finding("", 0, "ok")).edited(mask.trimmed() if mask.values.any() else None)
        )

    def match(self, result: ScanResult, track: str, name: str, point: Point | None, insist: bool) -> Edited:
        """Say where a tracked nodule is in this scan or, without a point, that it is not there."""
        old = next((finding for finding in result.findings if finding.track == track), None)
        new = Finding(
            name, 0, "no nodule", "a person found that it is not there", old.prompt if old else None, absent=True
        )
        same = None
        if point:
            near = self.scan.grid.region_around(point)
            same = next((f for f in result.findings if f.mask and f.mask.on(near).any()), None)
            new = same or self._outlined(Prompt(point), insist)
            new = (same := same or self._same(result, new)) or new
        rest = [finding for finding in result.findings if finding is not old and finding is not same]
        if old and old is not same and old.mask and (old.decision or old.made_by != "model"):
            rest.append(replace(old, track="", id=f"{old.id} (unmatched)"))  # A person's outline is not thrown away.
        decision = new.decision
        result, name = self._put(replace(result, findings=tuple(rest)), None, replace(new, id=name, track=track))
        return decide(result, name, decision) if decision == "accepted" else (result, name)


def rename(result: ScanResult, name: str, new_name: str) -> Edited:
    old, new_name = finding_of(result, name), " ".join(new_name.split())
    if not 0 < len(new_name) <= MAX_NAME or not new_name.isprintable():
        raise InputError(f"a name has 1 to {MAX_NAME} printable characters")
    if any(finding.id == new_name for finding in _without(result, old)):
        raise InputError(f"another nodule is called {new_name}")
    return replace(
        result, findings=distinct([*_without(result, old), replace(old, id=new_name, by_hand=True)])
    ), new_name


def decide(result: ScanResult, name: str, decision: Decision) -> Edited:
    old = finding_of(result, name)
    others, new = _without(result, old), replace(old, decision=decision)
    if taken := next((other for other in others if shared_voxels(new.shown_mask, other.shown_mask)), None):
        raise InputError(f"nodule {taken.id} now has some of its voxels: delete that one first")
    return replace(result, findings=distinct([*others, new])), name


def delete(result: ScanResult, name: str) -> Edited:
    old = finding_of(result, name)
    deleted = (*result.deleted, replace(old, picture=None))
    return replace(result, findings=tuple(_without(result, old)), deleted=deleted), ""


def box_prompt(first_lps: Point, second_lps: Point, axes: np.ndarray, axis: int) -> Prompt:
    """A box that was dragged in one slice. Across the slices it leaves room for a mass twice as long."""
    directions = axes / np.linalg.norm(axes, axis=0)
    sides_mm = np.abs(np.linalg.solve(directions, np.subtract(second_lps, first_lps))) + 1
    size_mm, sides_mm[axis] = float(sides_mm.max()), 2.5 * sides_mm.max()
    centre = as_point(np.add(first_lps, second_lps) / 2)
    return replace(Prompt.from_box(centre, directions * sides_mm), size_mm=size_mm)
