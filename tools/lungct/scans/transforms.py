"""The first steps of a bundle's preprocessing."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform

from custom_nets.scan import Scan
from lungct.scans.checks import check_ct
from lungct.scans.read import read_scan

logger = logging.getLogger(__name__)


class LoadImageCTd(MapTransform):
    """Reads a CT file or DICOM folder as it is stored, with no conversion. A tensor is left as it is.

    The path stays in the data as `<key>_path`, and `series` in the data picks a DICOM series.
    MONAI Deploy, which supplies the image itself, drops this transform because of its name.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            if not isinstance(data[key], torch.Tensor):
                scan = read_scan(data[key], str(data.get("series") or ""))
                for note in scan.info.notes:
                    logger.warning("%s: %s", data[key], note)
                result[key], result[f"{key}_path"] = scan.to_tensor(), str(data[key])
        return result


class CheckImaged(MapTransform):
    """Checks that an image from elsewhere is a CT, and gives it one channel. A file was checked as it was read."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            scan = Scan.from_tensor(data[key])
            if "scan_info" not in data[key].meta:
                check_ct(scan, "the image")
            # A new tensor on the same voxels, so that the caller's image is left as it was.
            result[key] = MetaTensor(data[key].as_tensor().reshape(1, *scan.grid.shape), meta=dict(data[key].meta))
        return result
