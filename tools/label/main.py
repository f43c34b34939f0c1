"""A MONAI Label app in which each bundle in its `model` folder is a click tool, or finds nodules by itself."""

from __future__ import annotations

import functools
import shutil
import tempfile
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fastapi import HTTPException
from monailabel.config import settings
from monailabel.interfaces.app import MONAILabelApp
from monailabel.tasks.activelearning.first import First
from monailabel.tasks.activelearning.random import Random
from monailabel.tasks.infer.bundle import BundleInferTask
from monailabel.tasks.train.bundle import BundleTrainTask
from right_handed import RightHandedDatastore

from custom_nets import __version__
from custom_nets.errors import find_user_error, one_line
from custom_nets.geometry import Patch
from custom_nets.scan import Scan
from lungct.cores import share_cores
from lungct.files import atomic_path
from lungct.results.finding import label_masks
from lungct.results.mask_file import write_mask
from nodule_tools.loaded import LoadedBundle

#: The settings that a viewer offers, with the defaults of `--finetune True`.
FINE_TUNING = {"max_epochs": 2, "steps_per_epoch": 250, "batch_size": 8, "learning_rate": 0.0002}
#: Slicer's and OHIF's plugins send these with every click.
VIEWER_KEYS = {"client_id", "result_dtype"}


def finds(bundle: Path) -> bool:
    return LoadedBundle(bundle, {}).finds


class NoduleTask(BundleInferTask):
    """Keeps the last scan in memory between clicks, and answers a user's fault with its cause."""

    def __init__(self, bundle: Path, conf: dict[str, str]) -> None:
        kind = "segmentation" if finds(bundle) else "deepgrow"
        super().__init__(str(bundle), conf, type=kind, add_post_restore=False, load_strict=True)
        self.labels = {"nodule": 1}  # The networks' other output is no label.

    def __call__(self, request: dict[str, Any], callbacks: Any = None) -> Any:
        try:
            return super().__call__(request, callbacks)
        except Exception as error:
            cause = find_user_error(error)
            if cause is None:
                raise
            raise HTTPException(status_code=400, detail=one_line(cause)) from error

    def inferer(self, data: Any = None) -> Any:
        """With the threshold of the weights that are asked for, as they now are."""
        name = (data or {}).get("model_filename")
        weights = Path(self.bundle_path, "models", Path(name if isinstance(name, str) else "model.pt").name)
        return _inferer(Path(self.bundle_path), weights, weights.stat().st_mtime_ns, (data or {}).get("device"))

    def pre_transforms(self, data: Any = None) -> Sequence[Callable]:
        load, *others = super().pre_transforms(data)

        def load_once(data: dict[str, Any]) -> dict[str, Any]:
            path = Path(data["image"])
            return {**data, **_load(load, path, path.stat().st_mtime_ns)}

        return [load_once, *others]

    def writer(self, data: dict[str, Any], extension: Any = None, dtype: Any = None) -> Any:
        wanted = data.get("result_extension") or data["image_path"]
        suffix = next((suffix for suffix in (".nii.gz", ".nrrd") if wanted.endswith(suffix)), None)
        if suffix is None or data.get("result_dtype", "uint8") != "uint8":
            return super().writer({**data, "pred": data["pred"][0]}, extension, dtype)
        with tempfile.NamedTemporaryFile(suffix=suffix, delete=False) as file:
            scan = Scan.from_tensor(data["image"])
            masks = label_masks(data["findings"])
            if data.keys() & VIEWER_KEYS:  # A viewer knows the one label "nodule", and would drop other values.
                masks = [functools.reduce(Patch.union, filter(None, masks))] if any(masks) else []
            write_mask(Path(file.name), masks, scan.grid, scan.info.placed)
        return file.name, data["result"]


@functools.lru_cache(maxsize=1)
def _load(load: Callable, path: Path, modified_ns: int) -> Any:
    return load({"image": path})


@functools.lru_cache(maxsize=4)
def _inferer(bundle: Path, weights: Path, modified_ns: int, device: str | None) -> Any:
    return LoadedBundle(bundle, {"weights": str(weights), **({"device": device} if device else {})}).get("inferer")[0]


class FineTuneTask(BundleTrainTask):
    """Trains in a folder of its own, and then gives the click tool the new weights."""

    def __init__(self, bundle: Path, conf: dict[str, str], runs: Path) -> None:
        super().__init__(str(bundle), conf)
        self.runs = runs

    def config(self) -> dict[str, Any]:
        offered = super().config()
        return {**{key: offered[key] for key in ("device", "pretrained", "val_split", "model_filename")}, **FINE_TUNING}

    def __call__(self, request: dict[str, Any], datastore: Any) -> Any:
        return super().__call__({**FINE_TUNING, **request, "multi_gpu": False, "run_id": "run"}, datastore)

    def _load_checkpoint(self, model_pytorch: str, pretrained: bool, train_handlers: Any) -> None:
        self.initial_weights = model_pytorch if pretrained else ""

    def run_single_gpu(self, request: dict[str, Any], overrides: dict[str, Any]) -> None:
        out = self.runs / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
        chosen = {key: type(default)(request[key]) for key, default in FINE_TUNING.items()}
        start = {"initial_weights": self.initial_weights, "finetune": bool(self.initial_weights)}
        folders = {"output_dir": str(out), "cache_dir": str(self.runs / "cache")}
        super().run_single_gpu(request, {**overrides, **chosen, **folders, **start})
        with atomic_path(Path(self.bundle_path, "models", "model.pt")) as partial:
            shutil.copyfile(out / "model.pt", partial)


class NoduleApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        share_cores()
        self.bundles = sorted(path.parents[1] for path in Path(app_dir).glob("model/*/configs/inference.json"))
        about = "Find lung nodules, or click on one, to outline and measure them. Research use only."
        super().__init__(app_dir, studies, conf, name="Lung nodules", description=about, version=__version__)

    def init_datastore(self) -> RightHandedDatastore:
        return RightHandedDatastore(
            self.studies,
            Path(self.app_dir, "right_handed"),
            extensions=settings.MONAI_LABEL_DATASTORE_FILE_EXT,
            auto_reload=settings.MONAI_LABEL_DATASTORE_AUTO_RELOAD,
            read_only=settings.MONAI_LABEL_DATASTORE_READ_ONLY,
        )

    def infer(self, request: dict[str, Any], datastore: Any = None) -> Any:
        """A viewer counts voxels in the scan as it was served, and any other caller in the file as it is."""
        if not request.keys() & VIEWER_KEYS:
            store = datastore or self.datastore()
            datastore = SimpleNamespace(get_image_uri=store.original_uri, save_label=store.save_label)
        return super().infer(request, datastore)

    def init_infers(self) -> dict[str, Any]:
        return {bundle.name: NoduleTask(bundle, self.conf) for bundle in self.bundles}

    def init_trainers(self) -> dict[str, Any]:
        runs = Path(self.app_dir, "training")
        return {
            bundle.name: FineTuneTask(bundle, self.conf, runs / bundle.name)
            for bundle in self.bundles
            if not finds(bundle)
        }

    def init_strategies(self) -> dict[str, Any]:
        return {"random": Random(), "first": First()}
