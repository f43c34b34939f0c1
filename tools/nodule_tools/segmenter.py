"""A bundle's inference config, loaded once and run on many scans."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigParser
from monai.data import MetaTensor

from custom_nets.errors import find_user_error
from custom_nets.prompts.prompt import Prompt
from lungct.bundle import check_flags
from lungct.cores import share_cores
from lungct.files import PathLike, file_digest, read_json
from lungct.results.finding import Finding
from lungct.results.identity import digest
from nodule_tools.locations import bundle_dir

Data = dict[str, Any]


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a user's fault as itself, not wrapped in MONAI's errors."""
    try:
        yield
    except RuntimeError as error:
        raise find_user_error(error) or error from None


def _apply(transforms: Sequence[Any], data: Data) -> Data:
    for transform in transforms:
        data = transform(data)
    return data


class Segmenter:
    """Outlines and measures nodules with one bundle.

    Args:
        model: "dig_cs_vnet", "mv_sir" or a bundle's folder.
        overrides: settings of its `inference.json`, such as `weights`, `device` or `bfloat16`.
    """

    def __init__(self, model: str | Path = "dig_cs_vnet", **overrides: Any) -> None:
        share_cores()
        root = bundle_dir(model)
        config = read_json(root / "configs" / "inference.json")
        check_flags([f"--{name}" for name in overrides], [root / "configs" / "inference.json"])
        settings = {name: value for name, value in overrides.items() if name != "weights"}
        self.settings_id = digest(
            config, sorted(settings.items()), [*map(file_digest, sorted(root.glob("models/*.pt")))]
        )
        parser = ConfigParser(config)
        parser.update({"bundle_root": str(root), **overrides})
        with plain_errors():
            self.network, self.inferer, self.preprocessing, self.postprocessing, self.saver = (
                parser.get_parsed_content(name)
                for name in ("network", "inferer", "preprocessing", "postprocessing", "saver")
            )

    def read(self, request: Data) -> Data:
        """Load `request["image"]` and attach its prompts."""
        return _apply(self.preprocessing.transforms, request)

    def infer(self, data: Data) -> Data:
        return _apply(self.postprocessing.transforms, {**data, "pred": self.inferer(data["image"], self.network)})

    def outline(self, data: Data) -> list[Finding]:
        """The measured answers to the prompts of what was `read`, with no label map."""
        nodules = self.inferer.outline(data["image"], self.network)
        return list(self.saver.signed(_apply(self.postprocessing.transforms, {**data, "pred": nodules})))

    def segment(
        self,
        image: MetaTensor | PathLike,
        prompts: PathLike | Sequence[Prompt] | Sequence[Sequence[float]],
        frame: str = "lps",
    ) -> tuple[np.ndarray, list[dict[str, Any]]]:
        """The (x, y, z) mask, in which nodule n has the value n, and a row of measurements for each nodule.

        Args:
            image: a scan's path, or a `MetaTensor` in Hounsfield units with MONAI's RAS affine.
            prompts: a prompts file, or a list of points or of `Prompt`s.
            frame: "lps", "ras" or "voxel".
        """
        source = os.fspath(image) if isinstance(image, str | os.PathLike) else image
        data = self.infer(self.read({"image": source, "prompts": prompts, "frame": frame}))
        return data["pred"].as_tensor().numpy().reshape(data["pred"].shape[-3:]), data["result"]["nodules"]
