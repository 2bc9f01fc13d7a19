"""`torch.compile`, set up to run once per machine and layer size.

Layers are compiled one by one and with symbolic batch shapes, so the same code serves every layer,
bucket, k and trial, and torch's cache on disk serves every later process.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch

from trainers.model.transformer import Transformer

F = TypeVar("F", bound=Callable[..., Any])


def compile_layers(model: Transformer) -> None:
    _configure()
    for layer in (*model.encoder, *model.decoder):
        layer.compile(dynamic=True, fullgraph=True)


@cache
def compiled(function: F) -> F:
    return torch.compile(function, dynamic=True, fullgraph=True)  # type: ignore[return-value]


def _configure() -> None:
    import torch._dynamo
    import torch.fx.experimental._config as shapes

    # Otherwise two sizes that are equal by chance are assumed always to be.
    shapes.use_duck_shape = False
    torch._dynamo.config.specialize_float = True
    # A search over model sizes needs a version of each layer for each.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
