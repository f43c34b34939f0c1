"""Whether outlines belong to a scan. World coordinates alone can't tell: most chests lie in about the same place."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from custom_nets.errors import InputError
from custom_nets.geometry import RAS_LPS, Grid, Patch, transform_points
from custom_nets.scan import Scan
from lungct.outlines.structure import Drawing, Shape
from lungct.scans.dicom_info import DicomInfo

#: A nodule is at least this much denser than the lung beside it.
CONTRAST_HU = 30.0
LUNG_BELOW_HU = -400.0
SURROUNDINGS_MM = 5.0


def _misfit(path: object, reason: str) -> InputError:
    return InputError(f"{path} is not on its image's grid, and seems to be of another scan or frame: {reason}")


def _span(points_lps: np.ndarray) -> str:
    low, high = (", ".join(f"{value:.0f}" for value in end(points_lps, axis=0)) for end in (np.min, np.max))
    return f"({low}) to ({high})"


def check_inside(shapes: Sequence[Shape], grid: Grid, path: object) -> None:
    """Refuse outlines of which none is mostly in the scan."""
    samples = [shape.sample_lps(500) for shape in shapes]
    if any(grid.contains(points).mean() >= 0.5 for points in samples):
        return
    points = np.concatenate(samples)
    mirrored = grid.contains(transform_points(RAS_LPS, points)).all()
    raise _misfit(
        path,
        f"its outlines lie outside the scan, at LPS {_span(points)} mm, and the scan spans {_span(grid.corners_lps)}"
        + (". They would fit with RAS and LPS exchanged" if mirrored else ""),
    )


def _follows_an_edge(inside: np.ndarray, hu: np.ndarray, spacing_mm: np.ndarray) -> bool:
    """Whether the density falls across the outline nearly everywhere that it meets lung."""
    falls, faces = [], 0
    for axis, reach in enumerate(np.maximum(np.rint(1.5 / spacing_mm), 1).astype(int)):
        entering, values = np.diff(np.moveaxis(inside, axis, 0).astype(np.int8), axis=0), np.moveaxis(hu, axis, 0)
        i, j, k = np.nonzero(entering)
        before, after = values[np.maximum(i + 1 - reach, 0), j, k], values[np.minimum(i + reach, len(values) - 1), j, k]
        falls += ((after - before) * entering[i, j, k])[np.minimum(before, after) < LUNG_BELOW_HU].tolist()
        faces += len(i)
    return bool(len(falls) > 0.1 * faces and np.quantile(falls, 0.3) > 0 and np.median(falls) > CONTRAST_HU)


def stands_out(mask: Patch, scan: Scan) -> bool:
    """Whether the outline follows an edge in the scan, or is drawn loosely around something that lung surrounds."""
    region = scan.grid.widen(mask.region, SURROUNDINGS_MM)
    inside, hu = mask.on(region), scan.tissue_hu(region)
    if _follows_an_edge(inside, hu, scan.grid.spacing_mm):
        return True
    reach = 2 * np.ceil(SURROUNDINGS_MM / scan.grid.spacing_mm).astype(int) + 1
    around = hu[ndimage.maximum_filter(inside, reach) & ~inside]
    if not len(around) or (around < LUNG_BELOW_HU).mean() < 0.8:
        return False
    return bool(np.quantile(hu[inside], 0.75) - np.quantile(around, 0.75) > 10 * CONTRAST_HU)


def _holds(outer: Grid, inner: Grid) -> bool:
    slack = 2 * max(outer.spacing_mm.max(), inner.spacing_mm.max()) / outer.spacing_mm
    corners = outer.to_voxels(inner.corners_lps)
    return bool(((corners > -0.5 - slack) & (corners < np.array(outer.shape) - 0.5 + slack)).all())


def check_source(drawing: Drawing, scan: Scan, seen: Sequence[bool], path: object) -> tuple[str, ...]:
    """Refuse a file whose header and outlines both speak against the scan. Returns doubts on all its nodules.

    Args:
        seen: for each nodule, whether it stands out in the scan.
    """
    unseen = "and the scan shows no nodule in its outlines"
    mostly_seen = 2 * sum(seen) > len(seen)
    if drawing.extent and not (mostly_seen or _holds(drawing.extent, scan.grid) or _holds(scan.grid, drawing.extent)):
        spans = f"it spans LPS {_span(drawing.extent.corners_lps)} mm, the scan {_span(scan.grid.corners_lps)}"
        raise _misfit(path, f"{spans}, {unseen}")
    if not (drawing.uids and isinstance(scan.info, DicomInfo)):
        return ()
    header = scan.info.images[0].header
    uids = {str(header.get(keyword) or "") for keyword in ("SeriesInstanceUID", "FrameOfReferenceUID")} - {""}
    patient_id = str(header.get("PatientID") or "")
    if not uids or uids & drawing.uids:
        return ()
    other = "names another series and frame of reference than the scan's"
    if patient_id and drawing.patient_id and patient_id != drawing.patient_id:
        raise InputError(f"{path} is of another scan: it {other}, and another patient")
    if not mostly_seen:
        raise InputError(f"{path} seems to be of another scan: it {other}, {unseen}")
    return (f"the outline's file {other}",)
