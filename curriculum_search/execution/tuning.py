"""Ray Tune runs the driver's jobs, and remembers nothing: every run starts a new `Tuner`."""

import logging
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.air.execution._internal import actor_manager
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.tune.execution import tune_controller
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from curriculum_search.execution.cluster.capacity import Capacity, WaitTimeout
from curriculum_search.execution.driver import Driver
from curriculum_search.execution.jobs import Job, WorkerEvent
from curriculum_search.execution.trainable import resources, trainable
from curriculum_search.signals import handling
from trainers.errors import OUT_OF_MEMORY, InputError, TrainingError, explained
from trainers.plugins import plugin_errors

RECOUNT_SECONDS = 10
GRACE_SECONDS = 12
"""How long Ctrl-C waits for a clean end, which may not come if the store does not answer."""


class NeverRestored:
    """Tune pickles its settings for `Tuner.restore`, which we never call. The driver stays out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()


class DriverSearcher(NeverRestored, Searcher):
    """One Tune trial is one job."""

    def __init__(self, driver: Driver, capacity: Capacity) -> None:
        super().__init__()
        self._driver, self._capacity = driver, capacity
        self._jobs: dict[str, Job] = {}
        self._something_changed = True

    def suggest(self, trial_id: str) -> Any:
        driver, job = self._driver, None
        if driver.jobs_out >= self._capacity.most_jobs:
            return None
        # Tune asks ten times a second, and the answer depends only on what the workers report.
        if self._something_changed:
            with self._stopping_on_error():
                job = driver.next_job()
        self._something_changed = job is not None
        if job is None:
            return None if driver.jobs_out else Searcher.FINISHED
        self._jobs[trial_id] = job
        return {"job": job.model_dump_json(by_alias=True)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        with self._stopping_on_error():
            self._driver.on_result(
                self._jobs[trial_id], WorkerEvent.model_validate_json(result["event"])
            )

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result and not error and (job := self._jobs.pop(trial_id, None)):
            with self._stopping_on_error():
                self._driver.on_job_end(job, WorkerEvent.model_validate_json(result["event"]))

    def on_worker_death(self, trial_id: str, error_log: str) -> None:
        if job := self._jobs.pop(trial_id, None):
            with self._stopping_on_error():
                if "running low on memory" in error_log:  # from Ray's memory monitor
                    self._driver.on_job_end(job, WorkerEvent(trial_error=OUT_OF_MEMORY))
                else:
                    self._driver.on_worker_death(job, error_log.strip().splitlines()[-1][:300])

    def save(self, checkpoint_path: str) -> None:
        """The study's records are the only state."""

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """Tune would bury an error from here under its own."""
        self._something_changed = True
        try:
            with plugin_errors():
                yield
        except (InputError, OSError, TrainingError) as error:
            self._driver.fatal_error = explained(error)


class ClusterCallback(NeverRestored, tune.Callback):
    """Notices workers that die, nodes that come and go, and jobs that nobody takes."""

    def __init__(
        self, searcher: DriverSearcher, driver: Driver, capacity: Capacity, timeout: WaitTimeout
    ) -> None:
        self._searcher, self._driver = searcher, driver
        self._capacity, self._timeout = capacity, timeout
        self._counted = time.monotonic()

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._searcher.on_worker_death(trial.trial_id, Path(trial.error_file).read_text("utf-8"))

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        if self._driver.waits_for_workers:
            self._timeout.wait(f"a worker with {self._driver.workers.needs}")
        else:
            self._timeout.reset()
        if time.monotonic() - self._counted > RECOUNT_SECONDS:
            self._driver.workers, self._counted = self._capacity.recount(), time.monotonic()


class StudyStopper(NeverRestored, tune.Stopper):
    def __init__(self, driver: Driver, interrupted: threading.Event) -> None:
        self._driver, self._interrupted = driver, interrupted

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._interrupted.is_set() or self._driver.must_stop


def run_jobs(driver: Driver, capacity: Capacity, note: Callable[[str], None]) -> None:
    """Run until the study is over or has to stop. A signal ends it with KeyboardInterrupt."""
    logging.getLogger("ray").setLevel(logging.CRITICAL)
    _survive_memory_kills()
    searcher = DriverSearcher(driver, capacity)
    with _interruption() as interrupted, tempfile.TemporaryDirectory() as scratch:
        tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(search_alg=searcher, num_samples=-1, reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                stop=StudyStopper(driver, interrupted),
                callbacks=[ClusterCallback(searcher, driver, capacity, WaitTimeout(note))],
            ),
        ).fit()
    if interrupted.is_set():
        raise KeyboardInterrupt


def _survive_memory_kills() -> None:
    """When Ray's memory monitor kills a worker, Tune does not know the error, and ends every job.

    It has no setting for that, so this adds the error to those that it takes for a dead worker.
    These are Ray's internals, which is why pyproject.toml has an upper bound on its version.
    """
    for module in (actor_manager, tune_controller):
        vars(module)["RayActorError"] = RayActorError, OutOfMemoryError


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM, as a flag that is read between two of Tune's events."""
    event = threading.Event()

    def interrupt(*_: object) -> None:
        if not event.is_set():
            event.set()
            signal.alarm(GRACE_SECONDS)

    handlers: dict[signal.Signals, Any] = {
        signal.SIGINT: interrupt,
        signal.SIGTERM: interrupt,
        signal.SIGALRM: signal.default_int_handler,
    }
    with handling(handlers):
        try:
            yield event
        finally:
            signal.alarm(0)
