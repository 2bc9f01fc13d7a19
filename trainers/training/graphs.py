"""CUDA graphs: a whole step, optimiser included, launched as one call."""

import warnings
from collections.abc import Callable, Sequence

import torch

from trainers.objectives.batch import Batch

Shapes = tuple[bool | torch.Size, ...]
Step = Callable[[Sequence[Batch]], None]


class StepGraphs:
    """Runs `step` plainly the first time a shape of batch comes, and from a graph ever after.

    The graphs share their memory, which is safe because `step` leaves its results only in tensors
    that were made before it: the weights, the optimiser's state and the running loss.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._inputs: dict[Shapes, list[Batch]] = {}
        self._graphs: dict[Shapes, torch.cuda.CUDAGraph] = {}

    def run(self, step: Step, batches: Sequence[Batch]) -> None:
        """`step` is not kept: in a cycle with its owner, graphs could be freed in mid-capture."""
        shapes: Shapes = (
            *(b.for_objective for b in batches),
            *(t.shape for t in _tensors(batches)),
        )
        if shapes not in self._inputs:
            self._inputs[shapes] = [batch.to(self._device) for batch in batches]
            self._warm_up(step, self._inputs[shapes])
            return
        for fixed, fresh in zip(_tensors(self._inputs[shapes]), _tensors(batches), strict=True):
            fixed.copy_(fresh.pin_memory(), non_blocking=True)
        if shapes not in self._graphs:
            graph = self._graphs[shapes] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                step(self._inputs[shapes])
        self._graphs[shapes].replay()

    def _warm_up(self, step: Step, batches: Sequence[Batch]) -> None:
        """A real step on the capturing stream, for all that must not happen during a capture."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            step(batches)
        torch.cuda.current_stream().wait_stream(self._stream)


def _tensors(batches: Sequence[Batch]) -> list[torch.Tensor]:
    return [tensor for batch in batches for tensor in batch.tensors.values()]
