"""How long a recipe takes on this machine, from a few real steps."""

import time
from dataclasses import dataclass

from trainers.data.dataset import Dataset
from trainers.model.transformer import new_transformer
from trainers.training.batches import Batches
from trainers.training.prefetch import prefetched
from trainers.training.runtime import Runtime
from trainers.training.step import Stepper
from trainers.training.trajectory import Trajectory


@dataclass(frozen=True)
class Speed:
    seconds_per_step: float
    tokens_per_second: float
    """It counts target tokens, without padding."""
    startup_seconds: float
    """The time to compile, or to load what was compiled before."""


class TimedSteps:
    """Steps from all along a trajectory's schedule, to be run and timed as often as wanted."""

    def __init__(
        self, trajectory: Trajectory, dataset: Dataset, count: int, runtime: Runtime | None = None
    ) -> None:
        vocab_size, start = len(dataset.vocabulary), time.perf_counter()
        runtime = runtime or Runtime.choose(trajectory.model, trajectory.training, vocab_size)
        model = new_transformer(trajectory.model, vocab_size, dataset.source.width)
        self._stepper = Stepper(model, trajectory.training, runtime, trajectory.objective)
        self._startup = time.perf_counter() - start
        self._batches = Batches(dataset.corpus, trajectory)
        self.steps = [index * trajectory.steps // count for index in range(count)]
        # Each shape costs more the first time and, where it is captured as a graph, the second.
        for _ in range(2 if self.runtime.device.type == "cuda" else 1):
            self.run()

    @property
    def runtime(self) -> Runtime:
        return self._stepper.runtime

    def run(self) -> Speed:
        tokens, start = 0.0, time.perf_counter()
        for batches in prefetched(self._batches, self.steps, self.runtime.device):
            self._stepper(batches, 1e-4)
            tokens += batches[0].tokens.item()
        self._stepper.take_loss()  # waits for the device
        seconds = time.perf_counter() - start
        return Speed(seconds / len(self.steps), tokens / seconds, self._startup)
