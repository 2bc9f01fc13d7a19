"""CUDA graphs: a whole step launched as one call."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

import torch

from trainers.model.capture import GraphGroup
from trainers.objectives.context import Batch

Shapes = tuple[tuple[int, ...], ...]
Step = Callable[[Sequence[Batch]], None]


class StepGraphs:
    """Runs `step` plainly the first time a shape of batch comes, and from a graph ever after.

    The graphs share their memory, which is safe because `step` leaves its results only in tensors
    that were made before it: the weights, the optimiser's state and the running loss, or
    among several processes, the gradients.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._group = device, GraphGroup(device)
        self._warm: set[tuple[int, Shapes]] = set()
        self._inputs: dict[Shapes, list[Batch]] = {}
        self._graphs: dict[Shapes, torch.cuda.CUDAGraph] = {}

    def run(self, step: Step, batches: Sequence[Batch]) -> None:
        """`step` is not kept: in a cycle with its owner, graphs would hold their memory longer."""
        shapes = shapes_of(batches)
        # A thread makes its own cuBLAS handle on first use, which it cannot do in a capture.
        here = threading.get_native_id(), shapes
        if shapes not in self._graphs and here not in self._warm:
            self._warm.add(here)
            self._inputs[shapes] = [batch.to(self._device) for batch in batches]
            self._group.warm_up(partial(step, self._inputs[shapes]))
            return
        for fixed, fresh in zip(_tensors(self._inputs[shapes]), _tensors(batches), strict=True):
            fixed.copy_(fresh.pin_memory(), non_blocking=True)
        if shapes not in self._graphs:
            self._graphs[shapes], _ = self._group.capture(partial(step, self._inputs[shapes]))
        self._graphs[shapes].replay()


def shapes_of(batches: Sequence[Batch]) -> Shapes:
    kinds = ((batch.for_objective, batch.phase) for batch in batches)
    return *kinds, *(t.shape for t in _tensors(batches))


def _tensors(batches: Sequence[Batch]) -> list[torch.Tensor]:
    return [tensor for batch in batches for tensor in batch.tensors.values()]
