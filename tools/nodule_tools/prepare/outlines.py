"""From LIDC's contours to masks, and from the readers' masks to nodules."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, Patch, make_region
from lungct.training.scores import dice
from nodule_tools.prepare.case import Readings
from nodule_tools.prepare.lidc_xml import Annotation, Contour, SeriesAnnotations


def _slice_index(contour: Contour, grid: Grid, slice_uids: Mapping[str, int], file: str) -> int:
    if contour.slice_uid in slice_uids:
        return slice_uids[contour.slice_uid]
    position = (contour.z_mm - grid.affine_lps[2, 3]) / (grid.affine_lps[2, 2] or np.inf)
    if not 0 <= round(position) < grid.shape[2] or abs(position - round(position)) > 0.3:
        raise InputError(f"{file} has an outline at z = {contour.z_mm:g} mm, where its scan has no slice")
    return round(float(position))


def rasterise(annotation: Annotation, grid: Grid, slice_uids: Mapping[str, int], file: str) -> Patch:
    """What is strictly inside the inclusion contours, less the exclusion contours and what they enclose."""
    contours = [contour for contour in annotation.contours if len(contour.pixels) > 1]
    slices = [_slice_index(contour, grid, slice_uids, file) for contour in contours]
    pixels = np.concatenate([contour.pixels for contour in contours]).astype(int)
    start, stop = np.array([*pixels.min(axis=0), min(slices)]), np.array([*pixels.max(axis=0), max(slices)]) + 1
    if (start < 0).any() or (stop > grid.shape).any():
        raise InputError(f"{file} has an outline beyond the edge of its scan")
    mask = np.zeros(stop - start, dtype=bool)
    for contour, k in sorted(zip(contours, slices, strict=True), key=lambda pair: not pair[0].inclusion):
        canvas = Image.new("1", mask.shape[:2])
        points = [(x, y) for x, y in (contour.pixels - start[:2]).tolist()]
        ImageDraw.Draw(canvas).polygon(points, fill=1)
        ImageDraw.Draw(canvas).line([*points, points[0]], fill=int(not contour.inclusion))
        mask[:, :, k - start[2]][np.array(canvas).T] = contour.inclusion
    return Patch(make_region(start, stop), mask)


def group_by_overlap(masks: list[tuple[int, Patch]]) -> list[Readings]:
    """Join (reader, mask) pairs into nodules, from the best overlap down.

    Two nodules that one reader told apart stay apart, unless one is only that reader's piece of the other.
    """
    groups: list[dict[int, Patch]] = [{reader: mask} for reader, mask in masks]
    overlaps = [(dice(masks[a][1], masks[b][1]), a, b) for a, b in itertools.combinations(range(len(masks)), 2)]
    for pieces in (False, True):
        for overlap, a, b in sorted(overlaps, reverse=True):
            kept, other = groups[a], groups[b]
            is_piece = pieces and 1 in (len(kept), len(other)) and masks[a][0] != masks[b][0]
            if overlap > 0 and kept is not other and (is_piece or not kept.keys() & other.keys()):
                kept |= {reader: kept.get(reader, mask).union(mask) for reader, mask in other.items()}
                groups = [kept if group is other else group for group in groups]
    return [list(group.values()) for group in {id(group): group for group in groups}.values()]


def lidc_nodules(series: SeriesAnnotations, grid: Grid, slice_uids: Mapping[str, int]) -> list[Readings]:
    masks = [(one.reader, rasterise(one, grid, slice_uids, series.file)) for one in series.annotations]
    return group_by_overlap([(reader, mask) for reader, mask in masks if mask.values.any()])
