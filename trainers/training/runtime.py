"""The choice of device, precision, `torch.compile` and CUDA graphs.

These are recorded with a model, but are not part of any store key.
"""

import logging
import os
import platform
import shutil
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

import torch

from trainers.config.sections import Training
from trainers.errors import InputError, summarise_error
from trainers.files import cache_folder
from trainers.model.config import ModelConfig
from trainers.model.transformer import Transformer
from trainers.training.memory import configure_memory

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MIN_WORK_TO_COMPILE = 400_000_000
"""The parameters times batch tokens below which compiling would take longer than the whole run."""
F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger(__name__)


class Compiler:
    """Tracks whether `torch.compile` works. After one failure, this process stops trying it."""

    def __init__(self) -> None:
        self._failed = False
        self._has_started = False

    def is_usable(self) -> bool:
        """Return whether a C++ compiler is installed and no compilation has failed yet."""
        cxx = os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++")
        if not shutil.which(cxx):
            self._disable(f"No C++ compiler ({cxx}) was found.")
        return not self._failed

    def on_start(self) -> None:
        """Explain the wait, the first time that this process compiles."""
        if not self._has_started:
            log.info("Compiling the model. The first time on a machine, that takes a few minutes.")
        self._has_started = True

    def on_failure(self, error: Exception) -> None:
        self._disable(explain_compile_error(error))

    def _disable(self, reason: str) -> None:
        """Stop compiling in this process, with a warning the first time."""
        if not self._failed:
            log.warning("Compiling failed, so training runs uncompiled, and slower. %s", reason)
        self._failed = True


compiler = Compiler()


@dataclass(frozen=True)
class Runtime:
    """How training is executed: on which device, in which precision, and whether compiled."""

    device: torch.device
    precision: str
    compiled: bool
    graphed: bool = False
    """Whether each step is launched as one CUDA graph."""

    @classmethod
    def choose(cls, model: ModelConfig, training: Training, vocab_size: int) -> Self:
        """Return the fastest runtime for this model. Environment variables override it."""
        device = default_device()
        is_large = model.num_parameters(vocab_size) * training.batch_tokens >= MIN_WORK_TO_COMPILE
        compiled = _env_choice("COMPILE", ["yes", "no"], "yes" if is_large else "no") == "yes"
        # On CPU, a small model loses more to bf16's conversions than its products gain.
        fastest = _fastest_precision(device) if is_large or device.type == "cuda" else "fp32"
        precision = _env_choice("PRECISION", list(PRECISIONS), fastest)
        return cls(device, precision, compiled and compiler.is_usable(), uses_graphs(device))

    @property
    def benefits_from_packing(self) -> bool:
        """Whether skipping padding saves time. A GPU needs fixed shapes more, and eager mode
        cannot fuse the gathers."""
        return self.compiled and self.device.type == "cpu"

    def autocast(self) -> torch.autocast:
        dtype = PRECISIONS[self.precision]
        # Cached casts would be frozen into a CUDA graph.
        return torch.autocast(self.device.type, dtype, dtype != torch.float32, cache_enabled=False)

    def describe(self) -> dict[str, object]:
        """Return the JSON summary that is stored with a model."""
        on_gpu = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name(self.device) if on_gpu else "cpu",
            "precision": self.precision,
            "compiled": self.compiled,
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
        }


def default_device() -> torch.device:
    """Return this process's GPU (by `LOCAL_RANK`) or else the CPU, after one-time setup."""
    _set_up_process()
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def uses_graphs(device: torch.device) -> bool:
    """Return whether to use CUDA graphs: on a GPU, unless an environment variable says no."""
    return device.type == "cuda" and _env_choice("GRAPHS", ["yes", "no"], "yes") == "yes"


def _env_choice(name: str, choices: list[str], default: str) -> str:
    """Return the variable `CURRICULUM_SEARCH_<name>`, which must be one of `choices`."""
    value = os.environ.get(f"CURRICULUM_SEARCH_{name}") or default
    if value not in choices:
        raise InputError(
            f"CURRICULUM_SEARCH_{name} is '{value}'. Use one of: {', '.join(choices)}."
        )
    return value


def _fastest_precision(device: torch.device) -> str:
    """Return the fastest precision that the device supports in hardware."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    cpu = torch.cpu.get_capabilities()
    # Intel's bf16 products beat its fp32 ones only with AMX, which virtual machines often hide.
    required_flag = "amx_bf16" if "Intel" in cpu.get("cpu_name", "") else "avx512_bf16"
    return "bf16" if cpu.get(required_flag) else "fp32"


@cache
def _set_up_process() -> None:
    """Apply process-wide settings for torch and malloc, once."""
    # cuDNN's attention, which torch prefers from H100 on, builds a plan for every shape in every
    # thread, and gives wrong results at some sizes. The switch holds for all threads.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # By default, torch keeps what it has compiled under /tmp, where a reboot loses it.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "compiled"))
    configure_memory()


def explain_compile_error(error: Exception) -> str:
    """Return a short explanation of a `torch.compile` failure, with a remedy if one is known."""
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    remedy = "" if has_headers else " Python.h is missing: install python3-dev."
    return f"The cause is: {summarise_error(error).rstrip('.')}.{remedy}"


def compile_layers(model: Transformer) -> None:
    """Compile each layer on its own, with symbolic batch shapes.

    The same code then serves every layer, bucket, k and trial, and torch's cache on disk serves
    every later process.
    """
    for layer in (*model.encoder, *model.decoder):
        layer.compile(dynamic=True, fullgraph=True)


@cache
def compile_function(function: F) -> F:
    return torch.compile(function, dynamic=True, fullgraph=True)  # type: ignore[return-value]


def configure_compiler() -> None:
    """Set Dynamo's options. They are thread-local, so call this before running compiled code."""
    import torch._dynamo
    import torch.fx.experimental._config as shapes

    # Otherwise two sizes that are equal by chance are assumed always to be.
    shapes.use_duck_shape = False
    torch._dynamo.config.specialize_float = True
    # The keys of torch's cache leave out which kinds of attention were allowed.
    torch.compiler.config.cache_key_tag = "no-cudnn-attention"
    # A search over model sizes needs a version of each layer for each.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
