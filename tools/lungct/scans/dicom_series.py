"""Finding the one CT scan in a folder of DICOM files."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_lowercase

from pydicom.uid import SecondaryCaptureImageStorage

from custom_nets.errors import InputError
from lungct.scans.checks import SeriesChoiceError
from lungct.scans.dicom_headers import CT_CLASSES, Image, Plane, Slice, read_header
from lungct.scans.dicom_phases import MIN_PASS, Stack, split_phases

PROJECTION = re.compile(r"(?<![A-Z])(MIP|M(IN|AX)[ _-]?IP|MAXIMUM|MINIMUM|PROJECTION|VRT|VOLREN|RENDER)(?![A-Z])")
REFORMAT = re.compile(r"(?<![A-Z])(AVERAGE|AVG|AIP|MEAN|SLAB|MPR|REFORMATTED)(?![A-Z])")
#: A derived image that is thicker than this is a slab for viewing, not a slice.
SLAB_MM = 5.05
#: What spectral scanners store in place of Hounsfield units.
OTHER_UNITS = ("Z_EFF", "ED", "EDW", "MGML", "PCT")


@dataclass(frozen=True)
class Series:
    """A scan that the user can pick.

    Attributes:
        label: its series number, with a letter if other scans in the folder share that.
        images: all the CT images with its series UID.
        unplaced: how many of those belong to no scan.
    """

    stack: Stack
    label: str
    images: Sequence[Image]
    unplaced: int

    @property
    def first(self) -> Image:
        return self.stack.slices[0].image


def find_series(path: Path, wanted: str = "") -> list[Image]:
    """The slices of the scan that `choose_series` finds."""
    return [one.image for one in choose_series(path, wanted).stack.slices]


def choose_series(path: Path, wanted: str = "") -> Series:
    """The CT scan in a folder and its subfolders, or the one that a file belongs to."""
    path = path.parent if path.name.upper() == "DICOMDIR" and path.is_file() else path
    files = _read_headers(path)
    damaged = [file for file in files if file.pixels_at is None and _may_be_ct(file)]
    found, faults = _scans([file for file in files if file.pixels_at is not None and file.modality == "CT"])
    own = next((file for file in files if file.path == path), None)
    if own is not None:
        same_uid = [s for s in found if s.first.text("SeriesInstanceUID") == own.text("SeriesInstanceUID")]
        holding = [s for s in found if any(one.image.path == path for one in s.stack.slices)]
        found = (holding if not wanted else []) or same_uid or holding
    if not found:
        raise _nothing_usable(path, files if own is None else [own], damaged, faults)
    named = [
        s for s in found if wanted.lower() in ("", s.label, *map(s.first.text, ("SeriesNumber", "SeriesInstanceUID")))
    ]
    matches = [s for s in named if not _unusable(s.stack)]
    if named and not matches:
        raise InputError(f"{path} {_unusable(named[0].stack)}: use the thin slices that it was made from")
    if matches and all(series.stack.mixed for series in matches):
        raise InputError(
            f"{path} holds several phases at the same positions, and nothing in their headers tells them apart"
        )
    if len(matches) != 1:
        raise _choice(path, wanted, len(matches), [s for s in found if not _unusable(s.stack)] or found)
    for file in damaged:
        if _may_belong(file, matches[0]):
            raise _damaged(file)
    return matches[0]


def _read_headers(path: Path) -> list[Image]:
    if path.is_file():
        own = read_header(path)
        if own is None:
            raise InputError(f"{path} is not a scan: give a NIfTI, MHD, MHA or NRRD file, or a DICOM folder")
        if (own.number("NumberOfFrames") or 1) > 1 and not own.text("ConcatenationUID"):
            return [own]
        paths = [file for file in sorted(path.parent.iterdir()) if file == path or not file.name.startswith(".")]
        return [found for file in paths if file.is_file() and (found := own if file == path else read_header(file))]
    paths = [file for file in sorted(path.rglob("*")) if not any(p[0] == "." for p in file.relative_to(path).parts)]
    return [found for file in paths if file.is_file() and (found := read_header(file))]


def _may_be_ct(file: Image) -> bool:
    return any(kind.startswith(file.sop_class) for kind in CT_CLASSES) and file.modality in ("CT", "C", "unknown")


def _may_belong(damaged: Image, series: Series) -> bool:
    """A slice that is cut short is an error, never skipped. It may be cut before, or within, its series UID."""
    uid, uids = damaged.text("SeriesInstanceUID"), {image.text("SeriesInstanceUID") for image in series.images}
    if not uid or len(uids) > 1:
        named_dicom = damaged.sop_class or damaged.path.suffix.lower() in (".dcm", ".ima")
        return bool(named_dicom) and damaged.path.parent in {image.path.parent for image in series.images}
    # A header that goes on past the UID has all of it.
    return uid in uids or (uids.pop().startswith(uid) and max(damaged.header.keys()) == 0x0020000E)


def _damaged(file: Image) -> InputError:
    return InputError(f"cannot read {file}, which is empty, damaged or truncated: it has no pixels")


def _by_series(files: Sequence[Image]) -> list[list[Image]]:
    """Some anonymisers remove the series UID, and some give each slice its own."""
    counts = Counter(file.text("SeriesInstanceUID") for file in files)
    series: dict[tuple[object, ...], list[Image]] = defaultdict(list)
    for file in files:
        uid = file.text("SeriesInstanceUID")
        if uid and (counts[uid] > 1 or (file.number("NumberOfFrames") or 1) > 1):
            series[(uid,)].append(file)
        else:
            series[file.text("SeriesNumber"), file.text("SeriesDescription"), file.path.parent].append(file)
    return [
        part
        for key, group in series.items()
        for part in ([group] if len(key) == 1 or len(group) >= MIN_PASS else [[file] for file in group])
    ]


def _scans(files: Sequence[Image]) -> tuple[list[Series], list[InputError]]:
    """Also returns why images could not be placed."""
    found, faults = [], []
    for group in _by_series(files):
        images: list[Image] = []
        planes: list[Plane] = []
        for file in group:
            try:
                images += [image for image in file.frames() if not _is_picture(image)]
            except InputError as fault:
                faults.append(fault)
        # Captures stand in for slices only in a series that has no others.
        images = [image for image in images if image.sop_class != SecondaryCaptureImageStorage] or images
        alike: dict[tuple[Plane, bool], list[Slice]] = defaultdict(list)
        for image in images:
            try:
                position, plane = image.numbers("ImagePositionPatient", 3), Plane.of(image)
            except InputError as fault:
                faults.append(fault)
                continue
            planes += [] if any(map(plane.matches, planes)) else [plane]
            plane = next(filter(plane.matches, planes))
            alike[plane, _is_projection(image)].append(Slice(image, plane, position))
        split = [(slices, [s for s in split_phases(slices) if len(s.slices) > 1]) for slices in alike.values()]
        unplaced = len(images) - sum(len(slices) for slices, stacks in split if stacks)
        found += [Series(s, group[0].text("SeriesNumber"), group, unplaced) for _, stacks in split for s in stacks]
    return _lettered(found), faults


def _lettered(found: Sequence[Series]) -> list[Series]:
    usable = [series for series in found if not _unusable(series.stack)]
    counts, used, result = Counter(series.label for series in usable), Counter[str](), []
    for series in usable:
        rounds, letter = divmod(used[series.label], 26)
        used[series.label] += 1
        shared = counts[series.label] > 1 or not series.label
        result.append(replace(series, label=series.label + ascii_lowercase[letter] * (rounds + 1) * shared))
    return result + [series for series in found if _unusable(series.stack)]


def _is_picture(image: Image) -> bool:
    """Scouts, dose reports and screen captures are CT images too."""
    kind = (image.text("FrameType") or image.text("ImageType")).upper()
    return "LOCALIZER" in kind or "SCREEN SAVE" in kind or (image.number("SamplesPerPixel") or 1) > 1


def _derivation(image: Image) -> str:
    """The words that say how an image was made. A description counts only for a derived image."""
    kind = f"{image.text('FrameType') or image.text('ImageType')} {image.text('VolumeBasedCalculationTechnique')}"
    return (kind + " " + image.text("SeriesDescription", "DerivationDescription") * ("DERIVED" in kind)).upper()


def _is_projection(image: Image) -> bool:
    return bool(PROJECTION.search(_derivation(image)))


def _unusable(stack: Stack) -> str:
    """Why nothing can be measured on a stack, if so."""
    first, second = stack.slices[:2]
    words, thickness = _derivation(first.image), first.image.number("SliceThickness") or 0
    if _is_projection(first.image):
        return "is a projection (MIP or the like), in which a nodule has another size"
    overlapping = thickness > 1.5 * (second.height - first.height)
    if "DERIVED" in words and thickness > SLAB_MM and (overlapping or REFORMAT.search(words)):
        return f"holds derived slabs {thickness:g} mm thick, in which a nodule has another size"
    if (unit := first.image.text("RescaleType").upper()) in OTHER_UNITS:
        return f"is not in Hounsfield units (HU), but a spectral map in {unit}"
    return ""


def _nothing_usable(
    path: Path, files: Sequence[Image], damaged: Sequence[Image], faults: Sequence[InputError]
) -> InputError:
    kinds = {file.modality for file in files if file.pixels_at is not None}
    if broken := [file for file in damaged if file in files]:
        return _damaged(broken[0])
    if kinds and "CT" not in kinds:
        return InputError(f"{path} is not a CT in Hounsfield units (HU): it holds {', '.join(sorted(kinds))} images")
    if not kinds:
        return InputError(f"{path} holds no DICOM CT slices")
    if faults:
        return faults[0]
    return InputError(f"{path} holds no 3D scan, only a single slice, slices at one position, scouts or captures")


def _choice(path: Path, wanted: str, matches: int, found: Sequence[Series]) -> InputError:
    """Descriptions and UIDs can identify a patient, so they go in a note, which no table shows."""
    phases = matches > 1 and all(series.images is found[0].images for series in found)
    problem = f"{matches} phases or stacks in one series" if phases else f"{matches} CT series"
    shown, more = found[:20], f"; and {len(found) - 20} more" * (len(found) > 20)
    choices = "; ".join(f"{series.label} ({_extent(series.stack)})" for series in shown)
    error = SeriesChoiceError(
        f"{path} holds {problem if matches else 'no such CT series'}. Pick one with --series: {choices}{more}",
        {s.label: f"{s.first.text('SeriesDescription')} ({_extent(s.stack)})".strip() for s in found},
    )
    named = [
        f"{s.label} is {s.first.text('SeriesDescription')!r}, UID {s.first.text('SeriesInstanceUID')}" for s in shown
    ]
    error.add_note(f"You asked for {wanted}. " * (not matches) + f"Series {'; '.join(named)}")
    return error


def _extent(stack: Stack) -> str:
    first, last = stack.slices[0], stack.slices[-1]
    view = ("sagittal", "coronal", "axial")[int(abs(first.plane.normal).argmax())]
    step_mm, number = (last.height - first.height) / (len(stack.slices) - 1), first.image.text("AcquisitionNumber")
    return f"{len(stack.slices)} {view} images {step_mm:.3g} mm apart" + f", acquisition {number}" * number.isdigit()
