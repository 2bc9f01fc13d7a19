"""Timing on a busy machine, in turns with a fixed reference workload.

A slower clock or a busy sibling core slows a task and the reference alike, so their ratio is
steadier than either time. An interruption only adds time, so the least of several rounds counts.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import median

import numpy as np
import torch
from numpy.typing import NDArray

MAX_ROUNDS = 12
MAX_SECONDS = 2
"""The CPU time after which slow tasks get no further rounds, once each group has as many."""
NUM_GROUPS = 4
"""The groups of rounds that each give an estimate, from whose spread the error follows."""
T_QUANTILE = 3.182
"""The 97.5th percentile of Student's t with NUM_GROUPS - 1 degrees of freedom."""
MIN_REFERENCE_CALLS = 40
"""The calls of the reference workload in each round, which are spread among the tasks."""


@dataclass(frozen=True)
class RelativeTimes:
    """The CPU times of some tasks, in units of the reference workload's."""

    ratios: NDArray[np.float64]  # [rounds, tasks]

    @property
    def best(self) -> NDArray[np.float64]:
        """Each task's least time over the rounds. [tasks]"""
        return np.asarray(self.ratios.min(0))

    @property
    def relative_error(self) -> float:
        """Half the width of a 95% interval for the tasks' total time, as a fraction of it."""
        totals = self.ratios.reshape(-1, NUM_GROUPS, self.ratios.shape[1]).min(0).sum(1)
        return float(T_QUANTILE * totals.std(ddof=1) / len(totals) ** 0.5 / totals.mean())


def time_against_reference(tasks: Sequence[Callable[[], object]]) -> RelativeTimes:
    """Time each task in several rounds, with calls of the reference workload on both sides."""
    tasks[0]()  # warm up
    calls_per_gap = -(-MIN_REFERENCE_CALLS // (len(tasks) + 1))
    ratios = []
    end_time = time.process_time() + MAX_SECONDS
    for num_rounds in range(1, MAX_ROUNDS + 1):
        reference_times = _time_reference(calls_per_gap)
        task_times = []
        for task in tasks:
            task_times.append(_cpu_seconds(task))
            reference_times += _time_reference(calls_per_gap)
        ratios.append(np.array(task_times) / median(reference_times))
        if num_rounds % NUM_GROUPS == 0 and time.process_time() > end_time:
            break
    return RelativeTimes(np.array(ratios))


def reference_seconds() -> float:
    """Return the median CPU time of the reference workload."""
    return median(_time_reference(10 * MIN_REFERENCE_CALLS))


def _time_reference(num_calls: int) -> list[float]:
    _run_reference()  # a task has evicted it from the cache, by an amount that differs among tasks
    return [_cpu_seconds(_run_reference) for _ in range(num_calls)]


def _cpu_seconds(task: Callable[[], object]) -> float:
    start = time.process_time()  # and not this thread's, since CTranslate2 works in another
    task()
    return time.process_time() - start


def _run_reference() -> None:
    """Do what decoding a sentence does: small matrix products, among calls from Python."""
    states, weights = _reference_tensors()
    for _ in range(10):
        (states @ weights).relu().sum()


@cache
def _reference_tensors() -> tuple[torch.Tensor, torch.Tensor]:
    return torch.ones(16, 128), torch.ones(128, 256)
