"""Batches that are built while earlier steps run."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from trainers.curriculum.schedule import Schedule
from trainers.objectives.batch import Batch
from trainers.training.auxiliary import AuxiliaryBatches
from trainers.training.batches import Batches

STEPS_AHEAD = 4


def prefetched(
    batches: Batches | AuxiliaryBatches,
    schedule: Schedule,
    steps: Iterable[int],
    device: torch.device,
) -> Iterator[list[Batch]]:
    """The batches of each step, in order."""
    if device.type == "cpu":  # where the builder would only take the core from the step
        yield from (batches.at(step, schedule.ks_at(step)) for step in steps)
        return
    ahead: deque[Future[list[Batch]]] = deque()
    with ThreadPoolExecutor(max_workers=1) as builder:
        for step in steps:
            ahead.append(builder.submit(batches.at, step, schedule.ks_at(step)))
            if len(ahead) > STEPS_AHEAD:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
