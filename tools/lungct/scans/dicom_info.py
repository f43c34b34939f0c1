"""What a scan that was read from DICOM says of its source."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from custom_nets.scan import ScanInfo

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclass(frozen=True, eq=False)
class SourceImage:
    """One real slice, and its place on the scan's grid.

    Attributes:
        header: its file's header, without the pixels. A file's frames share it, so copy it before changing it.
        frame: its number in a multi-frame file, from 1.
        k: where it lies along the grid's third axis.
        shift: where its first pixel lies along the grid's first two axes.
    """

    path: Path
    header: Dataset = field(repr=False)
    frame: int | None
    position_lps: np.ndarray
    k: float
    shift: tuple[float, float] = (0.0, 0.0)
    instance_number: int = 0


@dataclass(frozen=True)
class DicomInfo(ScanInfo):
    """The source of a grid that is even, orthogonal and right-handed, whatever the series was.

    Attributes:
        label: what `--series` calls it: its series number, with a letter if other scans in its folder share that.
        images: the slices in use, by rising `k`.
        tilt_degrees: the angle between the slices' normal and the line through their positions.
        patient_id, kernel, thickness_mm, contrast: as the header has them, to tell whether two scans are comparable.
    """

    label: str = ""
    images: tuple[SourceImage, ...] = field(default=(), repr=False)
    tilt_degrees: float = 0.0
    patient_id: str = field(default="", repr=False)
    kernel: str = ""
    thickness_mm: float = 0.0
    contrast: bool = False

    @property
    def shifted(self) -> bool:
        """Whether the slices were slid within their planes, so that the grid's pixels are not theirs."""
        return any(any(image.shift) for image in self.images)

    def nearest(self, k: float) -> SourceImage:
        after = bisect.bisect(self.images, k, key=lambda image: image.k)
        return min(self.images[max(after - 1, 0) : after + 1], key=lambda image: abs(image.k - k))

    def is_real(self, k: int) -> bool:
        """False for a slice of the grid that is interpolated between two real ones."""
        return self.nearest(k).k == k

    def to_grid(self, pixel: ArrayLike) -> np.ndarray:
        """A column, row and slice as a DICOM viewer counts them, as indices of the grid."""
        pixel, places = (
            np.asarray(pixel),
            np.array([(*image.shift, image.k - n) for n, image in enumerate(self.images)]),
        )
        return np.asarray(pixel + np.array([np.interp(pixel[2], range(len(places)), along) for along in places.T]))

    def __deepcopy__(self, memo: Any) -> DicomInfo:
        """MONAI copies an image's metadata freely, and hundreds of headers take seconds to copy."""
        return self
