"""Finding a place again by the vessels around it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

from custom_nets.finding.lungs import lungs_of
from custom_nets.geometry import Grid
from custom_nets.scan import Scan
from custom_nets.segmentation.look import dilate
from custom_nets.segmentation.view import distances, sample

Carry = Callable[[np.ndarray], np.ndarray]

#: For each search: its voxel, how much of the surroundings it compares, and how far it looks, all in mm.
SEARCHES = ((2.0, 22.0, 18.0), (1.0, 12.0, 4.0))
#: Surroundings with nothing denser than this hold no landmark.
VESSEL_HU = -700.0
SITES = 16


@dataclass(frozen=True, eq=False)
class Place:
    """`likeness` is the correlation of the two scans' surroundings, or `None` if there is nothing to compare."""

    point_lps: np.ndarray
    likeness: float | None


def find_again(source: Scan, target: Scan, carry: Carry, centre_lps: np.ndarray, radius_mm: float) -> Place:
    """What is within `radius_mm` is left out, since a nodule may have grown or gone."""
    reach = np.eye(3) * max(15, radius_mm)
    axes = (carry(centre_lps + reach) - carry(centre_lps - reach)).T / (2 * reach[0, 0])
    place = Place(carry(centre_lps), None)
    for voxel_mm, around_mm, far_mm in SEARCHES:
        scale = max((radius_mm + around_mm) / (voxel_mm * 18), 1)
        half, far = round((radius_mm + around_mm) / (voxel_mm * scale)), max(round(far_mm / (voxel_mm * scale)), 2)
        here = Grid.centred((2 * half + 1,) * 3, centre_lps, np.eye(3) * voxel_mm * scale)
        there = Grid.centred((2 * (half + far) + 1,) * 3, place.point_lps, axes * voxel_mm * scale)
        (template, missing), (image, beyond) = sample(source, here), sample(target, there)
        away = distances(here, tuple(centre_lps))
        used = (away <= half) & (away * voxel_mm * scale > radius_mm) & ~missing
        if (template[used] > VESSEL_HU).sum() < 10:
            break
        scores = _correlation(_detail(template), used, _detail(image), ~beyond)
        # Of two equal fits, as along a straight vessel or a flat wall, the nearer one wins.
        ranked = scores - 0.08 * np.square(np.indices(scores.shape) / far - 1).sum(axis=0) ** 0.5
        best = np.unravel_index(ranked.argmax(), scores.shape)
        near = np.maximum(scores - 0.9 * scores[best], 0) * dilate(ranked == ranked[best]) + 1e-9 * (
            ranked == ranked[best]
        )
        point = there.to_world(np.array(ndimage.center_of_mass(near)) + half)
        place = Place(point, float(scores[best]) if place.likeness is None else place.likeness)
    return place


def _detail(hu: np.ndarray) -> np.ndarray:
    """Small vessels count as well as large ones, and the ribs and the lung's density not at all."""
    level = np.log(hu.clip(-950, -200) + 1100)
    return np.asarray(ndimage.gaussian_filter(level, 0.7) - ndimage.gaussian_filter(level, 2, truncate=2.5))


def _correlation(template: np.ndarray, used: np.ndarray, image: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Normalised, for each placing of the template, over the voxels that both have. Little overlap counts for less."""

    def total(over_image: np.ndarray, over_template: np.ndarray) -> np.ndarray:
        first, second = (over_image * shown).astype(np.float32), (over_template * used).astype(np.float32)
        return np.asarray(signal.correlate(first, second, "valid", "fft"))

    ones = np.ones(template.shape)
    energy = total(image**2, ones).clip(0) * total(np.ones(image.shape), template**2).clip(0)
    return np.asarray(total(image, template) / np.sqrt(np.maximum(energy, 0.3 * energy.max()) + 1e-9))


def anatomy_likeness(source: Scan, target: Scan, carry: Carry) -> float | None:
    """How alike the lungs' vessels are at places all over them, or `None` if the scans share too few."""
    lungs = lungs_of(source)
    deep = ~dilate(~lungs.filled, 3) & (lungs.hu > VESSEL_HU + 100)
    points = lungs.grid.to_world(np.argwhere(deep))
    points = points[target.grid.contains(carry(points))]
    if len(points) < 4 * SITES:
        return None
    sites = points[np.linspace(0, len(points) - 1, SITES).astype(int)]
    found = [find_again(source, target, carry, site, 0).likeness for site in sites]
    return float(np.median([likeness or 0 for likeness in found]))
