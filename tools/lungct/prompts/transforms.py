"""The transform that gives an image its prompts, wherever they come from."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from monai.config import KeysCollection

from custom_nets.errors import InputError
from custom_nets.prompts.prompt import Prompt, Prompts, as_point, check_min_score
from custom_nets.scan import Scan
from lungct.prompts.files import Query, read_prompts
from lungct.prompts.frames import place, with_points
from lungct.prompts.viewer import viewer_prompt
from lungct.scans.dicom_info import DicomInfo
from lungct.scans.transforms import CheckImaged


class AttachPromptsd(CheckImaged):
    """Puts checked prompts, in LPS mm, into the image's `meta["prompts"]`.

    They are taken from the first of:

    - a viewer's `foreground`, `background` and `roi` in the data, in voxel indices;
    - `prompts` in the data or in the image's metadata: a file or a `PromptsFile`, or a list of points or of
      `Prompt`s, in `frame`.

    Args:
        min_score: the lowest score of a detector's box that is used.
    """

    def __init__(self, keys: KeysCollection, min_score: float = 0.5) -> None:
        super().__init__(keys)
        self.min_score = min_score

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = super().__call__(data)
        for key in self.key_iterator(result):
            request = {**result[key].meta, **data}
            path = request.get(f"{key}_path")
            prompts = self._prompts(request, Scan.from_tensor(result[key]), Path(path) if path else None)
            result[key].meta["prompts"] = Prompts(tuple(prompts))
        return result

    def _prompts(self, request: Mapping[Hashable, Any], scan: Scan, path: Path | None) -> list[Prompt]:
        if any(request.get(key) for key in ("foreground", "background", "roi")):
            return [viewer_prompt(request, scan.grid)]
        source, frame = request.get("prompts"), str(request.get("frame", "lps")).lower()
        if source is None or (isinstance(source, str) and not source):
            raise InputError(
                "no prompt says which nodule to outline: click on it in a viewer, or give --prompts FILE with the "
                "columns x,y,z in LPS mm (`nodules segment` also takes --point=X,Y,Z)"
            )
        if isinstance(source, Prompts):
            return place(source.items, "lps", scan.grid)
        min_score = check_min_score(request.get("min_score", self.min_score))
        dicom = scan.info if isinstance(scan.info, DicomInfo) else None
        if isinstance(source, str | os.PathLike):
            source = read_prompts(Path(source))
        if callable(source):
            series = (dicom.series_uid, dicom.label, dicom.label.rstrip(ascii_lowercase)) if dicom else ()
            source, frame = source(Query(path, series, frame, min_score, bool(request.get("one_of_many"))))
        elif not hasattr(source, "__len__") or (
            len(source) and not isinstance(source[0], Prompt) and not hasattr(source[0], "__len__")
        ):
            source = [source]
        prompts = [p if isinstance(p, Prompt) else Prompt(as_point(p)) for p in source]
        if dicom and frame == "voxel":  # The user counted the series' own pixels and slices.
            prompts = [with_points(prompt, lambda point, _: as_point(dicom.to_grid(point))) for prompt in prompts]
        return place(prompts, frame, scan.grid)
