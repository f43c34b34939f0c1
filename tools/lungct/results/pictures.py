"""Pictures of a nodule, as plain data that a page draws as SVG in millimetres."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from custom_nets.geometry import Patch, bounding_region, to_lps_order
from custom_nets.prompts.prompt import Point
from custom_nets.scan import Scan
from lungct.results.density import density
from lungct.results.measure import Measurements

LUNG_WINDOW_HU = (-1350.0, 150.0)
#: For each plane: the LPS axis that it cuts, and the patient's sides at the picture's left, right, top and bottom.
PLANES = {"axial": (2, "RLAP"), "coronal": (1, "RLSI"), "sagittal": (0, "APSI")}


@dataclass(frozen=True)
class Picture:
    """One slice. `result.json` stores these, so a change of fields is a change of its format.

    Attributes:
        png: base64.
        box_mm: left, top, width and height of the pixels, from the centre of the picture.
        field_mm: side of the square that is shown.
        outline: an SVG path along the edges of the mask's pixels. `solid` is the same for its solid part.
        axes: the long and the short axis, each as x1, y1, x2, y2.
    """

    caption: str
    sides: str
    png: str
    box_mm: list[float]
    field_mm: float
    outline: str = ""
    solid: str = ""
    axes: list[list[float]] = field(default_factory=list)


class Painter:
    """Cuts the scan's own voxels around a nodule, or a point without one, and turns them as radiologists do."""

    def __init__(self, scan: Scan, point_lps: Point, mask: Patch | None, found: Measurements | None) -> None:
        self.found, self.centre_lps = found, np.array(found.centre_lps if found else point_lps)
        reach_mm = 0.0 if mask is None else np.abs(scan.grid.to_world(mask.voxels()) - self.centre_lps).max()
        self.field_mm = float(max(40, 10 * np.ceil((2 * reach_mm + 20) / 10)))
        voxel = np.rint(scan.grid.to_voxels(self.centre_lps))
        region = scan.grid.widen(scan.grid.clip(voxel, voxel + 1), self.field_mm / 2)
        self.hu, self.grid = to_lps_order(scan.tissue_hu(region), scan.grid.crop(region))
        mask = mask or Patch(region, np.zeros(scan.grid.crop(region).shape, dtype=bool))
        # A wholly solid nodule needs one outline only.
        mixed = found is not None and 0 < found.solid_volume_mm3 < found.volume_mm3
        solid = Patch(mask.region, density(mask, scan).solid if mixed else mask.values & False)
        self.mask, self.solid = (to_lps_order(one.on(region), scan.grid.crop(region))[0] for one in (mask, solid))
        self.centre = self.grid.to_voxels(self.centre_lps)
        self.through = self.grid.nearest_voxels(self.centre_lps)
        if found is not None:
            self.through[2] = round(self.grid.to_voxels(found.long_axis[0])[2])

    def three_planes(self) -> list[Picture]:
        return [self._picture(plane, self.through[axis]) for plane, (axis, _) in PLANES.items()]

    def every_slice(self) -> list[Picture]:
        """The axial slices that hold the nodule, from the head down."""
        if not self.mask.any():
            return []
        slices = bounding_region(self.mask)[2]
        return [self._picture("axial", k) for k in reversed(range(slices.start, slices.stop))]

    def _picture(self, plane: str, index: int) -> Picture:
        axis, sides = PLANES[plane]
        shown = [a for a in range(3) if a != axis]
        pixel_mm, centre = self.grid.spacing_mm[shown], self.centre[shown]
        hu, mask, solid = (values.take(index, axis) for values in (self.hu, self.mask, self.solid))
        if plane != "axial":  # The head is up.
            hu, mask, solid = hu[:, ::-1], mask[:, ::-1], solid[:, ::-1]
            centre = np.array([centre[0], hu.shape[1] - 1 - centre[1]])
        corner = (-0.5 - centre) * pixel_mm
        axes = []
        if self.found is not None and plane == "axial" and index == self.through[2]:
            ends = self.grid.to_voxels([self.found.long_axis, self.found.short_axis])[..., :2]
            axes = ((ends - centre) * pixel_mm).reshape(2, 4).round(2).tolist()
        position = self.grid.to_world(np.where(np.arange(3) == axis, index, self.centre))[axis]
        return Picture(
            caption=f"{plane.capitalize()}, {'xyz'[axis]} = {position:.1f} mm",
            sides=sides,
            png=png(grey(hu)),
            box_mm=np.concatenate([corner, hu.shape * pixel_mm]).round(2).tolist(),
            field_mm=self.field_mm,
            outline=_outline(mask, corner, pixel_mm),
            solid=_outline(solid, corner, pixel_mm),
            axes=axes,
        )


def grey(hu: np.ndarray) -> np.ndarray:
    return np.asarray(np.interp(hu, LUNG_WINDOW_HU, (0, 255)), dtype=np.uint8)


def png(pixels: np.ndarray) -> str:
    """Base64, of bytes that are indexed (x, y)."""
    file = io.BytesIO()
    Image.fromarray(pixels.T).save(file, "png", compress_level=1)
    return base64.b64encode(file.getvalue()).decode()


def _outline(mask: np.ndarray, corner_mm: np.ndarray, pixel_mm: np.ndarray) -> str:
    padded, strokes = np.pad(mask, 1), []
    for axis, stroke in ((0, f"v{pixel_mm[1]:.2f}"), (1, f"h{pixel_mm[0]:.2f}")):
        starts = (np.argwhere(np.diff(padded, axis=axis)) - np.eye(2)[1 - axis]) * pixel_mm + corner_mm
        strokes += [f"M{x:.2f} {y:.2f}{stroke}" for x, y in starts.tolist()]
    return "".join(strokes)
