"""The end of a finder's run: its weights get the cut-off at which they do no worse than the starting ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import special

from custom_nets.finding.second_look import SecondLook
from lungct.distributed import gather
from lungct.training import froc
from lungct.training.ending import HEADER, Ending, Weights, outcome, paired_line
from lungct.training.find_evaluation import MeanSensitivity
from lungct.tuning import Tuning

Scans = Sequence[froc.Marked]

#: The default `min_score`, to which the cut-off is moved.
DEFAULT = 0.5


def _found(scans: Scans, cut: float) -> list[float]:
    return [float(hit >= cut) for one in scans for hit in one.hits]


def _false(scans: Scans, cut: float) -> int:
    return int((froc.counted(scans)[0] >= cut).sum())


def _cuts(scans: Scans) -> list[float]:
    """One between each two scores, and one beyond them at either end."""
    scores = np.unique([*froc.counted(scans)[0], *(hit for one in scans for hit in one.hits if hit > 0)])
    logits = special.logit(scores.clip(1e-6, 1 - 1e-6))
    return [*map(float, special.expit([*logits[:1] - 0.1, *(logits[1:] + logits[:-1]) / 2, *logits[-1:] + 0.1]))]


def no_worse_at(before: Scans, after: Scans, cuts: Sequence[float]) -> float | None:
    """The cut-off, nearest to the default, at which `after` finds no fewer nodules and has no more false findings."""
    found, false = sum(_found(before, DEFAULT)), _false(before, DEFAULT)
    fitting = [cut for cut in (DEFAULT, *cuts) if sum(_found(after, cut)) >= found and _false(after, cut) <= false]
    return min(fitting, key=lambda cut: abs(cut - DEFAULT), default=None)


def one_false_a_scan(scans: Scans, cuts: Sequence[float]) -> float:
    """The default, if no cut-off gives more than that."""
    (above,) = froc.cut_offs(scans, [1])
    return min((cut for cut in cuts if cut > above > 0), default=DEFAULT)


def paired_table(before: Scans, after: Scans, cut: float) -> str:
    patients = [one.reference.patient for one in before for _ in one.hits]
    lines = [HEADER, paired_line("Nodules found", _found(before, DEFAULT), _found(after, cut), patients, ".1%")]
    old, new, count = _false(before, DEFAULT), _false(after, cut), froc.counted(before)[1]
    lines.append(f"| False findings, in the lungs of {round(count, 2):g} scans | {old} | {new} | {new - old:+} |")
    start, end = (froc.sensitivities(scans).mean() for scans in (before, after))
    return "\n".join([*lines, f"| LUNA16's score | {start:.3f} | {end:.3f} | {end - start:+.3f} |"])


class FindConclusion(Ending):
    """Keeps the weights with the higher LUNA16 score, if they have such a cut-off.

    Args:
        second_look: the validator's. Without one, a score has no offset to move.
        tuning: what the starting weights carry.
        settings: `Ending`'s.
    """

    def __init__(self, second_look: SecondLook | None, tuning: Tuning, **settings: Any) -> None:
        super().__init__(**settings)
        self.spread, self.shift = second_look.spread if second_look else 0, tuning.get("shift", 0)

    def _score(self, network: torch.nn.Module, weights: Weights) -> Scans:
        self.validate(network, weights, metric := MeanSensitivity())
        return sorted(gather(metric.scans), key=lambda one: (one.reference.patient, one.reference.name))

    def _carrying(self, cut: float) -> Tuning:
        return {"shift": self.shift + self.spread * float(special.logit(cut))}

    def choose(self, network: torch.nn.Module, initial: Weights, trained: Weights) -> tuple[Weights, Tuning, str]:
        after = self._score(network, trained)
        cuts = _cuts(after) if self.spread else []
        if not initial:
            said = "model.pt carries its cut-off, for at most one false finding a scan on validation."
            return trained, self._carrying(one_false_a_scan(after, cuts)), said if cuts else "model.pt is written."
        before = self._score(network, initial)
        cut = no_worse_at(before, after, cuts)
        better = cut is not None and bool(froc.sensitivities(after).mean() > froc.sensitivities(before).mean())
        cut = cut or DEFAULT
        gains = np.subtract(_found(after, cut), _found(before, DEFAULT)).tolist()
        said = outcome(better, gains, [one.reference.patient for one in before for _ in one.hits])
        text = f"{paired_table(before, after, cut)}\n\n{said} It carries its cut-off."
        return (trained, self._carrying(cut), text) if better else (initial, self._carrying(DEFAULT), text)
