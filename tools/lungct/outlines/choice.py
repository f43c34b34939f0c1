"""Which of a file's structures are measured."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping, Sequence

from custom_nets.errors import InputError
from custom_nets.scan import Scan
from lungct.outlines.organs import LARGE_ML, Verdict, judge
from lungct.outlines.structure import Drawing, Structure

MAX_LISTED = 150


class EmptyMaskError(InputError):
    """A valid file in which nothing is outlined."""


def describe(structure: Structure, verdict: Verdict) -> str:
    facts = [verdict.reason] if verdict.reason else []
    if verdict.kind != "organ":
        facts.insert(0, "empty" if structure.shape is None else f"{structure.shape.volume_mm3 / 1000:.4g} mL")
    return f"{structure.number}{f' {structure.name!r}' if structure.name else ''} ({', '.join(facts)})"


def _listing(verdicts: Mapping[Structure, Verdict]) -> str:
    lines = [describe(*pair) for pair in sorted(verdicts.items(), key=lambda pair: pair[1].kind == "organ")]
    return "; ".join(lines[:MAX_LISTED]) + (f"; and {len(lines) - MAX_LISTED} more" if lines[MAX_LISTED:] else "")


def _matching(structures: Sequence[Structure], wanted: str) -> list[Structure]:
    """By name, then by name in any case, by number, by a pattern such as GTV*, and last as a list with commas."""
    folded = wanted.strip().casefold()
    for matches in (
        lambda s: s.name == wanted,
        lambda s: s.name.strip().casefold() == folded,
        lambda s: str(s.number) == folded,
        lambda s: fnmatch.fnmatchcase(s.title.casefold(), folded),
    ):
        if found := list(filter(matches, structures)):
            return found
    parts = [_matching(structures, part) for part in wanted.split(",")] if "," in wanted else []
    return [s for s in structures if any(s in part for part in parts)] if all(parts) else []


def _all_nodules(verdicts: Mapping[Structure, Verdict]) -> bool:
    kinds = {verdict.kind for verdict in verdicts.values()}
    if kinds != {"unknown"}:
        return kinds == {"lesion"}
    return len(verdicts) == 1 or all(s.shape and s.shape.volume_mm3 < 1000 * LARGE_ML for s in verdicts)


def choose(drawing: Drawing, scan: Scan, wanted: str, path: object) -> dict[Structure, Verdict]:
    """The structures that are `wanted` or, with none named, all of a file that holds only nodules."""
    structures = _matching(drawing.structures, wanted) if wanted else drawing.structures
    if wanted and drawing.structures and not structures:
        listing = _listing({s: judge(s, scan, drawing.ours) for s in drawing.structures})
        raise InputError(f"{path} has no structure {wanted!r}. It holds: {listing}")
    verdicts = {s: judge(s, scan, drawing.ours) for s in structures}
    verdicts = {s: verdict for s, verdict in verdicts.items() if verdict.kind == "organ" or s.shape is not None}
    if not verdicts:
        raise EmptyMaskError(f"{path} is empty: nothing is outlined in {repr(wanted) if wanted else 'it'}")
    organs = {s: verdict for s, verdict in verdicts.items() if verdict.kind == "organ"}
    if organs and (wanted or len(organs) == len(verdicts)):
        raise InputError(f"{path}: a lung or another organ is never measured as a nodule: {_listing(organs)}")
    if not wanted and not _all_nodules(verdicts):
        raise InputError(
            f"{path} may hold more than nodules. Pick with --structure NAME or NUMBER: {_listing(verdicts)}"
        )
    return verdicts
