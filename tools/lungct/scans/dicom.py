"""Stacking a DICOM series by its slices' positions, in Hounsfield units."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
import pydicom

from custom_nets.errors import InputError, one_line
from custom_nets.geometry import make_affine
from custom_nets.scan import AIR_HU, Scan, ScanInfo, check_shape
from lungct.scans.dicom_series import PARSE_ERRORS, Slice, find_series

#: Slices closer than this are at one position.
SAME_POSITION_MM = 0.01
#: Positions are often rounded, so they may be off an even stack by this share of the spacing.
UNEVENNESS = 0.2

# pydicom quotes a header's values when they break the standard's syntax, and those can be a patient's.
warnings.filterwarnings("ignore", module=r"pydicom\.")


def read_dicom(path: Path, series: str = "") -> Scan:
    slices, notes = _in_order(find_series(path, series))
    affine = _stack_affine(slices, path)
    first = slices[0].header
    check_shape((first.Columns, first.Rows, len(slices)), path)
    whole_numbers = all(float(value).is_integer() for s in slices for value in _rescale(s))
    voxels = np.empty((len(slices), first.Rows, first.Columns), np.int16 if whole_numbers else np.float32)
    for index, one in enumerate(slices):
        np.clip(_hounsfield(one), -32768, 32767, out=voxels[index], casting="unsafe")
    dates = (str(first.get(keyword) or "") for keyword in ("AcquisitionDate", "SeriesDate", "StudyDate"))
    info = ScanInfo(
        date=next(filter(None, dates), ""),
        series_uid=str(first.get("SeriesInstanceUID", "")),
        notes=notes,
        dicom_files=tuple(str(s.path) for s in slices),
    )
    return Scan(voxels.T, affine, info)


def _in_order(slices: list[Slice]) -> tuple[list[Slice], tuple[str, ...]]:
    """From one end to the other, with one slice at each position."""
    normal = np.cross(*slices[0].cosines)
    kept: list[Slice] = []
    previous = -np.inf
    for height, one in sorted(((float(s.position_lps @ normal), s) for s in slices), key=lambda pair: pair[0]):
        if height - previous >= SAME_POSITION_MM:
            kept.append(one)
        elif one.instance < kept[-1].instance:
            kept[-1] = one
        previous = height
    dropped = len(slices) - len(kept)
    note = f"Left out {dropped} slice(s) that repeat a position; the lower InstanceNumber was kept."
    return kept, (note,) if dropped else ()


def _stack_affine(slices: list[Slice], path: Path) -> np.ndarray:
    """The step between slices is the step between their positions, so a tilted gantry gives a sheared grid."""
    if len(slices) < 2:
        raise InputError(f"{path} holds a single slice, not a 3D scan")
    first = slices[0]
    pixel_mm = first.numbers("PixelSpacing", 2)[::-1]
    for one in slices:
        if not (
            np.allclose(one.numbers("PixelSpacing", 2)[::-1], pixel_mm, atol=1e-3)
            and np.allclose(one.cosines, first.cosines, atol=1e-3)
            and all(one.numbers(size, 1) == first.numbers(size, 1) for size in ("Rows", "Columns"))
        ):
            raise InputError(f"{one.path} differs from {first.path.name} in its size, pixel spacing or orientation")
    positions = np.array([s.position_lps for s in slices])
    step = (positions[-1] - positions[0]) / (len(slices) - 1)
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    drift = np.linalg.norm(positions - positions[0] - np.arange(len(slices))[:, None] * step, axis=1)
    if drift.max() > UNEVENNESS * usual or np.abs(gaps - usual).max() > 2 * UNEVENNESS * usual:
        worst = int(np.abs(gaps - usual).argmax())
        raise InputError(
            f"{path} has missing or unevenly spaced slices: the gap between {slices[worst].path.name} and "
            f"{slices[worst + 1].path.name} (z = {positions[worst, 2]:g} and {positions[worst + 1, 2]:g}) is "
            f"{gaps[worst]:.3g} mm, where others are {usual:.3g} mm"
        )
    return make_affine(np.column_stack([*(first.cosines * pixel_mm[:, None]), step]), positions[0])


def _rescale(one: Slice) -> tuple[float, float]:
    return float(one.header.get("RescaleSlope") or 1), float(one.header.get("RescaleIntercept") or 0)


def _hounsfield(one: Slice) -> np.ndarray:
    slope, intercept = _rescale(one)
    syntax = one.header.file_meta.get("TransferSyntaxUID")
    if syntax is not None and syntax.is_transfer_syntax and syntax.is_compressed:
        from lungct.scans.itk_files import decode_dicom_slice  # ITK takes seconds to load.

        values = decode_dicom_slice(one.path)
    else:
        try:
            dataset = pydicom.dcmread(one.path, force=True)
            dataset.file_meta.TransferSyntaxUID = syntax or pydicom.uid.ImplicitVRLittleEndian
            values = dataset.pixel_array * np.float32(slope) + np.float32(intercept)
        except (*PARSE_ERRORS, AttributeError, NotImplementedError) as error:
            raise InputError(f"cannot read {one.path}, which is damaged or truncated: {one_line(error)}") from error
    if values.shape != (one.header.Rows, one.header.Columns):
        raise InputError(f"{one.path} is not a single grey-scale slice")
    padding = one.header.get("PixelPaddingValue")
    if isinstance(padding, int) and (padding_hu := padding * slope + intercept) > 3071:
        values[values == padding_hu] = AIR_HU  # A negative value, wrapped around in unsigned pixels.
    return np.asarray(values)
