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
"""The size of torch's pool of streams per device. `torch.cuda.Stream()` cycles through it."""
MAX_GRAPHS = 512

log = logging.getLogger(__name__)
_stream_owners: WeakValueDictionary[tuple[object, int], "GraphGroup"] = WeakValueDictionary()
_stream_lock = threading.Lock()


class GraphGroup:
    """CUDA graphs that share a memory pool and a dedicated stream, and must be freed together."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def warm_up(self, function: Callable[[], object]) -> None:
        """Run `function` eagerly on the group's stream, for set-up that cannot be captured."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*capturable=True")
                function()
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def capture(self, function: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
        """Capture `function`. Return the graph, and the outputs that each replay overwrites."""
        stream = self._stream
        graph = torch.cuda.CUDAGraph()
        # The stream stays reserved while any graph lives, even one that only a traceback holds.
        vars(graph)["group"] = self
        with (
            _gc_disabled(),
            torch.cuda.stream(torch.cuda.current_stream()),  # a failed capture does not restore it
            torch.cuda.graph(graph, self._pool, stream, "thread_local"),
        ):
            return graph, function()

    @cached_property
    def _pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """A stream that no other live group owns, reserved on first use."""
        with _stream_lock:
            for attempt in range(2 * NUM_STREAMS):
                if attempt == NUM_STREAMS:
                    gc.collect()  # a model that decodes from graphs is in a cycle with them
                stream = torch.cuda.Stream(self._device)
                if _stream_owners.setdefault((stream.device, stream.cuda_stream), self) is self:
                    return stream
        raise RuntimeError(f"other models' graphs hold all {NUM_STREAMS} of torch's streams")


@contextmanager
def _gc_disabled() -> Iterator[None]:
    """Disable the garbage collector. It could free a graph, which CUDA forbids during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class GraphedFunction:
    """A function of tensors that replays a CUDA graph whenever its input shapes recur.

    After a failed capture it runs eagerly for good, and `failure` holds the reason.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]], device: torch.device) -> None:
        self.failure: str | None = None
        self._function = function
        self._group = GraphGroup(device)
        self._warmed_up: set[object] = set()
        self._graphs: dict[object, tuple[Any, list[Tensor], tuple[Tensor, ...]]] = {}
        """The graph, its static inputs and its static outputs, by input shapes."""

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        shapes = tuple(tensor.shape for tensor in inputs)
        # Each thread warms up by itself, because its first matrix products cannot be captured.
        warm_up_key = threading.get_native_id(), shapes
        may_capture = len(self._graphs) < MAX_GRAPHS and not self.failure
        if warm_up_key in self._warmed_up and shapes not in self._graphs and may_capture:
            self._capture(shapes, [tensor.clone() for tensor in inputs])
        self._warmed_up.add(warm_up_key)
        if shapes not in self._graphs:
            return self._function(*inputs)
        graph, static_inputs, static_outputs = self._graphs[shapes]
        torch._foreach_copy_(static_inputs, list(inputs))
        graph.replay()
        # The graphs share a memory pool, so the next replay may overwrite the static outputs.
        return tuple(output.clone() for output in static_outputs)

    def _capture(self, shapes: object, static_inputs: list[Tensor]) -> None:
        try:
            graph, static_outputs = self._group.capture(lambda: self._function(*static_inputs))
            self._graphs[shapes] = graph, static_inputs, static_outputs
        except Exception as error:
            self._graphs.clear()  # freeing the failed graph frees their cuBLAS workspace too
            self.failure = summarise_error(error)
            log.warning("A CUDA graph failed, so decoding goes on without. %s", self.failure)


def replay_single_sentences(model: Transformer) -> tuple[GraphedFunction, GraphedFunction]:
    """Patch the model to replay CUDA graphs for batches of one sentence. It can then not train.

    At that size, launching the kernels takes longer than running them. Returns the graphed
    encoder and decoder.
    """
    eager_encode = model.encode
    eager_decode = model.decode
    graphed_encode = GraphedFunction(
        lambda *source: eager_encode(SourceBatch(*source)), model.device
    )
    graphed_decode = GraphedFunction(
        lambda inputs, k, *memory: (eager_decode(inputs, k, Memory(*memory)),), model.device
    )

    def encode(source: SourceBatch) -> Memory:
        if len(source.inputs) == 1:
            return Memory(*graphed_encode(*source))
        return eager_encode(source)

    def decode(inputs: Tensor, k: Tensor, memory: Memory) -> Tensor:
        if len(memory.states) == 1:
            return graphed_decode(inputs, k, *memory)[0]
        return eager_decode(inputs, k, memory)

    vars(model).update(encode=encode, decode=decode)
    return graphed_encode, graphed_decode
