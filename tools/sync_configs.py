"""Copy what the bundles' configs share from where it is written, since MONAI cannot include one file in another.

`dig_cs_vnet`'s configs are the source. Within a bundle, `train.json` is the source of what `inference.json` repeats.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from nodule_tools.locations import BUNDLES, FINDER, bundle_dir

#: The ids that each bundle sets for itself. `paper.json` is all its own.
OWN = {
    "train": (
        *("output_dir", "max_epochs", "batch_size", "val_interval", "tuning", "mirrors"),
        *("network_def", "inferer::view_inferer", "train::preprocessing"),
    ),
    "metadata": ("name", "description", "references"),
    **dict.fromkeys(("inference", "evaluate", "train_scout", "multi_gpu_train"), ()),
}
#: What the finder takes from `dig_cs_vnet`, whose network outlines its findings: its own id, and the id there.
FINDER_TAKES = {
    "train": {
        **{name: name for name in ("tuning", "threshold", "recentre", "mirrors", "calibration", "framing", "scouting")},
        **{"outliner_def": "network_def", "outliner": "inferer", "custom_nets_version": "custom_nets_version"},
    },
    "metadata": {name: name for name in ("version", "monai_version", "pytorch_version", "required_packages_version")},
    **{name: {} for name in ("inference", "evaluate", "train_second_look", "multi_gpu_train")},
}
WIDTH = 120


def formatted(value: Any, indent: int = 0, used: int = 0) -> str:
    """JSON in which whatever fits on its line stays on it."""
    text = json.dumps(value)
    if used + len(text) < WIDTH or not isinstance(value, dict | list):
        return text
    heads = [f"{json.dumps(key)}: " for key in value] if isinstance(value, dict) else [""] * len(value)
    members, margin = value.values() if isinstance(value, dict) else value, " " * (indent + 2)
    lines = [
        margin + head + formatted(member, indent + 2, len(margin + head))
        for head, member in zip(heads, members, strict=True)
    ]
    return text[0] + "\n" + ",\n".join(lines) + "\n" + " " * indent + text[-1]


def _read(bundle: str, name: str) -> ConfigParser:
    return ConfigParser(json.loads((bundle_dir(bundle) / "configs" / f"{name}.json").read_text()), globals=False)


def _synced_with_source(bundle: str) -> dict[str, dict[str, Any]]:
    if bundle == FINDER:
        taken = {
            name: _read(bundle, name).get() | {own: _read(BUNDLES[0], name)[theirs] for own, theirs in ids.items()}
            for name, ids in FINDER_TAKES.items()
        }
        taken["train"]["tuning"]["weights"] = "$@bundle_dir / 'models' / 'outliner.pt'"
        return taken
    configs = {}
    for name, own_ids in OWN.items():
        config, own = _read(BUNDLES[0], name), _read(bundle, name)
        config.update({id: own[id] for id in own_ids})
        configs[name] = {**own.get(), **config.get()}
    return configs


def synced() -> dict[Path, str]:
    """The text that each config should have."""
    texts: dict[Path, str] = {}
    for bundle in (*BUNDLES, FINDER):
        configs = _synced_with_source(bundle)
        shared = (configs["train"].keys() & configs["inference"].keys()) - {"network", "run", "min_score", "weights"}
        configs["inference"] |= {key: configs["train"][key] for key in shared}
        texts |= {bundle_dir(bundle) / "configs" / f"{name}.json": formatted(c) + "\n" for name, c in configs.items()}
    return texts


if __name__ == "__main__":
    for path, text in synced().items():
        path.write_text(text)
