"""Finding the one CT series in a folder, from the headers alone."""

from __future__ import annotations

import struct
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError

from custom_nets.errors import InputError, one_line

CT_IMAGE = "1.2.840.10008.5.1.4.1.1.2"
PARSE_ERRORS = (
    InvalidDicomError,
    BytesLengthException,
    OSError,
    EOFError,
    struct.error,
    ValueError,
    TypeError,
    KeyError,
)


@dataclass(frozen=True, eq=False)
class Slice:
    """A DICOM image whose pixels have not been read."""

    path: Path
    header: pydicom.Dataset

    @property
    def position_lps(self) -> np.ndarray:
        return self.numbers("ImagePositionPatient", 3)

    @property
    def cosines(self) -> np.ndarray:
        """The direction along a row, and the direction down a column."""
        return self.numbers("ImageOrientationPatient", 6).reshape(2, 3)

    @property
    def instance(self) -> int:
        return int(self.header.get("InstanceNumber") or 0)

    def numbers(self, keyword: str, count: int) -> np.ndarray:
        try:
            values = np.array(self.header.get(keyword), dtype=float).reshape(count)
            if np.isfinite(values).all():
                return values
        except PARSE_ERRORS:
            pass
        raise InputError(f"{self.path} has no valid {keyword}, so its geometry is unknown")


def read_header(path: Path) -> Slice | None:
    """`None` for a file that is not a DICOM image. A slice that is cut short is an error, never skipped."""
    named_dicom = path.suffix.lower() in (".dcm", ".ima")
    if not named_dicom and not pydicom.misc.is_dicom(path):
        return None
    try:
        header = pydicom.dcmread(path, defer_size=2048, force=True)
        kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
    except PARSE_ERRORS as error:
        raise InputError(f"cannot read {path}, which is damaged or truncated: {one_line(error)}") from error
    if "PixelData" in header:
        return Slice(path, header)
    if CT_IMAGE.startswith(kind or ""):
        raise InputError(f"cannot read {path}, which is empty, damaged or truncated: it has no pixels")
    return None


def _describe(slices: list[Slice]) -> str:
    header = slices[0].header
    number, description = header.get("SeriesNumber", "?"), str(header.get("SeriesDescription", ""))
    return f"number {number}, {description!r}, {len(slices)} images, UID {header.get('SeriesInstanceUID')}"


def find_series(path: Path, wanted: str = "") -> list[Slice]:
    """The slices of the CT series in a folder and its subfolders, or of the series that a file belongs to."""
    folder = path
    if path.is_file():
        chosen = read_header(path)
        if chosen is None:
            raise InputError(f"{path} is not a scan: give a NIfTI, MHD, MHA or NRRD file, or a DICOM folder")
        folder, wanted = path.parent, str(chosen.header.get("SeriesInstanceUID", ""))
    series: dict[str, list[Slice]] = defaultdict(list)
    other_kinds = set()
    for file in sorted(folder.rglob("*") if folder == path else folder.iterdir()):
        hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        found = read_header(file) if file.is_file() and not hidden else None
        if found is None:
            continue
        if found.header.get("Modality") != "CT":
            other_kinds.add(str(found.header.get("Modality")))
        elif "LOCALIZER" not in (found.header.get("ImageType") or ()):
            series[str(found.header.get("SeriesInstanceUID", ""))].append(found)
    if not series and other_kinds:
        raise InputError(
            f"{path} is not a CT in Hounsfield units (HU): it holds {', '.join(sorted(other_kinds))} images"
        )
    if not series:
        raise InputError(f"{path} holds no DICOM CT slices")

    # Dose reports and screen captures are CT images too, but not stacks of slices.
    stacks = [s for s in series.values() if len(s) > 1 and "ImagePositionPatient" in s[0].header]
    if not stacks and any(int(s[0].header.get("NumberOfFrames") or 1) > 1 for s in series.values()):
        raise InputError(f"{path} is multi-frame Enhanced CT, which is not supported: convert it to NIfTI or NRRD")
    stacks = stacks or list(series.values())
    matches = [
        s for s in stacks if wanted in ("", s[0].header.get("SeriesInstanceUID"), str(s[0].header.get("SeriesNumber")))
    ]
    if len(matches) != 1:
        problem = f"holds {len(matches)} CT series" if matches else f"holds no CT series {wanted}"
        raise InputError(f"{path} {problem}. Pick one with --series NUMBER or UID: {'; '.join(map(_describe, stacks))}")
    return _without_key_image(matches[0])


def _without_key_image(slices: list[Slice]) -> list[Slice]:
    """Reformatted series often begin with one picture, in another plane, that shows where their slices lie."""
    planes = [int(np.abs(np.cross(*s.cosines)).argmax()) for s in slices]
    (usual, count), *_ = Counter(planes).most_common()
    return [s for s, plane in zip(slices, planes, strict=True) if plane == usual or count < len(slices) - 1]
