"""NIfTI, MetaImage and NRRD label maps, and 3D Slicer's segmentations."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from custom_nets.errors import InputError
from custom_nets.geometry import Grid, Patch, bounding_region, make_region, region_bounds
from custom_nets.scan import Scan
from lungct.outlines.structure import Drawing, Shape, Structure
from lungct.scans.checks import check_geometry
from lungct.scans.itk_files import read_layers
from lungct.scans.read import read_volume

MAX_VALUES = 2000


def whole_numbers(values: np.ndarray, label: Scan, path: object) -> np.ndarray:
    """Some of a label map's stored values, as the numbers that they stand for."""
    if (label.info.slope, label.info.intercept) != (1, 0):
        values = values * np.float32(label.info.slope) + np.float32(label.info.intercept)
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)  # Some programs write the background so.
        whole = np.rint(values)
        if not np.allclose(values, whole, atol=0.01):
            raise InputError(f"{path} is not a mask: its values are not whole numbers")
        values = whole.astype(np.int32)
    if values.min() < 0:
        raise InputError(f"{path} is not a mask: it has negative values")
    return values


def value_masks(label: Patch) -> dict[int, Patch]:
    """The voxels of each value but 0, in the order of the values."""
    if not label.values.any():
        return {}
    label = label.trimmed()
    values = np.union1d(0, label.values[label.values > 0])
    numbered = label.values if values[-1] <= MAX_VALUES else np.searchsorted(values, label.values)
    offset = region_bounds(label.region)[0]
    regions = [(number, region) for number, region in enumerate(ndimage.find_objects(numbered), start=1) if region]
    return {
        int(value): Patch(make_region(*(np.array(region_bounds(region)) + offset)), numbered[region] == number)
        for value, (number, region) in zip(values[1:], regions, strict=True)
    }


def _masks(label: Scan, path: Path) -> dict[int, Patch]:
    check_geometry(label, path)
    region = bounding_region(label.voxels) if label.info.intercept == 0 and label.voxels.any() else label.grid.whole
    values = whole_numbers(label.voxels[region], label, path)
    if values.max() > MAX_VALUES and len(np.unique(values)) > MAX_VALUES:
        raise InputError(f"{path} is not a mask: it has more than {MAX_VALUES} different values")
    return value_masks(Patch(region, values))


def _shape(grid: Grid, mask: Patch | None) -> Shape | None:
    return None if mask is None else Shape(grid, mask)


def label_drawing(masks: dict[int, Patch], grid: Grid) -> Drawing:
    return Drawing([Structure(value, partial(_shape, grid, mask)) for value, mask in masks.items()], grid)


def read_label_map(path: Path) -> Drawing:
    if path.suffix.lower() in (".nrrd", ".nhdr") and (segments := _slicer_segments(path)):
        return _read_slicer(path, segments)
    label = read_volume(path)
    return label_drawing(_masks(label, path), label.grid)


def _slicer_segments(path: Path) -> list[dict[str, str]]:
    """The header's `Segment0_Name:=Tumour` lines, as `{"Name": "Tumour"}` for each segment."""
    segments: dict[int, dict[str, str]] = {}
    with path.open("rb") as file:
        while line := file.readline(1 << 20).strip():
            if found := re.fullmatch(r"Segment(\d+)_(\w+):=(.*)", line.decode(errors="replace")):
                segments.setdefault(int(found[1]), {})[found[2]] = found[3]
    return [segments[index] for index in sorted(segments)]


def _read_slicer(path: Path, segments: list[dict[str, str]]) -> Drawing:
    """Segments that overlap are in different layers. Before Slicer 4.11, each had a layer of its own."""
    layers = read_layers(path)
    masks, structures = [_masks(layer, path) for layer in layers], []
    for index, segment in enumerate(segments):
        try:
            layer = masks[int(segment.get("Layer", index))]
            mask = layer.get(int(segment.get("LabelValue", max(layer, default=1))))
        except (ValueError, IndexError) as error:
            raise InputError(f"{path} is damaged: segment {index + 1} has no valid layer and value") from error
        # TerminologyEntry:context~category~scheme^code^type~...
        term = re.search(r"TerminologyEntry:[^~|]*~[^~|]*~[^~|]*\^([^~|^]*)", segment.get("Tags", ""))
        decode = partial(_shape, layers[0].grid, mask)
        structures.append(Structure(index + 1, decode, segment.get("Name", ""), term[1] if term else ""))
    return Drawing(structures, layers[0].grid)
