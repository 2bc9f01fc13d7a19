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
from trainers.model.transformer import dataset_transformer
from trainers.store import Store
from trainers.training.batches import BatchLoader
from trainers.training.loop import prefetch
from trainers.training.runtime import Runtime
from trainers.training.spec import TrainingSpec
from trainers.training.step import Stepper

MIN_SHARING_SPEEDUP = 1.15
"""The gain in total throughput that justifies more concurrent trials, each with less memory."""


@dataclass(frozen=True)
class Speed:
    """The measured speed of training."""

    seconds_per_step: float
    tokens_per_second: float
    """Target tokens per second, without padding."""
    startup_seconds: float
    """The time to compile, or to load what was compiled before."""


class StepTimer:
    """A benchmark of `num_steps` training steps, spread evenly over a run's curriculum.

    Constructing it builds an untrained model and warms it up.
    """

    def __init__(
        self, spec: TrainingSpec, dataset: Dataset, num_steps: int, runtime: Runtime | None = None
    ) -> None:
        vocab_size = len(dataset.vocabulary)
        start = time.perf_counter()
        runtime = runtime or Runtime.choose(spec.model, spec.training, vocab_size)
        model = dataset_transformer(spec.model, dataset)
        self._stepper = Stepper(model, spec.training, runtime, spec.objective)
        self._startup_seconds = time.perf_counter() - start
        self._loader = BatchLoader(dataset.corpus, spec)
        self.steps = [index * spec.steps // num_steps for index in range(num_steps)]
        # Each shape costs more the first time and, where it is captured as a graph, the second.
        for _ in range(2 if self.runtime.device.type == "cuda" else 1):
            self.run()

    @property
    def runtime(self) -> Runtime:
        return self._stepper.runtime

    def run(self) -> Speed:
        """Train on each of the steps once, and return the speed."""
        num_tokens = 0.0
        start = time.perf_counter()
        for batches in prefetch(self._loader, self.steps, self.runtime.device):
            self._stepper(batches, learning_rate=1e-4)
            num_tokens += batches[0].tokens.item()
        self._stepper.pop_loss_sum()  # waits for the device
        seconds = time.perf_counter() - start
        return Speed(seconds / len(self.steps), num_tokens / seconds, self._startup_seconds)


def concurrent_throughputs(
    recipe: Recipe, store: Store, dataset: Dataset, counts: Sequence[int], seconds: float
) -> dict[int, float]:
    """Return the total tokens per second for each number of concurrent trials in `counts`.

    Each is measured for `seconds`. Measuring stops at the first count that does not fit on the
    device.
    """
    rates = {}
    for count in counts:
        try:
            rates[count] = _total_throughput(count, recipe.resolved(), store, dataset.key, seconds)
        except Exception:
            if not rates:
                raise
            break
    return rates


def best_gpu_fraction(rates: dict[int, float]) -> float:
    """Return 1 / n for the fewest concurrent trials n that come near the best total throughput."""
    best = max(rates.values())
    return 1 / min(count for count, rate in rates.items() if rate * MIN_SHARING_SPEEDUP > best)


def _total_throughput(count: int, *arguments: Any) -> float:
    """Run `_trial_throughput` in `count` processes at once, and return the sum."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        barrier = manager.Barrier(count)
        trials = [pool.submit(_trial_throughput, barrier, *arguments) for _ in range(count)]
        wait(trials, return_when=FIRST_EXCEPTION)
        barrier.abort()  # after a failure, the others would wait for it
        return sum(trial.result() for trial in trials)


def _trial_throughput(
    barrier: Barrier, recipe_values: dict[str, Any], store: Store, dataset_key: str, seconds: float
) -> float:
    """Warm up, wait for the other processes, and return the tokens per second over `seconds`."""
    torch.set_num_threads(1)
    spec = TrainingSpec.for_student(Recipe(**recipe_values))
    timer = StepTimer(spec, Dataset(store, dataset_key), num_steps=10)
    barrier.wait()
    deadline = time.perf_counter() + seconds
    rates = [timer.run().tokens_per_second]
    while time.perf_counter() < deadline:
        rates.append(timer.run().tokens_per_second)
    return statistics.harmonic_mean(rates)
