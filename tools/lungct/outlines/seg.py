"""DICOM SEG: binary, fractional and label map. Frames are placed by their own positions, in whatever order."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import pixel_array

from custom_nets.geometry import Grid, Patch, make_region, region_bounds
from lungct.outlines.label_maps import value_masks
from lungct.outlines.planes import SAME_PLANE_MM, Plane, gaps_mm, slice_step, stack, thickness_mm, unit_normal
from lungct.outlines.structure import MAKER, Shape, Structure


def _group(seg: pydicom.Dataset, frame: int, keyword: str) -> Any:
    """A functional group of one frame, which may be shared by all."""
    for groups in (seg.PerFrameFunctionalGroupsSequence[frame], *seg.get("SharedFunctionalGroupsSequence", ())):
        if groups.get(keyword):
            return groups[keyword][0]
    raise ValueError(f"frame {frame + 1} has no {keyword}")


def _pixels(seg: pydicom.Dataset, frame: int) -> np.ndarray:
    """One frame, indexed (x, y)."""
    if seg.BitsAllocated != 1 or seg.file_meta.TransferSyntaxUID.is_compressed:
        return np.asarray(pixel_array(seg, index=frame).T)
    size = seg.Rows * seg.Columns
    start, skip = divmod(frame * size, 8)  # A frame of single bits can begin in the middle of a byte.
    packed = np.frombuffer(seg.PixelData, np.uint8, (skip + size + 7) // 8, start)
    return np.unpackbits(packed, bitorder="little")[skip : skip + size].view(bool).reshape(seg.Rows, seg.Columns).T


def _cover(seg: pydicom.Dataset, pixels: np.ndarray) -> np.ndarray:
    if seg.SegmentationType != "FRACTIONAL":
        return pixels > 0
    share = pixels / np.float32(seg.get("MaximumFractionalValue") or 255)
    return np.asarray(share if seg.get("SegmentationFractionalType") == "OCCUPANCY" else share >= 0.5)


def _axes(seg: pydicom.Dataset, positions: np.ndarray, scan: Grid, drawn_on_scan: bool) -> np.ndarray:
    """The steps along a row, down a column and from slice to slice, which a tilted gantry slants."""
    frames = range(len(positions))
    cosines = np.array([_group(seg, n, "PlaneOrientationSequence").ImageOrientationPatient for n in frames], float)
    if np.ptp(cosines, axis=0).max() > 1e-3:
        raise ValueError("its frames are not parallel")
    measures = _group(seg, 0, "PixelMeasuresSequence")
    axes = cosines[0].reshape(2, 3).T * np.array(measures.PixelSpacing, float)[::-1]
    if not np.linalg.norm(np.cross(*axes.T)) > 0:
        raise ValueError("it has no valid pixel spacing and orientation")
    normal = unit_normal(axes)
    heights = positions @ normal
    gaps, scan_mm = gaps_mm(heights), slice_step(scan, normal)[1]
    # SliceThickness is often copied from a series whose slices overlap, so it counts last.
    otherwise = scan_mm if drawn_on_scan else float(measures.get("SliceThickness") or scan_mm)
    stated = abs(float(measures.get("SpacingBetweenSlices") or 0)) or (otherwise if len(gaps) < 2 else 0)
    if len(gaps) > 2 and gaps.min() > 1.5 * stated and seg.get("Manufacturer") != MAKER:
        stated = 0  # No two frames are as close as it says.
    span = positions[heights.argmax()] - positions[heights.argmin()]
    direction = span / np.ptp(heights) if np.ptp(heights) > SAME_PLANE_MM else normal
    if np.ptp(positions - heights[:, None] * direction, axis=0).max() > 0.2:  # Each frame is cropped on its own.
        direction = normal
    return np.column_stack([axes, direction * thickness_mm(gaps, stated, otherwise)])


def seg_structures(seg: pydicom.Dataset, scan: Grid, slices_lps: np.ndarray, drawn_on_scan: bool) -> list[Structure]:
    frames = range(int(seg.get("NumberOfFrames") or 1))
    positions = np.array([_group(seg, n, "PlanePositionSequence").ImagePositionPatient for n in frames], float)
    axes, whole = _axes(seg, positions, scan, drawn_on_scan), make_region((0, 0, 0), (seg.Columns, seg.Rows, 1))

    def plane(frame: int, cover: Patch) -> Plane:
        return Plane(positions[frame] + axes @ region_bounds(cover.region)[0], cover.values[:, :, 0].copy())

    @functools.cache
    def labelled_planes() -> dict[int, list[Plane]]:
        planes = defaultdict(list)
        for frame in frames:
            for value, mask in value_masks(Patch(whole, _pixels(seg, frame)[:, :, None])).items():
                planes[value].append(plane(frame, mask))
        return planes

    def own_planes(number: int) -> list[Plane]:
        own = [n for n in frames if _group(seg, n, "SegmentIdentificationSequence").ReferencedSegmentNumber == number]
        covers = ((n, Patch(whole, _cover(seg, _pixels(seg, n))[:, :, None])) for n in own)
        return [plane(n, cover.trimmed()) for n, cover in covers if cover.values.any()]

    def decoder(number: int) -> Callable[[], Shape | None]:
        is_map = seg.SegmentationType == "LABELMAP"
        return lambda: stack(labelled_planes()[number] if is_map else own_planes(number), axes, slices_lps)

    structures = []
    for segment in seg.SegmentSequence:
        number, codes = int(segment.SegmentNumber), segment.get("SegmentedPropertyTypeCodeSequence")
        if number != seg.get("PixelPaddingValue"):  # A label map's background.
            term = str(codes[0].get("CodeMeaning", "")) if codes else ""
            structures.append(Structure(number, decoder(number), str(segment.get("SegmentLabel") or ""), term))
    return structures
