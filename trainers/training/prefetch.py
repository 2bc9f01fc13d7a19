"""Batches that are built while earlier steps run."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from trainers.objectives.context import Batch
from trainers.training.batches import StepBatches

STEPS_AHEAD = 4


def prefetched(
    batches: StepBatches, steps: Iterable[int], device: torch.device
) -> Iterator[list[Batch]]:
    """The batches of each step, in order."""
    if device.type == "cpu":  # where the builder would only take the core from the step
        yield from map(batches.of_step, steps)
        return
    ahead: deque[Future[list[Batch]]] = deque()
    with ThreadPoolExecutor(max_workers=1) as builder:
        for step in steps:
            ahead.append(builder.submit(batches.of_step, step))
            if len(ahead) > STEPS_AHEAD:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
