"""The total rate of several trials on one device, for choosing search.gpus_per_trial."""

import multiprocessing
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from threading import Barrier
from typing import Any

import torch

from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset
from trainers.store import Store
from trainers.training.measure import TimedSteps
from trainers.training.trajectory import Trajectory

WORTH_SHARING = 1.15
"""More trials at once must raise the total rate by this factor, since each has less memory."""


def shared_rates(
    recipe: Recipe, store: Store, dataset: Dataset, counts: Sequence[int], seconds: float
) -> dict[int, float]:
    """The tokens a second of all trials together, by how many run at once, as far as fit."""
    rates = {}
    for count in counts:
        try:
            rates[count] = _total_rate(count, recipe.resolved(), store, dataset.key, seconds)
        except Exception:
            if not rates:
                raise
            break  # so many do not fit
    return rates


def good_share(rates: dict[int, float]) -> float:
    """The share of the device for each of the fewest trials that nearly fill it."""
    best = max(rates.values())
    return 1 / min(count for count, rate in rates.items() if rate * WORTH_SHARING > best)


def _total_rate(count: int, *arguments: Any) -> float:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        together = manager.Barrier(count)
        trials = [pool.submit(_rate, together, *arguments) for _ in range(count)]
        wait(trials, return_when=FIRST_EXCEPTION)
        together.abort()  # after a failure, the others would wait for it
        return sum(trial.result() for trial in trials)


def _rate(
    together: Barrier, values: dict[str, Any], store: Store, dataset: str, seconds: float
) -> float:
    torch.set_num_threads(1)
    steps = TimedSteps(Trajectory.of_student(Recipe(**values)), Dataset(store, dataset), 10)
    together.wait()
    end, rates = time.perf_counter() + seconds, list[float]()
    while not rates or time.perf_counter() < end:
        rates.append(steps.run().tokens_per_second)
    return statistics.harmonic_mean(rates)
