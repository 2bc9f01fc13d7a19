"""CUDA graphs: a whole step launched as one call."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from trainers.caching import cached_property
from trainers.objectives.batch import Batch

Shapes = tuple[bool | torch.Size, ...]
Step = Callable[[Sequence[Batch]], None]


class StepGraphs:
    """Runs `step` plainly the first time a shape of batch comes, and from a graph ever after.

    The graphs share their memory, which is safe because `step` leaves its results only in tensors
    that were made before it: the weights, the optimiser's state and the running loss, or
    among several processes, the gradients.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._inputs: dict[Shapes, list[Batch]] = {}
        self._graphs: dict[Shapes, torch.cuda.CUDAGraph] = {}

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self._device)

    @cached_property
    def _pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    def run(self, step: Step, batches: Sequence[Batch]) -> None:
        """`step` is not kept: in a cycle with its owner, graphs could be freed in mid-capture."""
        shapes = shapes_of(batches)
        if shapes not in self._inputs:
            self._inputs[shapes] = [batch.to(self._device) for batch in batches]
            self._warm_up(step, self._inputs[shapes])
            return
        for fixed, fresh in zip(_tensors(self._inputs[shapes]), _tensors(batches), strict=True):
            fixed.copy_(fresh.pin_memory(), non_blocking=True)
        if shapes not in self._graphs:
            self._graphs[shapes] = self._capture(step, self._inputs[shapes])
        self._graphs[shapes].replay()

    def _capture(self, step: Step, batches: Sequence[Batch]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with (
            torch.cuda.stream(torch.cuda.current_stream()),  # a failed capture does not go back
            torch.cuda.graph(graph, self._pool, self._stream, "thread_local"),
        ):
            step(batches)
        return graph

    def _warm_up(self, step: Step, batches: Sequence[Batch]) -> None:
        """A real step on the capturing stream, for all that must not happen during a capture."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*capturable=True")
                step(batches)
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)


def shapes_of(batches: Sequence[Batch]) -> Shapes:
    return *(batch.for_objective for batch in batches), *(t.shape for t in _tensors(batches))


def _tensors(batches: Sequence[Batch]) -> list[torch.Tensor]:
    return [tensor for batch in batches for tensor in batch.tensors.values()]
