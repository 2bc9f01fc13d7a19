"""A cache of idle steppers, so that a process's next job reuses their CUDA graphs."""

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

IDLE_SHARE = 1 / 8
"""How much of the process's share of a GPU's memory steppers may hold while it does other work."""
MOST_IDLE = NUM_STREAMS // 2
"""Each holds one of torch's streams, and the next job needs some too."""
CAPTURED = {"optimiser", "adam_beta1", "adam_beta2", "weight_decay", "clip_norm", "tune"}
"""The keys of `training` whose values a graph holds. It reads the others from tensors."""

_idle: list[tuple[object, Stepper]] = []


@contextmanager
def cached_stepper(
    model: Transformer, training_spec: TrainingSpec, group: ProcessGroup
) -> Iterator[Stepper]:
    """It trains a model of its own, which starts with the weights of this one."""
    config, training, vocab_size = (
        model.config,
        training_spec.training,
        model.embedding.num_embeddings,
    )
    runtime, pretraining = Runtime.choose(config, training, vocab_size), training_spec.pretraining
    if pretraining and pretraining.inner_steps:
        yield MetaStepper(model, training, runtime, pretraining, group)
        return
    sizes = [tensor.shape for tensor in model.state_dict().values()]
    shape = config.architecture, sizes, config.dropout > 0
    kind = shape, training.model_dump(include=CAPTURED), training_spec.objective, runtime, group
    if stepper := _take(kind):
        stepper.reset(model, training)
    else:
        stepper = Stepper(model, training, runtime, training_spec.objective, group)
    yield stepper
    # After an error it may be in mid-step, and what has failed for one job may work for the next.
    if not stepper.has_fallen_back:
        _idle.append((kind, stepper))
        _make_room(runtime.device)


def _take(kind: object) -> Stepper | None:
    kinds = [own for own, _ in _idle]
    return _idle.pop(kinds.index(kind))[1] if kind in kinds else None


def _make_room(device: torch.device) -> None:
    """A CPU has no graphs, so only the last is worth its memory there."""
    if device.type != "cuda":
        del _idle[:-1]
        return
    del _idle[:-MOST_IDLE]
    total = torch.cuda.get_device_properties(device).total_memory
    room = IDLE_SHARE * torch.cuda.get_per_process_memory_fraction(device) * total
    torch.cuda.empty_cache()
    while _idle and torch.cuda.memory_reserved(device) > room:
        del _idle[0]
        torch.cuda.empty_cache()
