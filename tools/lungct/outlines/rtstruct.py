"""DICOM RTSTRUCT: closed contours in world millimetres."""

from __future__ import annotations

from functools import partial

import numpy as np
import pydicom
import shapely

from custom_nets.geometry import Grid, make_affine
from lungct.outlines.planes import SAME_PLANE_MM, Plane, gaps_mm, slice_step, stack, thickness_mm, unit_normal
from lungct.outlines.structure import Shape, Structure

CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
#: No outline of anything in a patient is wider than this.
MAX_WIDTH_MM = 1000.0
#: A Fibonacci lattice in a pixel. Unlike a square one, it has no row of points for a straight edge to run along.
SUBPIXELS = (np.column_stack([np.arange(34), np.arange(34) * 21 % 34]) + np.array([0.5, 0.31])) / 34 - 0.5


def _contours(roi: pydicom.Dataset) -> list[np.ndarray]:
    closed = [c for c in roi.get("ContourSequence") or () if c.get("ContourGeometricType") in CLOSED]
    contours = [points for points in map(_points, closed) if len(points) > 2]
    if contours and not np.ptp(np.concatenate(contours), axis=0).max() < MAX_WIDTH_MM:
        raise ValueError(f"the contours of ROI {roi.ReferencedROINumber} are not within {MAX_WIDTH_MM:g} mm")
    return contours


def _points(contour: pydicom.Dataset) -> np.ndarray:
    """From the file's text, as pydicom makes an object of each number, and leaves over 64 kB of them unparsed."""
    text = contour.get_item("ContourData").value if "ContourData" in contour else None
    return np.array(text.strip(b" \0").split(b"\\") if text else [], float).reshape(-1, 3)


def _normal(contours: list[np.ndarray]) -> np.ndarray:
    """The direction in which the contours are flat."""
    centred = np.concatenate([points - points.mean(axis=0) for points in contours])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    if np.abs(centred @ normal).max() > 0.25:
        raise ValueError("the contours of a structure do not lie in parallel planes")
    return np.asarray(normal)


def _lattice(contours: list[np.ndarray], scan: Grid) -> Grid:
    """Pixels in the contours' planes, 1 mm apart across them. They are the scan's own if its slices are parallel."""
    normal = _normal(contours)
    through = slice_step(scan, normal)[0]
    axes, step = np.delete(scan.affine_lps[:3, :3], through, axis=1), scan.affine_lps[:3, through]
    if max(np.ptp(points @ unit_normal(axes)) for points in contours) < SAME_PLANE_MM:
        axes = np.column_stack([axes, step / (step @ unit_normal(axes))])
    else:
        row = np.cross(axes[:, 1], normal)
        row *= scan.spacing_mm.min() / np.linalg.norm(row)
        axes = np.column_stack([row, np.cross(normal, row), normal])
    return Grid((1, 1, 1), make_affine(axes, scan.affine_lps[:3, 3]))


def _fill(ring: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The share of each pixel inside a ring, by the even-odd rule, so that a keyhole is a hole."""
    polygon, cover = shapely.Polygon(ring), np.zeros(shape, np.float32)
    shapely.prepare(polygon)
    (x0, y0), (x1, y1) = np.rint(ring.min(axis=0)).astype(int), np.rint(ring.max(axis=0)).astype(int) + 1
    cover[x0:x1, y0:y1] = shapely.contains_xy(polygon, np.arange(x0, x1)[:, None], np.arange(y0, y1))
    path = shapely.get_coordinates(shapely.segmentize(shapely.LineString([*ring, ring[0]]), 0.1))
    x, y = np.unravel_index(np.unique(np.ravel_multi_index(tuple(np.rint(path).astype(int).T), shape)), shape)
    cover[x, y] = shapely.contains_xy(polygon, x[:, None] + SUBPIXELS[:, 0], y[:, None] + SUBPIXELS[:, 1]).mean(axis=1)
    return cover


def _plane(rings: list[np.ndarray], lattice: Grid, exclusive: bool) -> Plane:
    """A contour inside another is a hole. Ones that only overlap are joined, unless the file says XOR."""
    points = np.concatenate(rings)
    corner = np.floor(points[:, :2].min(axis=0))
    shape = tuple((np.ceil(points[:, :2].max(axis=0)) - corner + 1).astype(int))
    distinct = {ring.round(3).tobytes(): ring[:, :2] - corner for ring in rings if np.ptp(ring[:, :2], axis=0).all()}
    cover = np.zeros(shape, np.float32)
    for inner in sorted((_fill(ring, shape) for ring in distinct.values()), key=lambda one: -one.sum()):
        if exclusive or np.minimum(cover, inner).sum() > 0.98 * inner.sum():
            cover = np.abs(cover - inner)
        else:
            cover = np.minimum(cover + inner, 1)
    return Plane(lattice.to_world([*corner, points[:, 2].mean()]), cover)


def _gaps(contours: list[np.ndarray], normal: np.ndarray) -> np.ndarray:
    return gaps_mm([points.mean(axis=0) @ normal for points in contours])


def _shape(
    roi: pydicom.Dataset, rois: list[pydicom.Dataset], scan: Grid, slices_lps: np.ndarray, drawn_on_scan: bool
) -> Shape | None:
    contours = _contours(roi)
    if not contours:
        return None
    lattice = _lattice(contours, scan)
    normal = unit_normal(lattice.affine_lps[:3, :2])
    gaps, scan_mm = _gaps(contours, normal), slice_step(scan, normal)[1]
    source = roi.get("SourcePixelPlanesCharacteristicsSequence") or [{}]
    stated = float(source[0].get("SpacingBetweenSlices") or 0)
    if len(gaps) < 2 and not stated:  # Too few planes to show the spacing of the series that they were drawn on.
        if drawn_on_scan:
            stated = scan_mm
        else:
            gaps = np.concatenate([_gaps(_contours(other), normal) for other in rois])
    thickness = thickness_mm(gaps, stated, scan_mm)
    rings = sorted((lattice.to_voxels(points) for points in contours), key=lambda ring: ring[:, 2].mean())
    starts = np.flatnonzero(np.diff([ring[:, 2].mean() for ring in rings], prepend=-np.inf) > SAME_PLANE_MM)
    exclusive = any(c.get("ContourGeometricType") == CLOSED[1] for c in roi.ContourSequence)
    planes = [_plane(rings[a:b], lattice, exclusive) for a, b in zip(starts, [*starts[1:], len(rings)], strict=True)]
    return stack(planes, lattice.affine_lps[:3, :3] * [1, 1, thickness], slices_lps)


def rtstruct_structures(
    dataset: pydicom.Dataset, scan: Grid, slices_lps: np.ndarray, drawn_on_scan: bool
) -> list[Structure]:
    """Points and lines, such as an isocentre, are not structures."""
    names = {int(roi.ROINumber): str(roi.get("ROIName") or "") for roi in dataset.StructureSetROISequence}
    # The type ORGAN says nothing: some planning systems give it to every structure.
    terms = {
        int(one.ReferencedROINumber): str(one.get("RTROIInterpretedType") or "").replace("ORGAN", "")
        for one in dataset.get("RTROIObservationsSequence") or ()
    }
    rois = [
        roi
        for roi in dataset.ROIContourSequence
        if any(c.get("ContourGeometricType") in CLOSED for c in roi.get("ContourSequence") or ())
    ]
    return [
        Structure(n, partial(_shape, roi, rois, scan, slices_lps, drawn_on_scan), names.get(n, ""), terms.get(n, ""))
        for roi in rois
        for n in [int(roi.ReferencedROINumber)]
    ]
