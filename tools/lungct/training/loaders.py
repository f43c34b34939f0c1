"""Batches for training and for evaluation."""

from __future__ import annotations

import os
from typing import Any

import torch
from monai.data import DataLoader
from torch.utils.data import default_collate

from custom_nets.errors import InputError
from custom_nets.segmentation.view import Framing
from lungct.distributed import rank, world_size
from lungct.training.datalist import check_disjoint
from lungct.training.dataset import NoduleDataset
from lungct.training.find_evaluation import ScanDataset
from lungct.training.misses import HardMissSampler


def _collate(items: list[dict[str, Any]]) -> dict[str, Any]:
    """Stacks the tensors, and lists the rest."""
    columns = {key: [item[key] for item in items] for key in items[0]}
    return {key: default_collate(values) if torch.is_tensor(values[0]) else values for key, values in columns.items()}


def training_loader(
    dataset: NoduleDataset,
    held_out: NoduleDataset | ScanDataset,
    framing: Framing,
    batch_size: int,
    steps: int,
    hard_misses: float = 0.0,
    num_workers: int | None = None,
    sampler: type[HardMissSampler] = HardMissSampler,
) -> DataLoader:
    """An epoch of `steps` batches, which each process draws at random by the entries' weights.

    `hard_misses` is the `sampler`'s share.
    """
    check_disjoint({"training": dataset.entries, "validation": held_out.entries})
    for name, nodules in (("training", dataset), ("validation", held_out)):
        if not len(nodules):
            raise InputError(f"there is no labelled nodule in the {len(nodules.entries)} `{name}` images")
    if num_workers is None:  # On the CPU the network needs the cores more.
        num_workers = min(8, (os.cpu_count() or 1) // max(torch.cuda.device_count(), 1)) * torch.cuda.is_available()
    return DataLoader(
        dataset,
        batch_size=batch_size,
        sampler=sampler([record["weight"] for record in dataset.data], batch_size * steps, framing, hard_misses),
        num_workers=num_workers,
        persistent_workers=num_workers > 0,
        pin_memory=torch.cuda.is_available(),
        collate_fn=_collate,
    )


def evaluation_loader(dataset: NoduleDataset | ScanDataset) -> DataLoader:
    """One nodule or image at a time. Each goes to exactly one process."""
    if len(dataset) < world_size():
        raise InputError(f"there are {len(dataset)} labelled nodules to evaluate, for {world_size()} processes")
    return DataLoader(dataset, batch_size=None, sampler=range(rank(), len(dataset), world_size()), collate_fn=dict)


def prepare_views(batch: dict[str, Any], device: torch.device, non_blocking: bool = False) -> tuple[Any, ...]:
    """A trainer's `prepare_batch`, which passes MV-SIR's chosen voxels on to the network."""
    moved = {key: value.to(device, non_blocking=non_blocking) for key, value in batch.items() if torch.is_tensor(value)}
    return moved.pop("image"), moved.pop("label"), (), moved


def prepare_scan(batch: dict[str, Any], device: torch.device, non_blocking: bool = False) -> tuple[Any, Any]:
    """An evaluator's `prepare_batch`. The scan stays on the CPU, and the example goes to the metrics alone."""
    return batch["image"], batch.get("example")
