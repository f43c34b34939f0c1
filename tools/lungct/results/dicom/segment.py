"""A nodule, as all three DICOM files describe it."""

from __future__ import annotations

import colorsys
from dataclasses import dataclass, field

import highdicom as hd

from custom_nets.geometry import Patch
from lungct.bundle import Model
from lungct.results.dicom.text import long_string
from lungct.results.finding import Finding

CATEGORY = hd.sr.CodedConcept("49755003", "SCT", "Morphologically Abnormal Structure")
NODULE = hd.sr.CodedConcept("27925004", "SCT", "Nodule")
LUNG = hd.sr.CodedConcept("39607008", "SCT", "Lung")
#: Hues this far apart never repeat, and each is far from those before it.
GOLDEN_TURN = 0.381966


@dataclass(frozen=True, eq=False)
class Segment:
    """Segments are numbered from 1 without gaps, whatever their values in the mask file."""

    number: int
    finding: Finding
    mask: Patch
    tracking_uid: str = field(default_factory=hd.UID)

    @property
    def label(self) -> str:
        return long_string(self.finding.id).strip() or str(self.number)

    @property
    def model(self) -> Model | None:
        """The model whose outline this is, as it drew it."""
        return self.finding.model if self.finding.made_by == "model" else None

    @property
    def origin(self) -> str:
        others = {"model": "Model-labelled", "import": "Imported outline", "edit": "Edited outline"}
        return long_string(f"Model-labelled by {self.model}") if self.model else others[self.finding.made_by]

    @property
    def colour_rgb(self) -> tuple[int, int, int]:
        hue = (self.finding.value - 1) * GOLDEN_TURN % 1
        red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.75, 1))
        return red, green, blue
