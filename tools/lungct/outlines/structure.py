"""What every format of outlines is read into."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from custom_nets.geometry import Grid, Patch, region_bounds

#: The manufacturer in the DICOM files that we write.
MAKER = "Lung nodule bundles"


@dataclass(frozen=True, eq=False)
class Shape:
    """A solid on a grid of its own. `cover` is the share of each voxel that it fills: a bool, or 0 to 1."""

    grid: Grid
    cover: Patch

    @cached_property
    def volume_mm3(self) -> float:
        return float(self.cover.values.sum(dtype=float)) * self.grid.voxel_mm3

    def sample_lps(self, count: int = 4000) -> np.ndarray:
        """The centres of up to `count` voxels, drawn evenly from the solid."""
        values = self.cover.values
        filled = np.flatnonzero(values if values.dtype == bool else values >= values.max() / 2)
        if len(filled) > count:
            filled = np.random.default_rng(0).choice(filled, count)
        voxels = np.column_stack(np.unravel_index(filled, values.shape))
        return self.grid.to_world(voxels + region_bounds(self.cover.region)[0])


@dataclass(frozen=True, eq=False)
class Structure:
    """One label value, segment or region of interest. It is decoded only if its shape is asked for.

    Attributes:
        number: its label value, segment number or ROI number.
        name: empty if the format has no names.
        term: what the file's codes call it, such as "Mass" or "Heart".
    """

    number: int
    decode: Callable[[], Shape | None]
    name: str = ""
    term: str = ""

    @cached_property
    def shape(self) -> Shape | None:
        """`None` if it is empty."""
        return self.decode()

    @property
    def title(self) -> str:
        return self.name or str(self.number)


@dataclass(frozen=True)
class Drawing:
    """A file's structures, and what it says of the scan that they were drawn on.

    Attributes:
        extent: the grid of a label map, which is often that of its scan.
        uids: every series and frame of reference that a DICOM file names.
        ours: we wrote it, so each structure is one nodule whatever its name and however many its pieces.
    """

    structures: list[Structure]
    extent: Grid | None = None
    uids: frozenset[str] = frozenset()
    patient_id: str = ""
    ours: bool = False
