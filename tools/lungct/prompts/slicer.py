"""Prompts from 3D Slicer's markups files, in LPS mm."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt, as_point
from lungct.tables import Row, read_text, split_line
from lungct.units import mm_per

TO_LPS = {"LPS": np.array([1, 1, 1]), "RAS": np.array([-1, -1, 1])}
FCSV_MARK = re.compile(r"#\s*(Markups fiducial file|CoordinateSystem\s*=)", re.IGNORECASE)
FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"


def _signs(system: str, path: Path) -> np.ndarray:
    if system.upper() not in TO_LPS:
        raise InputError(f"{path}: the coordinate system must be LPS or RAS, but is {system!r}")
    return TO_LPS[system.upper()]


def _mm_per_unit(markup: dict[str, Any], path: Path) -> float:
    """The unit is a name, or a code with its scheme and meaning."""
    unit = markup.get("coordinateUnits") or "mm"
    return mm_per(unit if isinstance(unit, str) else unit[0], path)


def _vector(values: Any, path: Path) -> np.ndarray:
    try:
        return np.array(as_point(values))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def markup_prompts(content: dict[str, Any], path: Path) -> list[Prompt]:
    """The points and boxes of a `.mrk.json` file."""
    prompts = []
    for markup in content["markups"]:
        to_lps = _signs(markup.get("coordinateSystem", "LPS"), path) * _mm_per_unit(markup, path)
        points = [p for p in markup.get("controlPoints", []) if p.get("positionStatus", "defined") == "defined"]
        if markup.get("type") == "ROI":
            axes = np.reshape(markup.get("orientation", np.eye(3)), (3, 3))
            name = markup.get("name") or (points[0].get("label", "") if points else "")
            edges = to_lps[:, None] * axes * _vector(markup["size"], path)
            prompts.append(Prompt.from_box(to_lps * _vector(markup["center"], path), edges, str(name)))
        elif markup.get("type", "Fiducial") == "Fiducial":
            prompts += [
                Prompt(as_point(to_lps * _vector(p["position"], path)), str(p.get("label", ""))) for p in points
            ]
        else:
            raise InputError(f"{path} holds a {markup['type']} markup: use a point list or an ROI")
    return prompts


def is_fcsv(path: Path) -> bool:
    """Also under another name: read as a plain table, it would lose its coordinate system."""
    return path.suffix.lower() == ".fcsv" or bool(FCSV_MARK.search(read_text(path)[:1000]))


def read_fcsv(path: Path) -> list[Prompt]:
    settings, prompts = {"coordinatesystem": "0", "columns": FCSV_COLUMNS}, []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        where = f"{path}, line {number}"
        if line.lstrip('" ').startswith("#"):
            name, _, value = line.replace('"', "").strip()[1:].partition("=")
            settings[name.strip().lower()] = value.strip(" ,;\t")
        elif line.strip(" ,"):
            columns, cells = re.split(r"\s*,\s*", settings["columns"].lower()), split_line(line, where)
            row = Row(dict(zip(columns, cells, strict=False)), where)
            system = settings["coordinatesystem"]
            signs = _signs({"0": "RAS", "1": "LPS"}.get(system, system), path)
            # Newer versions add each point's status after the named columns, where 2 means that it has been placed.
            if cells[len(columns) : len(columns) + 1] in ([], [""], ["2"]):
                prompts.append(
                    Prompt(as_point(signs * [row.number(axis) for axis in "xyz"]), row.text("label").strip())
                )
    return prompts
