"""What training draws its views from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from custom_nets.geometry import Patch
from custom_nets.scan import Scan


@dataclass(frozen=True, eq=False)
class Example:
    """One labelled nodule and its surroundings.

    Attributes:
        label: its mask, with a margin.
        readers: on the label's region, reader i's mask in bit i. Zero if only the label is known.
        labelled: non-zero on every labelled nodule of the scan.
    """

    name: str
    patient: str
    scan: Scan
    label: Patch
    readers: np.ndarray
    labelled: np.ndarray
    centre_lps: np.ndarray
    length_mm: float

    @property
    def reader_masks(self) -> list[np.ndarray]:
        return [(self.readers >> bit) & 1 > 0 for bit in range(int(self.readers.max()).bit_length())]
