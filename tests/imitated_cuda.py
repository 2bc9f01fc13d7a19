"""CUDA's streams and graphs, imitated on the CPU.

As on a GPU, a capture records operations and has no effect. A replay runs no Python of the captured
function: it repeats those operations, with the same numbers, on the same memory. Streams are handed
out in turn, and a graph that is freed takes its stream's cuBLAS workspace with it.
"""

import itertools
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from trainers.objectives.context import Batch

CPU = torch.device("cpu")
WAITS_FOR_DEVICE = {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "masked_select"}


@dataclass
class Usage:
    captures: list = field(default_factory=list)
    """The stream of each capture."""
    replays: list = field(default_factory=list)
    """For each replay, the index of its capture."""


class Recorder(TorchDispatchMode):
    """Runs each operation for the sake of its outputs, and keeps what is needed to undo it."""

    def __init__(self):
        super().__init__()
        self.operations, self._overwritten = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function.overloadpacket.__name__ in WAITS_FOR_DEVICE:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        if torch.Tag.inplace_view in function.tags:  # it changes only a tensor's shape
            return function(*args, **kwargs)
        parameters = function._schema.arguments
        by_name = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
        written = [by_name.get(p.name) for p in parameters if p.is_write]
        self._overwritten += [(tensor, tensor.clone()) for tensor in tensors_in(aliases(written))]
        result = function(*args, **kwargs)
        self.operations.append((function, *aliases((args, kwargs, result))))
        return result

    @torch.inference_mode()
    def undo(self):
        for tensor, values in reversed(self._overwritten):
            tensor.copy_(values)
        self._overwritten.clear()


def aliases(tree):
    """The same memory, whatever later becomes of the tensors that point to it."""
    return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@torch.inference_mode()
def run_again(operations):
    for function, args, kwargs, recorded in operations:
        result = function(*args, **kwargs)
        for output, values in zip(tensors_in(recorded), tensors_in(result), strict=True):
            if output.data_ptr() != values.data_ptr():
                output.copy_(values)


def imitate_cuda(monkeypatch):
    """Let the CPU capture and replay graphs, and return a record of their use."""
    turns, workspaces, usage = itertools.cycle(range(32)), {}, Usage()

    class Stream:
        def __init__(self, device=CPU):
            self.device, self.cuda_stream = device, next(turns)

        def wait_stream(self, other):
            pass

    class Graph:
        stream = None

        def replay(self):
            assert workspaces.get(self.stream) is self.workspace, "its workspace was freed"
            usage.replays.append(self.index)
            run_again(self.operations)

        def __del__(self):
            workspaces.pop(self.stream, None)

    @contextmanager
    def capturing(graph, pool, stream, mode):
        graph.stream, graph.index = stream.cuda_stream, len(usage.captures)
        graph.workspace = workspaces.setdefault(graph.stream, object())
        usage.captures.append(graph.stream)
        recorder = Recorder()
        try:
            with recorder:
                yield
        finally:
            recorder.undo()
        graph.operations = recorder.operations

    def copy_to_device(batch, device):
        return batch.map(torch.clone)

    current = Stream()
    parts = {"Stream": Stream, "CUDAGraph": Graph, "graph": capturing, "stream": nullcontext}
    parts |= {"current_stream": lambda: current, "graph_pool_handle": object}
    for name, part in parts.items():
        monkeypatch.setattr(torch.cuda, name, part)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    monkeypatch.setattr(Batch, "to", copy_to_device)
    monkeypatch.setattr("trainers.model.capture._stream_owners", WeakValueDictionary())
    return usage
