"""CUDA graphs: capturing them safely, and replaying them to decode single sentences.

A graph holds the address of its stream's cuBLAS workspace, and torch frees that workspace with any
graph that was captured on the stream. So only graphs that are freed together may share a stream.
"""

import gc
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from trainers.caching import cached_property
from trainers.data.sources.base import SourceBatch
from trainers.errors import summarise_error
from trainers.model.layers import Memory
from trainers.model.transformer import Transformer

T = TypeVar("T")
NUM_STREAMS = 32
"""How many torch has for a device. `torch.cuda.Stream()` hands them out in turn."""
MAX_GRAPHS = 512

log = logging.getLogger(__name__)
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
            for attempt in range(2 * NUM_STREAMS):
                if attempt == NUM_STREAMS:
                    gc.collect()  # a model that decodes from graphs is in a cycle with them
                stream = torch.cuda.Stream(self._device)
                if _holders.setdefault((stream.device, stream.cuda_stream), self) is self:
                    return stream
        raise RuntimeError(f"other models' graphs hold all {NUM_STREAMS} of torch's streams")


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


class GraphedFunction:
    """A function of tensors, replayed from a CUDA graph once their shapes have come before."""

    def __init__(self, function: Callable[..., tuple[Tensor, ...]], device: torch.device) -> None:
        self.failure: str | None = None
        self._function, self._group = function, GraphGroup(device)
        self._seen: set[object] = set()
        self._graphs: dict[object, tuple[Any, list[Tensor], tuple[Tensor, ...]]] = {}

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        shapes = tuple(tensor.shape for tensor in inputs)
        here = threading.get_native_id(), shapes  # a thread's first products cannot be captured
        has_room = len(self._graphs) < MAX_GRAPHS and not self.failure
        if here in self._seen and shapes not in self._graphs and has_room:
            self._capture(shapes, [tensor.clone() for tensor in inputs])
        self._seen.add(here)
        if shapes not in self._graphs:
            return self._function(*inputs)
        graph, fixed, outputs = self._graphs[shapes]
        torch._foreach_copy_(fixed, [*inputs])
        graph.replay()
        # The graphs share their memory, so the next replay may write over these.
        return tuple(output.clone() for output in outputs)

    def _capture(self, shapes: object, inputs: list[Tensor]) -> None:
        try:
            graph, outputs = self._group.capture(lambda: self._function(*inputs))
            self._graphs[shapes] = graph, inputs, outputs
        except Exception as error:
            self._graphs.clear()  # the failed graph takes their workspace with it
            self.failure = summarise_error(error)
            log.warning("A CUDA graph failed, so decoding goes on without. %s", self.failure)


def replay_single_sentences(model: Transformer) -> tuple[GraphedFunction, GraphedFunction]:
    """Make the model replay CUDA graphs for batches of one sentence. It can then only decode.

    At that size, launching the kernels takes longer than running them.
    """
    encode, decode, device = model.encode, model.decode, model.device
    encoder = GraphedFunction(lambda *source: encode(SourceBatch(*source)), device)
    decoder = GraphedFunction(
        lambda inputs, k, *memory: (decode(inputs, k, Memory(*memory)),), device
    )

    def encode_one(source: SourceBatch) -> Memory:
        return Memory(*encoder(*source)) if len(source.inputs) == 1 else encode(source)

    def decode_one(inputs: Tensor, k: Tensor, memory: Memory) -> Tensor:
        is_single = len(memory.states) == 1
        return decoder(inputs, k, *memory)[0] if is_single else decode(inputs, k, memory)

    vars(model).update(encode=encode_one, decode=decode_one)
    return encoder, decoder
