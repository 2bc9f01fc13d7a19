"""`torch.compile`, set up to run once per machine and layer size.

Layers are compiled one by one and with symbolic batch shapes, so the same code serves every layer,
bucket, k and trial, and torch's cache on disk serves every later process.
"""

import logging
import os
import platform
import shutil
import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch

from trainers.errors import cause_of
from trainers.model.transformer import Transformer

F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger(__name__)


class Compiler:
    """Once it has failed, it is not tried again in this process."""

    def __init__(self) -> None:
        self._failed = False

    def is_usable(self) -> bool:
        program = os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++")
        if not shutil.which(program):
            self._give_up(f"No C++ compiler ({program}) was found.")
        return not self._failed

    def on_failure(self, error: Exception) -> None:
        self._give_up(diagnosis(error))

    def _give_up(self, reason: str) -> None:
        if not self._failed:
            log.warning("Compiling failed, so training runs uncompiled, and slower. %s", reason)
        self._failed = True


compiler = Compiler()


def diagnosis(error: Exception) -> str:
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    remedy = "" if has_headers else " Python.h is missing: install python3-dev."
    return f"The cause is: {cause_of(error).rstrip('.')}.{remedy}"


def compile_layers(model: Transformer) -> None:
    for layer in (*model.encoder, *model.decoder):
        layer.compile(dynamic=True, fullgraph=True)


@cache
def compiled(function: F) -> F:
    return torch.compile(function, dynamic=True, fullgraph=True)  # type: ignore[return-value]


def configure_compiler() -> None:
    """Call this before compiled code: torch keeps these settings for each thread."""
    import torch._dynamo
    import torch.fx.experimental._config as shapes

    # Otherwise two sizes that are equal by chance are assumed always to be.
    shapes.use_duck_shape = False
    torch._dynamo.config.specialize_float = True
    # The keys of torch's cache leave out which kinds of attention were allowed.
    torch.compiler.config.cache_key_tag = "no-cudnn-attention"
    # A search over model sizes needs a version of each layer for each.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
