"""The processes that train one model together. Usually there is just one."""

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
    rank: int
    size: int

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes checkpoints and talks to the user."""
        return self.rank == 0

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the group, in one exchange."""
        if self.size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))

    def broadcast(self, value: T) -> T:
        """The main process's `value`, once that process has got here."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def map(self, function: Callable[[Sequence[T]], Sequence[U]], items: Sequence[T]) -> list[U]:
        """The result for each item, of which every process works out a share."""
        shares: list[Any] = [function(items[self.rank :: self.size])] * self.size
        if self.size > 1:
            dist.all_gather_object(shares, shares[0])
        return [shares[index % self.size][index // self.size] for index in range(len(items))]

    def barrier(self) -> None:
        if self.size > 1:
            dist.barrier()


SINGLE_PROCESS = ProcessGroup(rank=0, size=1)


@contextmanager
def process_group(rendezvous: str = "env://") -> Iterator[ProcessGroup]:
    """The group that `torchrun`'s variables describe."""
    if (size := int(os.environ.get("WORLD_SIZE", "1"))) == 1:
        yield SINGLE_PROCESS
        return
    device = default_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The timeout is long because some processes wait while others distil.
    backend, rank = "nccl" if device.type == "cuda" else "gloo", int(os.environ["RANK"])
    dist.init_process_group(backend, rendezvous, timedelta(hours=6), size, rank)
    try:
        yield ProcessGroup(rank, size)
    finally:
        dist.destroy_process_group()
