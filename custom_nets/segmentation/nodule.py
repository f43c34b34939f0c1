"""What segmentation returns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from custom_nets.geometry import Patch
from custom_nets.prompts.prompt import Prompt

Status = Literal["ok", "review", "no nodule", "duplicate", "error"]


@dataclass(frozen=True)
class Nodule:
    """The answer to one prompt.

    Attributes:
        mask: on the scan's grid. Only the statuses "ok" and "review" have one.
        probability: the network's belief in each voxel, before the threshold.
        presence: its belief that the prompt is on a nodule.
        doubt: how unsure the outline is, from 0 upwards.
        volume_factor: the volume's interval is the volume divided and multiplied by this.
        note: the reason for any status but "ok".
    """

    prompt: Prompt
    status: Status
    mask: Patch | None = None
    probability: Patch | None = None
    presence: float = 0.0
    doubt: float = 0.0
    volume_factor: float = 1.0
    note: str = ""

    def doubted(self, *reasons: str) -> Nodule:
        """The same nodule, marked "review" if there is any reason to."""
        return replace(self, status="review", note="; ".join(filter(None, (self.note, *reasons)))) if reasons else self


@dataclass(frozen=True)
class Nodules:
    """A scan's nodules as one object, which MONAI leaves whole when it unbatches a mask's metadata."""

    items: tuple[Nodule, ...]
