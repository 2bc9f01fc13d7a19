"""Ray Tune runs the driver's jobs, and remembers nothing: every run starts a new `Tuner`."""

import io
import logging
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.air.execution._internal import actor_manager
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.tune.execution import tune_controller
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from curriculum_search.cluster.capacity import Capacity, WaitTimeout
from curriculum_search.environment import signal_handlers
from curriculum_search.execution.driver import Driver
from curriculum_search.execution.jobs import Job, WorkerEvent
from curriculum_search.execution.stalls import StallDetector
from curriculum_search.execution.trainable import resources, trainable
from curriculum_search.formatting import format_duration
from trainers.errors import OUT_OF_MEMORY_MESSAGE, InputError, TrainingError, user_message
from trainers.plugins import plugin_errors
from trainers.progress import heartbeat

RECOUNT_SECONDS = 10
GRACE_SECONDS = 12
"""How long Ctrl-C waits for a clean end, which may not come if the store does not answer."""

log = logging.getLogger(__name__)


class NeverRestored:
    """Tune pickles its settings for `Tuner.restore`, which we never call. The driver stays out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()


class DriverSearcher(NeverRestored, Searcher):
    """Hands the driver's jobs to Tune, one for each Tune trial, and passes their events back."""

    def __init__(self, driver: Driver, capacity: Capacity) -> None:
        super().__init__()
        self.driver = driver
        self.capacity = capacity
        self.jobs: dict[str, Job] = {}
        """The jobs that have not ended, by the id of their Tune trial."""
        self._something_changed = True

    def suggest(self, trial_id: str) -> Any:
        if self.driver.jobs_out >= self.capacity.max_jobs:
            return None
        job = None
        # Tune asks ten times a second, and the answer depends only on what the workers report.
        if self._something_changed:
            with self.calling_driver():
                job = self.driver.next_job()
        self._something_changed = job is not None
        if job is None:
            return None if self.driver.jobs_out else Searcher.FINISHED
        self.jobs[trial_id] = job
        return {"job": job.model_dump_json(by_alias=True)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        with self.calling_driver():
            event = WorkerEvent.model_validate_json(result["event"])
            self.driver.on_result(self.jobs[trial_id], event)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result and not error and trial_id in self.jobs:
            with self.calling_driver():
                event = WorkerEvent.model_validate_json(result["event"])
                self.driver.on_job_end(self.jobs.pop(trial_id), event)

    def save(self, checkpoint_path: str) -> None:
        """Save nothing: the study's records are the only state."""

    @contextmanager
    def calling_driver(self) -> Iterator[None]:
        """Make an error in the block the study's fatal error, since Tune would bury it."""
        self._something_changed = True
        try:
            with plugin_errors():
                yield
        except (InputError, OSError, TrainingError) as error:
            self.driver.fatal_error = user_message(error)


class Scheduler(NeverRestored, FIFOScheduler):
    """Tune lets only a scheduler stop a trial that has not begun."""

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self.stop = tune_controller.stop_trial


class ClusterCallback(NeverRestored, tune.Callback):
    """Notices workers that die or stall, nodes that come and go, and jobs that nobody takes."""

    def __init__(
        self, searcher: DriverSearcher, deadlines: StallDetector, timeout: WaitTimeout
    ) -> None:
        self.scheduler = Scheduler()
        self._searcher = searcher
        self._deadlines = deadlines
        self._timeout = timeout
        self._kill_reasons: dict[str, str] = {}
        self._counted_at = time.monotonic()

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **_: Any
    ) -> None:
        if trial.trial_id in self._searcher.jobs:
            self._deadlines.on_sign_of_life(self._searcher.jobs[trial.trial_id])

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        job = self._searcher.jobs.pop(trial.trial_id, None)
        if job is None:
            return
        driver = self._searcher.driver
        kill_reason = self._kill_reasons.pop(trial.trial_id, None)
        error_log = kill_reason or Path(trial.error_file).read_text("utf-8")
        with self._searcher.calling_driver():
            if "running low on memory" in error_log:  # from Ray's memory monitor
                driver.on_job_end(job, WorkerEvent(trial_error=OUT_OF_MEMORY_MESSAGE, lost=True))
            else:
                driver.on_worker_death(job, error_log.strip().splitlines()[-1][:300])

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        heartbeat.beat()
        driver = self._searcher.driver
        if driver.waits_for_workers:
            self._timeout.wait(f"a worker with {driver.workers.description}")
        else:
            self._timeout.reset()
        must_recount = time.monotonic() - self._counted_at > RECOUNT_SECONDS
        if must_recount:
            driver.on_recount(self._searcher.capacity.recount())
            self._counted_at = time.monotonic()
        self._end_stuck_jobs(trials, check_nodes=must_recount)

    def _end_stuck_jobs(self, trials: list[Trial], check_nodes: bool) -> None:
        """Kill the workers of stalled jobs, and withdraw widened jobs that no node takes."""
        searcher = self._searcher
        jobs = {
            trial: searcher.jobs[trial.trial_id]
            for trial in trials
            if trial.trial_id in searcher.jobs
        }
        # Any other job may rightly wait for a worker, but a widened one could do with a smaller.
        watched = {
            trial: job
            for trial, job in jobs.items()
            if trial.status == Trial.RUNNING or searcher.driver.is_widened(job)
        }
        overdue = self._deadlines.overdue(watched.values())
        for trial, job in watched.items():
            if trial.status == Trial.RUNNING:
                if job.output_key in overdue:
                    self._kill_worker(trial, job, overdue[job.output_key])
            elif job.output_key in overdue or (
                check_nodes and not searcher.capacity.get_nodes().slots(job.workers)
            ):
                self.scheduler.stop(trial)
                with searcher.calling_driver():
                    searcher.driver.on_too_wide(searcher.jobs.pop(trial.trial_id))

    def _kill_worker(self, trial: Trial, job: Job, silent_seconds: float) -> None:
        reason = f"It made no progress for {format_duration(silent_seconds)}."
        self._kill_reasons[trial.trial_id] = reason
        log.warning("The worker of trial %d is ended. %s", job.trial, reason)
        if trial.temporary_state.ray_actor:
            ray.kill(trial.temporary_state.ray_actor)


class StudyStopper(NeverRestored, tune.Stopper):
    def __init__(self, driver: Driver, interrupted: threading.Event) -> None:
        self._driver, self._interrupted = driver, interrupted

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._interrupted.is_set() or self._driver.must_stop


def run_jobs(
    driver: Driver, capacity: Capacity, deadlines: StallDetector, note: Callable[[str], None]
) -> None:
    """Run until the study is over or has to stop. A signal ends it with KeyboardInterrupt."""
    logging.getLogger("ray").setLevel(logging.CRITICAL)
    _survive_memory_kills()
    searcher = DriverSearcher(driver, capacity)
    callback = ClusterCallback(searcher, deadlines, WaitTimeout(note))
    with (
        _interruption() as interrupted,
        tempfile.TemporaryDirectory() as scratch,
        redirect_stdout(io.StringIO()),  # Tune prints a line for a trial that never began
    ):
        tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher, scheduler=callback.scheduler, num_samples=-1, reuse_actors=True
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                stop=StudyStopper(driver, interrupted),
                callbacks=[callback],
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
    with signal_handlers(handlers):
        try:
            yield event
        finally:
            signal.alarm(0)
