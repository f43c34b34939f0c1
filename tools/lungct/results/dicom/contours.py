"""A slice of a mask as closed contours along its pixels' edges, so that filling them gives the same pixels."""

from __future__ import annotations

import numpy as np
import shapely

Corner = tuple[int, int]


def _corners(ring: shapely.LinearRing) -> list[Corner]:
    """Every pixel corner on a ring, in order."""
    turns = np.rint(ring.coords).astype(int)
    steps = np.diff(turns, axis=0)
    path = turns[0] + np.repeat(np.sign(steps), np.abs(steps).sum(axis=1), axis=0).cumsum(axis=0)
    return [(x, y) for x, y in path.tolist()]


def _keyhole(polygon: shapely.Polygon) -> np.ndarray:
    """One ring, which goes to each hole and back by a channel of no width.

    A hole as a contour of its own is filled in by readers that join a slice's contours. A keyhole is a hole in all.
    """
    polygon = shapely.geometry.polygon.orient(polygon)
    ring = _corners(polygon.exterior)
    reached = set(ring)
    for hole in sorted(map(_corners, polygon.interiors), key=min):
        x, y = first = min(hole)
        while (x, y) not in reached:  # Holes further left are already part of the ring.
            x -= 1
        at, start = ring.index((x, y)), hole.index(first)
        ring[at:at] = [(x, y), *hole[start:], *hole[: start + 1]] if x < first[0] else hole[start:] + hole[:start]
        reached.update(hole)
    points = np.array(ring)
    heading = np.sign(np.roll(points, -1, axis=0) - points)
    turns = points[(heading != np.roll(heading, 1, axis=0)).any(axis=1)]
    # The closing edge runs along a row: plastimatch drops a last point that differs from the first only in z.
    return np.roll(turns, -np.argmax(turns[:, 0] != np.roll(turns[:, 0], 1)), axis=0)


def trace(pixels: np.ndarray) -> list[np.ndarray]:
    """A ring for each piece, in indices: pixel (0, 0) is the square from -0.5 to 0.5."""
    rows, ends = np.nonzero(np.diff(np.pad(pixels, ((0, 0), (1, 1))), axis=1))
    runs = shapely.box(rows[::2], ends[::2], rows[::2] + 1, ends[1::2])
    return [_keyhole(polygon) - 0.5 for polygon in shapely.get_parts(shapely.union_all(runs))]
