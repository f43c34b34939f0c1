"""Where the bundles are."""

from __future__ import annotations

from pathlib import Path

from custom_nets.errors import InputError
from lungct.files import read_json
from nodule_tools.upgrade import is_outdated, upgraded

#: The bundles that outline from a prompt, the default first, and the one that needs none.
BUNDLES, FINDER = ("dig_cs_vnet", "mv_sir"), "nodule_finder"


def bundle_dir(model: str | Path) -> Path:
    """The folder of a shipped bundle, by name, or any bundle folder."""
    if model in (*BUNDLES, FINDER):
        package = Path(__file__).resolve().parent
        # A wheel holds them in the package, a checkout at its root.
        return (package if (package / "bundles").is_dir() else package.parents[1]) / "bundles" / model
    if not Path(model, "configs", "inference.json").is_file():
        raise InputError(f"the model must be {' or '.join(BUNDLES)} or a bundle's folder, but is {str(model)!r}")
    folder = Path(model).resolve()
    if is_outdated(config := read_json(folder / "configs" / "inference.json")):
        network = config["network_def"]["_target_"]
        return upgraded(folder, bundle_dir("mv_sir" if "mv_sir" in network else "dig_cs_vnet"))
    return folder
