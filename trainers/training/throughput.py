"""Training throughput on this machine: of one trial, and of several that share a device."""

import multiprocessing
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from dataclasses import dataclass
from threading import Barrier
from typing import Any

import torch

from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset
from trainers.model.transformer import new_transformer
from trainers.store import Store
from trainers.training.batches import BatchLoader
from trainers.training.loop import prefetch
from trainers.training.runtime import Runtime
from trainers.training.spec import TrainingSpec
from trainers.training.step import Stepper

WORTH_SHARING = 1.15
"""More trials at once must raise the total rate by this factor, since each has less memory."""


@dataclass(frozen=True)
class Speed:
    seconds_per_step: float
    tokens_per_second: float
    """It counts target tokens, without padding."""
    startup_seconds: float
    """The time to compile, or to load what was compiled before."""


class StepTimer:
    """Steps from all along a training_spec's schedule, to be run and timed as often as wanted."""

    def __init__(
        self,
        training_spec: TrainingSpec,
        dataset: Dataset,
        count: int,
        runtime: Runtime | None = None,
    ) -> None:
        vocab_size, start = len(dataset.vocabulary), time.perf_counter()
        runtime = runtime or Runtime.choose(training_spec.model, training_spec.training, vocab_size)
        model = new_transformer(training_spec.model, vocab_size, dataset.source)
        self._stepper = Stepper(model, training_spec.training, runtime, training_spec.objective)
        self._startup = time.perf_counter() - start
        self._batches = BatchLoader(dataset.corpus, training_spec)
        self.steps = [index * training_spec.steps // count for index in range(count)]
        # Each shape costs more the first time and, where it is captured as a graph, the second.
        for _ in range(2 if self.runtime.device.type == "cuda" else 1):
            self.run()

    @property
    def runtime(self) -> Runtime:
        return self._stepper.runtime

    def run(self) -> Speed:
        tokens, start = 0.0, time.perf_counter()
        for batches in prefetch(self._batches, self.steps, self.runtime.device):
            self._stepper(batches, 1e-4)
            tokens += batches[0].tokens.item()
        self._stepper.pop_loss_sum()  # waits for the device
        seconds = time.perf_counter() - start
        return Speed(seconds / len(self.steps), tokens / seconds, self._startup)


def concurrent_throughputs(
    recipe: Recipe, store: Store, dataset: Dataset, counts: Sequence[int], seconds: float
) -> dict[int, float]:
    """Return the total tokens a second for each count of trials that fits on the device."""
    rates = {}
    for count in counts:
        try:
            rates[count] = _total_rate(count, recipe.resolved(), store, dataset.key, seconds)
        except Exception:
            if not rates:
                raise
            break  # so many do not fit
    return rates


def best_gpu_fraction(rates: dict[int, float]) -> float:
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
    steps = StepTimer(TrainingSpec.for_student(Recipe(**values)), Dataset(store, dataset), 10)
    together.wait()
    end, rates = time.perf_counter() + seconds, list[float]()
    while not rates or time.perf_counter() < end:
        rates.append(steps.run().tokens_per_second)
    return statistics.harmonic_mean(rates)
