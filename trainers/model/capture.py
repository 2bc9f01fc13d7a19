"""Capturing CUDA graphs so that freeing some cannot harm the others.

A graph holds the address of its stream's cuBLAS workspace, and torch frees that workspace with any
graph that was captured on the stream. So only graphs that are freed together may share a stream.
"""

import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import torch

from trainers.caching import cached_property

T = TypeVar("T")
STREAMS = 32
"""How many torch has for a device. `torch.cuda.Stream()` hands them out in turn."""

_holders: WeakValueDictionary[tuple[object, int], "GraphGroup"] = WeakValueDictionary()
_choosing = threading.Lock()


class GraphGroup:
    """Graphs with one pool of memory and a stream of their own. If one goes, all must go."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def warm_up(self, work: Callable[[], object]) -> None:
        """Really do the work on this stream, for all that must not happen during a capture."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*capturable=True")
                work()
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def capture(self, work: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
        stream, graph = self._stream, torch.cuda.CUDAGraph()
        # The stream stays taken while any graph lives, even one that only a traceback holds.
        vars(graph)["group"] = self
        with (
            _no_collection(),
            torch.cuda.stream(torch.cuda.current_stream()),  # a failed capture does not go back
            torch.cuda.graph(graph, self._pool, stream, "thread_local"),
        ):
            return graph, work()

    @cached_property
    def _pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        with _choosing:
            for attempt in range(2 * STREAMS):
                if attempt == STREAMS:
                    gc.collect()  # a model that decodes from graphs is in a cycle with them
                stream = torch.cuda.Stream(self._device)
                if _holders.setdefault((stream.device, stream.cuda_stream), self) is self:
                    return stream
        raise RuntimeError(f"other models' graphs hold all {STREAMS} of torch's streams")


@contextmanager
def _no_collection() -> Iterator[None]:
    """The collector could free another graph, which CUDA forbids during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
