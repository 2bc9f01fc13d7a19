"""A cache of idle steppers, so that a process's next job reuses their CUDA graphs.

A `Stepper` holds a model, its optimiser, and the graphs of their training step.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from trainers.model.capture import NUM_STREAMS
from trainers.model.transformer import Transformer
from trainers.training.distributed import ProcessGroup
from trainers.training.meta import MetaStepper
from trainers.training.runtime import Runtime
from trainers.training.spec import TrainingSpec
from trainers.training.step import Stepper

MAX_IDLE_MEMORY_FRACTION = 1 / 8
"""The fraction of the process's GPU memory allowance that idle steppers may hold."""
MAX_IDLE_STEPPERS = NUM_STREAMS // 2
"""A stepper holds one of torch's CUDA streams, and the next job needs some too."""
CAPTURED_SETTINGS = {
    "optimiser",
    "adam_beta1",
    "adam_beta2",
    "weight_decay",
    "clip_norm",
    "tune",
    "packing",
}
"""The training settings that are baked into a stepper. It reads the others from tensors."""

_idle: list[tuple[object, Stepper]] = []
"""The idle steppers with their cache keys, least recently used first."""


@contextmanager
def cached_stepper(
    model: Transformer, spec: TrainingSpec, group: ProcessGroup
) -> Iterator[Stepper]:
    """Yield a stepper that starts from `model`'s weights, reusing a compatible idle one if any.

    A reused stepper trains its own module, so read the results from `stepper.model`.
    """
    config = model.config
    training = spec.training
    runtime = Runtime.choose(config, training, model.embedding.num_embeddings)
    if spec.pretraining and spec.pretraining.inner_steps:
        yield MetaStepper(model, training, runtime, spec.pretraining, group)
        return
    shapes = [tensor.shape for tensor in model.state_dict().values()]
    model_key = (config.architecture, shapes, model.output_size, config.dropout > 0)
    key = (
        model_key,
        training.model_dump(include=CAPTURED_SETTINGS),
        spec.objective,
        runtime,
        group,
    )
    stepper = _pop_idle(key)
    if stepper:
        stepper.reset(model, training)
    else:
        stepper = Stepper(model, training, runtime, spec.objective, group)
    yield stepper
    # An exception skips this, since the stepper may be in mid-step. One that has fallen back is not
    # cached either: what failed for this job may work for the next.
    if not stepper.has_fallen_back:
        _idle.append((key, stepper))
        _evict(runtime.device)


def _pop_idle(key: object) -> Stepper | None:
    for index, (idle_key, stepper) in enumerate(_idle):
        if idle_key == key:
            del _idle[index]
            return stepper
    return None


def _evict(device: torch.device) -> None:
    """Drop the oldest idle steppers until the rest are within the stream and memory limits.

    A CPU has no graphs to reuse, so only the latest stepper is worth its memory there.
    """
    if device.type != "cuda":
        del _idle[:-1]
        return
    del _idle[:-MAX_IDLE_STEPPERS]
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    max_bytes = (
        MAX_IDLE_MEMORY_FRACTION * torch.cuda.get_per_process_memory_fraction(device) * total_bytes
    )
    torch.cuda.empty_cache()
    while _idle and torch.cuda.memory_reserved(device) > max_bytes:
        del _idle[0]
        torch.cuda.empty_cache()
