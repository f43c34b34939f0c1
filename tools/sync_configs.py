"""Copy what the bundles' configs share from where it is written, since MONAI cannot include one file in another.

`dig_cs_vnet`'s configs are the source. Within a bundle, `train.json` is the source of what `inference.json` repeats.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from nodule_tools.locations import BUNDLES, bundle_dir

#: The ids that each bundle sets for itself. `paper.json` is all its own.
OWN = {
    "train": (
        *("output_dir", "max_epochs", "batch_size", "val_interval", "threshold", "mirrors", "calibration"),
        *("network_def", "inferer::view_inferer", "train::preprocessing"),
    ),
    "metadata": ("name", "description", "references"),
    **dict.fromkeys(("inference", "evaluate", "train_scout", "multi_gpu_train"), ()),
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


def synced() -> dict[Path, str]:
    """The text that each config should have."""
    texts = {}
    for bundle in BUNDLES:
        configs = {}
        for name, own_ids in OWN.items():
            source, path = (bundle_dir(one) / "configs" / f"{name}.json" for one in (BUNDLES[0], bundle))
            config, own = (ConfigParser(json.loads(file.read_text()), globals=False) for file in (source, path))
            config.update({id: own[id] for id in own_ids})
            configs[name] = {**own.get(), **config.get()}
            if name == "inference":
                shared = (configs["train"].keys() & configs[name].keys()) - {"network", "run"}
                configs[name] |= {key: configs["train"][key] for key in shared}
            texts[path] = formatted(configs[name]) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in synced().items():
        path.write_text(text)
