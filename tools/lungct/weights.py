"""Loading and saving weights as the flat CPU state dict that `monai.bundle.load` expects."""

from __future__ import annotations

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from custom_nets.errors import InputError
from lungct.files import PathLike, atomic_path


def unwrap(network: nn.Module) -> nn.Module:
    """The network inside `torch.compile` and `DistributedDataParallel`."""
    network = getattr(network, "_orig_mod", network)
    return network.module if isinstance(network, nn.parallel.DistributedDataParallel) else network


def read_checkpoint(path: PathLike, mmap: bool = False) -> Any:
    if not Path(path).is_file():
        raise InputError(f"the weights {path} do not exist")
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap and zipfile.is_zipfile(path))
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(f"cannot read the weights {path}: the file is damaged, or is not a state dict") from error


def set_weights(network: nn.Module, weights: Any, source: PathLike) -> None:
    """Load every tensor or none."""
    expected = network.state_dict()
    found = weights if isinstance(weights, dict) else {}
    shapes = {name: getattr(value, "shape", None) for name, value in found.items()}
    misfits = [
        name for name in {**expected, **found} if name not in expected or shapes.get(name) != expected[name].shape
    ]
    if misfits:
        raise InputError(
            f"the weights {source} do not fit this {type(network).__name__}: "
            f"{len(misfits)} tensors are missing, extra or of another shape, such as {misfits[0]}"
        )
    if not all(value.isfinite().all() for value in found.values()):
        raise InputError(f"the weights {source} hold NaN or infinite values")
    network.load_state_dict(found)


def load_weights(network: nn.Module, path: PathLike, device: str | torch.device) -> nn.Module:
    """The network with the weights in `path`, on `device`, ready for inference."""
    set_weights(network, read_checkpoint(path), path)
    return network.to(device).eval()


def save_weights(network: nn.Module, path: PathLike, tuning: dict[str, float] | None = None) -> None:
    """`lungct.tuning` reads the `tuning` back."""
    state = unwrap(network).state_dict()
    weights = OrderedDict((name, value.detach().cpu().contiguous()) for name, value in state.items())
    vars(weights)["_metadata"] = {
        "": {"tuning": {name: float(value) for name, value in tuning.items()}} if tuning else {}
    }
    with atomic_path(path) as partial, partial.open("wb") as file:
        torch.save(weights, file)
