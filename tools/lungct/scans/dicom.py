"""Reading a DICOM scan by its slices' positions, in Hounsfield units."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from custom_nets.errors import InputError
from custom_nets.scan import Scan
from lungct.scans.checks import check_shape
from lungct.scans.dicom_headers import Image
from lungct.scans.dicom_info import DicomInfo, SourceImage
from lungct.scans.dicom_pixels import PixelReader, rescale
from lungct.scans.dicom_series import Series, choose_series
from lungct.scans.stacking import Layout

#: A grid with more slices than this for each real one would be mostly invented.
MAX_SLICES_PER_REAL = 10

# pydicom quotes a header's values when they break the standard's syntax, and those can be a patient's.
warnings.filterwarnings("ignore", module=r"pydicom\.")


def read_dicom(path: Path, series: str = "") -> Scan:
    chosen = choose_series(path, series)
    slices, plane = chosen.stack.slices, chosen.stack.slices[0].plane
    images, positions = [one.image for one in slices], np.array([one.position_lps for one in slices])
    _check_rescale(images, path)
    layout = Layout.of(
        positions, plane.size, np.column_stack([*(plane.cosines * plane.pixel_mm[:, None]), plane.normal])
    )
    levels = layout.places[:, 2].tolist()
    if layout.grid.shape[2] > MAX_SLICES_PER_REAL * len(slices):
        n = int(np.diff(levels).argmax())
        raise InputError(
            f"{path} lacks most of its slices: the gap between {images[n]} and {images[n + 1]} is "
            f"{slices[n + 1].height - slices[n].height:.4g} mm, where others are {layout.grid.spacing_mm[2]:.3g} mm"
        )
    check_shape(layout.grid.shape, path)
    whole_numbers = all(value.is_integer() for image in images for value in rescale(image))
    voxels = layout.fill(map(PixelReader().hounsfield, images), np.int16 if whole_numbers else np.float32)
    along = (positions[-1] - positions[0]) / np.linalg.norm(positions[-1] - positions[0])
    shifted = bool(layout.places[:, :2].any())
    tilt = float(np.degrees(np.arccos(min(along @ plane.normal, 1)))) if shifted else 0.0
    info = DicomInfo(
        date=images[0].date,
        series_uid=images[0].text("SeriesInstanceUID"),
        notes=_notes(chosen, layout, tilt),
        gaps=tuple((levels[n], levels[n + 1]) for n in sorted({*layout.gaps, *chosen.stack.seams})),
        label=chosen.label,
        images=tuple(
            SourceImage(
                image.path, image.header, image.frame, position, k, (i, j), int(image.number("InstanceNumber") or 0)
            )
            for image, position, (i, j, k) in zip(images, positions, layout.places.tolist(), strict=True)
        ),
        tilt_degrees=tilt,
        patient_id=images[0].text("PatientID"),
        kernel=images[0].text("ConvolutionKernel"),
        thickness_mm=images[0].number("SliceThickness") or 0.0,
        contrast=images[0].text("ContrastBolusAgent").casefold() not in ("", "no", "none"),
    )
    return Scan(voxels, layout.grid.affine_lps, info)


def _check_rescale(images: Sequence[Image], path: Path) -> None:
    """A slice without the others' intercept or slope may be stored as they are, or in HU already."""
    for keyword, neutral in (("RescaleIntercept", 0), ("RescaleSlope", 1)):
        values = [image.number(keyword) for image in images]
        lacking = [str(image) for image, value in zip(images, values, strict=True) if value is None]
        if lacking and any(value not in (None, neutral) for value in values):
            raise InputError(
                f"{len(lacking)} of the {len(images)} slices of {path} have no {keyword}, so their Hounsfield units "
                f"are unknown: {'; '.join(lacking[:5])}" + " and others" * (len(lacking) > 5)
            )


def _notes(series: Series, layout: Layout, tilt_degrees: float) -> tuple[str, ...]:
    notes, levels, slices = [], layout.places[:, 2], series.stack.slices
    if series.stack.repeats:
        notes.append(
            f"Left out {series.stack.repeats} slice(s) that repeat a position; the lower InstanceNumber was kept."
        )
    if series.unplaced:
        notes.append(
            f"Left out {series.unplaced} image(s) of the series that have another plane or size, or no position."
        )
    if invented := layout.grid.shape[2] - int((levels % 1 == 0).sum()):
        n = int(np.diff(levels).argmax())
        notes.append(
            f"Slices are missing or unevenly spaced, so {invented} of the {layout.grid.shape[2]} slices are "
            f"interpolated. The widest gap is {slices[n + 1].height - slices[n].height:.3g} mm, "
            f"at z = {slices[n].position_lps[2]:.1f}."
        )
    if layout.places[:, :2].any():
        notes.append(
            f"The slices are not straight above one another (a tilt of {tilt_degrees:.1f} degrees), so each was moved "
            "within its plane onto an upright grid."
        )
    return tuple(notes)
