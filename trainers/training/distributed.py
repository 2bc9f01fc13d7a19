"""Data-parallel collectives over `torch.distributed`, which do nothing in a single process."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from trainers.training.runtime import default_device

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that train one model together, and this process's rank among them."""

    rank: int
    world_size: int

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which writes checkpoints and reports to the user."""
        return self.rank == 0

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Sum each tensor over all ranks, in place and in one collective call."""
        if self.world_size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))

    def broadcast(self, value: T) -> T:
        """Return rank 0's `value`, waiting until rank 0 has made this call."""
        objects = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(objects)
        return objects[0]

    def map(self, function: Callable[[Sequence[T]], Sequence[U]], items: Sequence[T]) -> list[U]:
        """Apply a batched function to a shard of `items` on each rank, and gather all in order."""
        world_size = self.world_size
        local_results = function(items[self.rank :: world_size])
        shards: list[Any] = [local_results] * world_size
        if world_size > 1:
            dist.all_gather_object(shards, local_results)
        return [shards[index % world_size][index // world_size] for index in range(len(items))]

    def barrier(self) -> None:
        if self.world_size > 1:
            dist.barrier()


SINGLE_PROCESS = ProcessGroup(rank=0, world_size=1)


@contextmanager
def process_group(init_method: str = "env://") -> Iterator[ProcessGroup]:
    """Join the process group that `torchrun`'s environment variables describe, if any."""
    world_size = int(os.environ.get("WORLD_SIZE", "1"))
    if world_size == 1:
        yield SINGLE_PROCESS
        return
    device = default_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    rank = int(os.environ["RANK"])
    # The timeout is long because some processes wait while others distil.
    dist.init_process_group(backend, init_method, timedelta(hours=6), world_size, rank)
    try:
        yield ProcessGroup(rank, world_size)
    finally:
        dist.destroy_process_group()
