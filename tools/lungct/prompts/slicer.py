"""Prompts from 3D Slicer's markups files, in LPS mm."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import Any

import numpy as np

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt, as_point
from lungct.tables import Row, read_text

TO_LPS = {"LPS": np.array([1, 1, 1]), "RAS": np.array([-1, -1, 1])}
FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"


def _signs(system: str, path: Path) -> np.ndarray:
    if system.upper() not in TO_LPS:
        raise InputError(f"{path}: the coordinate system must be LPS or RAS, but is {system!r}")
    return TO_LPS[system.upper()]


def markup_prompts(content: dict[str, Any], path: Path) -> list[Prompt]:
    """The points and boxes of a `.mrk.json` file."""
    prompts = []
    for markup in content["markups"]:
        signs = _signs(markup.get("coordinateSystem", "LPS"), path)
        points = [p for p in markup.get("controlPoints", []) if p.get("positionStatus", "defined") == "defined"]
        if markup.get("type") == "ROI":
            axes = np.reshape(markup.get("orientation", np.eye(3)), (3, 3))
            name = markup.get("name") or (points[0].get("label", "") if points else "")
            edges = signs[:, None] * axes * as_point(markup["size"])
            prompts.append(Prompt.from_box(signs * as_point(markup["center"]), edges, str(name)))
        elif markup.get("type", "Fiducial") == "Fiducial":
            prompts += [Prompt(as_point(signs * as_point(p["position"])), str(p.get("label", ""))) for p in points]
        else:
            raise InputError(f"{path} holds a {markup['type']} markup: use a point list or an ROI")
    return prompts


def read_fcsv(path: Path) -> list[Prompt]:
    settings, prompts = {"coordinatesystem": "0", "columns": FCSV_COLUMNS}, []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if line.startswith("#"):
            name, _, value = line[1:].partition("=")
            settings[name.strip().lower()] = value.strip(" ,")
        elif line.strip(" ,"):
            columns, cells = settings["columns"].lower().split(","), next(csv.reader([line]))
            row = Row(dict(zip(columns, cells, strict=False)), f"{path}, line {number}")
            system = settings["coordinatesystem"]
            signs = _signs({"0": "RAS", "1": "LPS"}.get(system, system), path)
            # Newer versions add each point's status after the named columns, where 2 means that it has been placed.
            if cells[len(columns) : len(columns) + 1] in ([], [""], ["2"]):
                prompts.append(
                    Prompt(as_point(signs * [row.number(axis) for axis in "xyz"]), row.text("label").strip())
                )
    return prompts
