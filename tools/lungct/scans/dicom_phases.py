"""Telling apart the breath-holds and phases in one series, and joining the passes that make up one scan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from custom_nets.errors import InputError
from lungct.scans.dicom_headers import Slice
from lungct.scans.dicom_pixels import PixelReader

#: Slices closer than this are at one position.
SAME_POSITION_MM = 0.01
#: Fewer slices than this are strays, not a pass.
MIN_PASS = 3
#: Slices that differ in one of these may be of different phases. Those of one scan may differ too.
ACQUISITION = (
    *("AcquisitionNumber", "TemporalPositionIdentifier", "ConvolutionKernel"),
    *("NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase"),
    *("StackID", "TemporalPositionIndex", "FrameAcquisitionNumber"),
)


@dataclass(frozen=True)
class Stack:
    """The slices of one scan from one end to the other, one at each position.

    Attributes:
        seams: the indices of the slices after which another pass takes over, where the two overlapped and differed.
        repeats: how many slices were left out because others cover their positions.
        mixed: whether it may hold slices of several phases, which nothing tells apart.
    """

    slices: tuple[Slice, ...]
    seams: tuple[int, ...] = ()
    repeats: int = 0
    mixed: bool = False


def split_phases(slices: Sequence[Slice]) -> list[Stack]:
    """Passes that mostly cover the same ground are phases. Those that only overlap at their ends are one scan."""
    tags = {one: tuple(map(one.image.text, ACQUISITION)) for one in slices}
    order = {one: (_number(one), tags[one], one.image.text("AcquisitionTime", "ContentTime")) for one in slices}
    ordered = sorted(slices, key=order.__getitem__)
    places = _by_position(ordered)
    if all(_same_pixels(first, other) for first, *others in places for other in others):
        ordered = sorted((place[0] for place in places), key=order.__getitem__)
    scans, strays = _join(_passes(ordered, tags))
    stacks = []
    for passes in scans or [[]]:
        members = [one for kept, _ in passes for one in kept] + (strays if len(scans) <= 1 else [])
        places = _by_position(sorted(members, key=order.__getitem__))
        repeated = [place for place in places if len(place) > 1]
        if len(repeated) >= MIN_PASS and len(repeated) > len(places) / 2:  # All phases at each position in turn.
            depth = int(np.bincount([len(place) for place in repeated]).argmax())
            whole = [place for place in places if len(place) == depth]
            mixed = any(len({order[one] for one in place}) < depth for place in whole)
            stacks += [Stack(phase, mixed=mixed) for phase in zip(*whole, strict=True)]
            continue
        kept = tuple(place[0] for place in places)
        overlapping = [set(own) for own, trimmed in passes if trimmed]
        seams = [n for n, (a, b) in enumerate(pairwise(kept)) if any((a in own) != (b in own) for own in overlapping)]
        stacks.append(Stack(kept, tuple(seams), len(slices if len(scans) <= 1 else members) - len(kept)))
    return stacks


def _number(one: Slice) -> tuple[float, int]:
    return one.image.number("InstanceNumber") or 0, one.image.frame or 0


def _by_position(slices: Sequence[Slice]) -> list[list[Slice]]:
    """By rising height. Those at one position stay in their order."""
    places: list[list[int]] = []
    for n in sorted(range(len(slices)), key=lambda n: slices[n].height):
        if not places or slices[n].height - slices[places[-1][-1]].height >= SAME_POSITION_MM:
            places.append([])
        places[-1].append(n)
    return [[slices[n] for n in sorted(place)] for place in places]


def _same_pixels(first: Slice, second: Slice) -> bool:
    try:
        return np.array_equal(PixelReader().hounsfield(first.image), PixelReader().hounsfield(second.image))
    except InputError:  # It is reported if this slice comes to be used.
        return False


def _passes(ordered: Sequence[Slice], tags: dict[Slice, tuple[str, ...]]) -> list[list[Slice]]:
    """By acquisition, and then by sweep. Acquisitions of a slice or two each, as in an axial scan, count as one."""
    acquisitions: dict[tuple[str, ...], list[Slice]] = defaultdict(list)
    for one in ordered:
        acquisitions[tags[one]].append(one)
    groups = [group for group in acquisitions.values() if len(group) >= MIN_PASS]
    small = [one for one in ordered if len(acquisitions[tags[one]]) < MIN_PASS]
    return sorted((run for group in (*groups, small) if group for run in _sweeps(group)), key=lambda r: _number(r[0]))


def _sweeps(group: list[Slice]) -> list[list[Slice]]:
    """Where the numbering turns back, the table went over the patient again, unless the numbers are shuffled."""
    runs = [[group[0]]]
    for one in group[1:]:
        so_far, step = runs[-1][-1].height - runs[-1][0].height, one.height - runs[-1][-1].height
        if so_far * step < 0 and min(abs(so_far), abs(step)) >= SAME_POSITION_MM:
            # A sweep back may start just beyond the end of the first, off its beat.
            *_, usual, last = np.diff([0, *(other.height for other in runs[-1][-3:])])
            runs.append([runs[-1].pop()] if abs(last) < 0.75 * abs(usual) and len(runs[-1]) > 2 else [])
        runs[-1].append(one)
    in_sweeps = sum(len(run) for run in runs if len(run) > MIN_PASS)
    if len(runs) == 1 or in_sweeps < 0.9 * len(group) or len(set(map(_number, group))) < len(group):
        return [group]
    return [group] if len(_by_position(group)) == len(group) and _fit_together(runs) else runs


def _fit_together(runs: Sequence[Sequence[Slice]]) -> bool:
    """Whether the slices of one run that lie between another's look it, as when one scan is reconstructed twice."""
    run_of = {one: n for n, run in enumerate(runs) for one in run}
    stack, pixels = sorted(run_of, key=lambda one: one.height), PixelReader()
    triples = [
        t for t in zip(stack, stack[1:], stack[2:], strict=False) if run_of[t[0]] == run_of[t[2]] != run_of[t[1]]
    ]
    misfit = 0.0
    for triple in triples[:: len(triples) // 32 + 1]:
        below, middle, above = (pixels.hounsfield(one.image) for one in triple)
        misfit += float(np.square(middle - (below + above) / 2).mean() - np.square(above - below).mean())
    return misfit <= 0


def _step_mm(slices: Sequence[Slice]) -> float:
    gaps = np.sort(np.diff([place[0].height for place in _by_position(slices)]))
    return float(gaps[(len(gaps) - 1) // 2]) if len(gaps) else SAME_POSITION_MM


def _join(passes: Sequence[list[Slice]]) -> tuple[list[list[tuple[list[Slice], bool]]], list[Slice]]:
    """Each scan's passes, less what an earlier one covers and with whether that was anything; and the strays."""
    scans: list[list[tuple[list[Slice], bool]]] = []
    steps = {run[0]: _step_mm(run) for run in passes}
    covers: list[tuple[np.ndarray, float]] = []  # Each scan's heights so far, and its finest step.
    for run in (run for run in passes if len(run) >= MIN_PASS):
        heights, step = np.array([one.height for one in run]), steps[run[0]]
        for n, (others, other_step) in enumerate(covers):
            covered = np.abs(heights[:, None] - others).min(axis=1) < 0.75 * min(step, other_step)
            if covered.sum() <= min(len(run), len(others)) / 2:
                scans[n].append(([run[i] for i in np.flatnonzero(~covered)], bool(covered.any())))
                covers[n] = np.append(others, heights[~covered]), min(step, other_step)
                break
        else:
            scans.append([(run, False)])
            covers.append((heights, step))
    return scans, [one for run in passes if len(run) < MIN_PASS for one in run]
