"""The scans that the inference config runs on."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from custom_nets.errors import InputError
from lungct.prompts.files import read_prompts
from lungct.scans.read import VOLUME_SUFFIXES

logger = logging.getLogger(__name__)


def list_scans(folder: Path) -> list[Path]:
    """A folder's volume files, multi-frame DICOM files and DICOM folders. If it has none, its subfolders' scans."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    scans = _scans_in(folder)
    if not scans:
        raise InputError(f"{folder} holds no scans")
    return scans


def _is_volume(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(VOLUME_SUFFIXES)


def _scans_in(folder: Path) -> list[Path]:
    visible = sorted(folder.glob("[!.]*"))
    frames = {
        path: _ct_frames(path.rglob("[!.]*") if path.is_dir() else [path]) for path in visible if not _is_volume(path)
    }
    slices = {path for path, count in frames.items() if count == 1 and path.is_file()}
    scans = [path for path in visible if frames.get(path, 1) and path not in slices]
    others = [path for path, count in frames.items() if not count and path.is_dir()]
    if not scans:
        return [folder] if slices else [scan for path in others for scan in _scans_in(path)]
    for path in others:
        logger.warning("Passed over %s, which holds no DICOM CT", path)
    if slices:
        logger.warning("Passed over %d DICOM slices in %s: put each series in a folder of its own", len(slices), folder)
    return scans


def _ct_frames(paths: Iterable[Path]) -> int:
    """How many frames the first CT file has, or 0 if there is none."""
    # Imported on demand: it needs pydicom 3, which MONAI Label's environment cannot have.
    from lungct.scans.dicom_headers import read_header

    headers = (read_header(path) for path in paths if path.is_file())
    return next((int(one.number("NumberOfFrames") or 1) for one in headers if one and one.modality == "CT"), 0)


def list_requests(image: Any, dataset_dir: Any, **settings: Any) -> list[dict[str, Any]]:
    """One item for `image`, or one for each scan in `dataset_dir`, where a scan may have no prompts."""
    if str(image):
        return [{"image": str(image), **settings}]
    if not str(dataset_dir):
        raise InputError("no scan: pass --image SCAN, or --dataset_dir for a folder of scans")
    scans, prompts = list_scans(Path(str(dataset_dir))), settings.get("prompts")
    if prompts and isinstance(prompts, str | os.PathLike):
        settings["prompts"] = read_prompts(Path(prompts))
    return [{"image": str(path), "one_of_many": True, **settings} for path in scans]
