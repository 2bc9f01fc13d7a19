"""The total rate of several trials on one device, for choosing search.gpus_per_trial."""

import multiprocessing
import time
from collections.abc import Sequence
from typing import Any

import torch

from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset
from trainers.store import Store
from trainers.training.measure import TimedSteps
from trainers.training.trajectory import Trajectory

WORTH_SHARING = 1.15
"""More trials at once must raise the total rate by this factor, since each has less memory."""
ANSWER_SECONDS = 300


def shared_rates(
    recipe: Recipe, store: Store, dataset: Dataset, counts: Sequence[int], seconds: float
) -> dict[int, float]:
    """The tokens a second of all trials together, by how many run at once."""
    context = multiprocessing.get_context("spawn")
    together, results = context.Barrier(max(counts)), context.Queue()
    shared = recipe.spelt_out(), store, dataset.key, counts, seconds, together, results
    processes = [
        context.Process(target=_trial, args=(rank, *shared), daemon=True)
        for rank in range(max(counts))
    ]
    for process in processes:
        process.start()
    try:
        rates = [results.get(timeout=ANSWER_SECONDS) for _ in range(sum(counts))]
    finally:
        for process in processes:
            process.kill()
            process.join()
    return {count: sum(rate for during, rate in rates if during == count) for count in counts}


def good_share(rates: dict[int, float]) -> float:
    """The share of the device for each of the fewest trials that nearly fill it."""
    best = max(rates.values())
    return 1 / min(count for count, rate in rates.items() if rate * WORTH_SHARING > best)


def _trial(
    rank: int,
    values: dict[str, Any],
    store: Store,
    dataset: str,
    counts: Sequence[int],
    seconds: float,
    together: Any,
    results: Any,
) -> None:
    torch.set_num_threads(1)
    steps = TimedSteps(Trajectory.of_student(Recipe(**values)), Dataset(store, dataset), 10)
    for count in counts:
        together.wait()
        end, rates = time.perf_counter() + seconds, list[float]()
        while rank < count and (not rates or time.perf_counter() < end):
            rates.append(steps.run().tokens_per_second)
        if rates:
            results.put((count, len(rates) / sum(1 / rate for rate in rates)))
