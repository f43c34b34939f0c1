"""DICOM files and their slices, from one parse of each header."""

from __future__ import annotations

import struct
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.multival import MultiValue

from custom_nets.errors import InputError

CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
PARSE_ERRORS = (
    *(InvalidDicomError, BytesLengthException, struct.error, zlib.error),
    *(OSError, EOFError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError),
)
#: The functional group in which Enhanced CT keeps what other CT has at the top of its header.
GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    **dict.fromkeys(("PixelSpacing", "SliceThickness"), "PixelMeasuresSequence"),
    **dict.fromkeys(("RescaleSlope", "RescaleIntercept", "RescaleType"), "PixelValueTransformationSequence"),
    **dict.fromkeys(("FrameType", "VolumeBasedCalculationTechnique"), "CTImageFrameTypeSequence"),
    **dict.fromkeys(("StackID", "TemporalPositionIndex", "FrameAcquisitionNumber"), "FrameContentSequence"),
    "NominalPercentageOfCardiacPhase": "CardiacSynchronizationSequence",
    "NominalPercentageOfRespiratoryPhase": "RespiratorySynchronizationSequence",
    "ConvolutionKernel": "CTReconstructionSequence",
}


@dataclass(frozen=True, eq=False)
class Image:
    """A DICOM file, or one frame of it, whose pixels have not been read.

    Attributes:
        pixels_at: where the pixels start in the file, or `None` if it has none or is cut short before them.
        frame: its number in a multi-frame file, from 1.
        groups: that frame's own functional groups, and the shared ones.
    """

    path: Path
    header: pydicom.Dataset
    pixels_at: int | None
    frame: int | None = None
    groups: tuple[pydicom.Dataset, ...] = ()

    def __str__(self) -> str:
        return str(self.path) if self.frame is None else f"{self.path}, frame {self.frame}"

    def value(self, keyword: str) -> Any:
        """`None` for what is absent, empty or garbled."""
        try:
            items = [item for group in self.groups for item in group.get(GROUPS.get(keyword, "")) or ()]
            found = (holder.get(keyword) for holder in (*items, self.header))
            return next((value for value in found if value is not None and value != ""), None)
        except PARSE_ERRORS:
            return None

    def text(self, *keywords: str) -> str:
        values = [value for value in map(self.value, keywords) if value is not None]
        return " ".join(" ".join(map(str, v)) if isinstance(v, MultiValue) else str(v) for v in values).strip()

    def numbers(self, keyword: str, count: int) -> np.ndarray:
        try:
            values = np.array(self.value(keyword), dtype=float).reshape(count)
            if np.isfinite(values).all():
                return values
        except PARSE_ERRORS:
            pass
        raise InputError(f"{self} has no valid {keyword}, so its geometry is unknown")

    def number(self, keyword: str) -> float | None:
        try:
            return float(self.numbers(keyword, 1)[0])
        except InputError:
            return None

    @property
    def sop_class(self) -> str:
        return self.text("SOPClassUID") or str(self.header.file_meta.get("MediaStorageSOPClassUID") or "")

    @property
    def date(self) -> str:
        keywords = ("AcquisitionDate", "AcquisitionDateTime", "SeriesDate", "StudyDate")
        return next(filter(None, (self.text(keyword)[:8] for keyword in keywords)), "")

    @property
    def modality(self) -> str:
        stated = self.text("Modality").upper()
        return "CT" if stated in ("", "OT") and self.sop_class in CT_CLASSES else stated or "unknown"

    def frames(self) -> list[Image]:
        count, each = self.number("NumberOfFrames") or 1, self.value("PerFrameFunctionalGroupsSequence") or ()
        if count == 1 and not each:
            return [self]
        if len(each) != count:
            raise InputError(f"{self} has {count:g} frames but places {len(each)}, so its geometry is unknown")
        shared = self.value("SharedFunctionalGroupsSequence") or ()
        return [Image(self.path, self.header, self.pixels_at, n, (own, *shared)) for n, own in enumerate(each, start=1)]


@dataclass(frozen=True, eq=False)
class Plane:
    """What the slices of one stack share.

    Attributes:
        size: columns and rows.
        pixel_mm: the step along a row, and the step down a column.
        cosines: those two directions.
    """

    size: tuple[int, int]
    pixel_mm: np.ndarray
    cosines: np.ndarray

    @classmethod
    def of(cls, image: Image) -> Plane:
        columns, rows = (int(image.numbers(keyword, 1)[0]) for keyword in ("Columns", "Rows"))
        pixel_mm, cosines = image.numbers("PixelSpacing", 2)[::-1], image.numbers("ImageOrientationPatient", 6)
        cosines = cosines.reshape(2, 3)
        if pixel_mm.min() <= 0 or np.abs(cosines @ cosines.T - np.eye(2)).max() > 0.02:
            keyword = "PixelSpacing" if pixel_mm.min() <= 0 else "ImageOrientationPatient"
            raise InputError(f"{image} has no valid {keyword}, so its geometry is unknown")
        return cls((columns, rows), pixel_mm, cosines / np.linalg.norm(cosines, axis=1, keepdims=True))

    @cached_property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.cosines)
        return np.asarray(normal / np.linalg.norm(normal))

    def matches(self, other: Plane) -> bool:
        differences = np.abs(self.pixel_mm - other.pixel_mm).max(), np.abs(self.cosines - other.cosines).max()
        return self.size == other.size and max(differences) <= 1e-3


@dataclass(frozen=True, eq=False)
class Slice:
    """An image with a place in a stack."""

    image: Image
    plane: Plane
    position_lps: np.ndarray

    @cached_property
    def height(self) -> float:
        return float(self.position_lps @ self.plane.normal)


def read_header(path: Path) -> Image | None:
    """`None` for a file that is not DICOM. One that is damaged has no pixels, and perhaps an empty header."""
    if path.suffix.lower() not in (".dcm", ".ima"):
        with path.open("rb") as file:
            start = file.read(132)
        # Without a preamble, a file starts with a low element of group 2 or group 8.
        if start[128:] != b"DICM" and not (start[:2] in (b"\2\0", b"\10\0") and start[3:4] == b"\0"):
            return None
    try:
        header = pydicom.dcmread(path, defer_size=2048, force=True)
    except PermissionError:
        raise
    except PARSE_ERRORS:
        return Image(path, pydicom.FileDataset(path, {}, file_meta=pydicom.FileMetaDataset()), None)
    pixels = header.get_item("PixelData", keep_deferred=True)
    header.pop("PixelData", None)
    return Image(path, header, getattr(pixels, "value_tell", None))
