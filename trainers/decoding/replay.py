"""One sentence at a time on a GPU, where launching the operations takes longer than they do."""

import logging
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trainers.errors import cause_of
from trainers.model.capture import GraphGroup
from trainers.model.layers import Memory
from trainers.model.transformer import Transformer

MOST_GRAPHS = 512

log = logging.getLogger(__name__)


class Replayed:
    """A function of tensors, replayed from a CUDA graph once their shapes have come before."""

    def __init__(self, function: Callable[..., tuple[Tensor, ...]], device: torch.device) -> None:
        self.failure: str | None = None
        self._function, self._group = function, GraphGroup(device)
        self._seen: set[object] = set()
        self._graphs: dict[object, tuple[Any, list[Tensor], tuple[Tensor, ...]]] = {}

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        shapes = tuple(tensor.shape for tensor in inputs)
        here = threading.get_native_id(), shapes  # a thread's first products cannot be captured
        has_room = len(self._graphs) < MOST_GRAPHS and not self.failure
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
            self.failure = cause_of(error)
            log.warning("A CUDA graph failed, so decoding goes on without. %s", self.failure)


def replay_single_sentences(model: Transformer) -> tuple[Replayed, Replayed]:
    """From now on the model can only decode, and does so from graphs where it has one sentence."""
    encode, decode, device = model.encode, model.decode, model.device
    encoder = Replayed(encode, device)
    decoder = Replayed(lambda inputs, k, *memory: (decode(inputs, k, Memory(*memory)),), device)

    def encode_one(*inputs: Tensor) -> Memory:
        return Memory(*encoder(*inputs)) if len(inputs[0]) == 1 else encode(*inputs)

    def decode_one(inputs: Tensor, k: Tensor, memory: Memory) -> Tensor:
        is_single = len(memory.states) == 1
        return decoder(inputs, k, *memory)[0] if is_single else decode(inputs, k, memory)

    vars(model).update(encode=encode_one, decode=decode_one)
    return encoder, decoder
