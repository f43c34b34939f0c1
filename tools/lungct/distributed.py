"""Where this process stands among those that `torchrun` started."""

from __future__ import annotations

import os

import torch
import torch.distributed as dist


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gather[T](items: list[T]) -> list[T]:
    """The items of all processes, in order of rank."""
    if not dist.is_initialized():
        return items
    parts: list[list[T]] = [[] for _ in range(world_size())]
    dist.all_gather_object(parts, items)
    return [item for part in parts for item in part]


def default_device() -> torch.device:
    """This process's GPU if there is one, or else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())


def replicate(network: torch.nn.Module, device: str | torch.device) -> torch.nn.Module:
    """Keep the network's weights equal in all processes."""
    on_gpu = torch.device(device).type == "cuda"
    return torch.nn.parallel.DistributedDataParallel(network, device_ids=[device] if on_gpu else None)
