"""The scans that the inference config runs on."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from custom_nets.errors import InputError
from lungct.scans.read import VOLUME_SUFFIXES


def list_scans(folder: Path) -> list[Path]:
    """The volume files in a folder or, if it has none, its subfolders, each a DICOM series."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    scans = [path for path in visible if path.is_file() and path.name.lower().endswith(VOLUME_SUFFIXES)]
    scans = scans or [path for path in visible if path.is_dir()]
    if not scans:
        raise InputError(f"{folder} holds no scans")
    return scans


def list_requests(image: Any, dataset_dir: Any, **settings: Any) -> list[dict[str, Any]]:
    """One item for `image`, or one for each scan in `dataset_dir`, where a scan may have no prompts."""
    if str(image):
        return [{"image": str(image), **settings}]
    if not str(dataset_dir):
        raise InputError("no scan: pass --image SCAN --prompts FILE, or --dataset_dir for a folder of scans")
    return [{"image": str(path), "one_of_many": True, **settings} for path in list_scans(Path(str(dataset_dir)))]
