"""A bundle of the user's own, from a training run."""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from custom_nets.errors import InputError
from lungct.files import read_json, write_json, write_text
from lungct.training.ending import TABLE
from lungct.weights import read_checkpoint, set_weights
from nodule_tools.loaded import LoadedBundle
from nodule_tools.locations import BUNDLES, FINDER, bundle_dir

CARD = """# {name} {version}

The network of `{base}`, with weights that were trained at another site. **Research use only. Not a medical device.**

Its threshold and calibration are in `models/model.pt`. The figures in [the model card](base.md) are not these weights'.
That card describes the input, the output and the commands, and credits the data of the released weights.

## Data

Not stated. Whoever publishes this bundle should say here what it was trained on, and who drew the outlines.

## Performance

{performance}
"""


def _base_of(weights: Path, models: tuple[str, ...]) -> Path:
    """The first bundle whose network the weights fit."""
    state = read_checkpoint(weights)
    for model in models:
        (network,) = LoadedBundle(root := bundle_dir(model), {}).get("network_def")
        try:
            set_weights(network, state, weights)
            return root
        except InputError:
            if len(models) == 1:
                raise
    raise InputError(f"{weights} fits no shipped network: name the bundle that it was trained with, as --model FOLDER")


def make_bundle(run: Path, name: str, version: str, out: Path, model: str = "") -> Path:
    if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII) or name in (*BUNDLES, FINDER):
        raise InputError(f"--name must be letters, digits and underscores, and no shipped bundle's, but is {name!r}")
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise InputError(f"--bundle-version must be three numbers, such as 1.0.0, but is {version!r}")
    folder, weights = out / f"{name}_v{version}", run / "model.pt"
    if folder.exists():
        raise InputError(f"{folder} exists, and results may name it: choose another --bundle-version")
    base = _base_of(weights, (model,) if model else (*BUNDLES, FINDER))
    metadata = read_json(base / "configs" / "metadata.json")
    origin = f"{metadata['name']} {metadata['version']}"
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=out) as staging:
        copy = Path(staging, name)
        for part in ("configs", "docs", "models"):
            shutil.copytree(base / part, copy / part, copy_function=shutil.copyfile)
        shutil.copyfile(base / "LICENSE", copy / "LICENSE")
        shutil.copyfile(weights, copy / "models" / "model.pt")
        own = {"name": name, "version": version, "changelog": {version: f"Trained with {origin}."}}
        own["data_source"] = f"The publisher's own. The released weights: {metadata['data_source']}"
        write_json(copy / "configs" / "metadata.json", metadata | own)
        if not (copy / "docs" / "base.md").exists():
            (copy / "docs" / "README.md").rename(copy / "docs" / "base.md")
        performance = (run / TABLE).read_text(encoding="utf-8").strip() if (run / TABLE).exists() else "Not stated."
        write_text(
            copy / "docs" / "README.md", CARD.format(name=name, version=version, base=origin, performance=performance)
        )
        copy.rename(folder)
    return folder
