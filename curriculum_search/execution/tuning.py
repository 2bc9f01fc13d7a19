"""The adapter that runs the driver's jobs on Ray Tune, as one Tune trial per job.

Tune keeps no state between runs: each starts a new `Tuner`. A job is "scaled up" if it asks for
more GPUs than a trial usually gets, to use those that would be idle.
"""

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
from curriculum_search.execution.jobs import Job, JobSource, WorkerEvent
from curriculum_search.execution.stalls import StallDetector
from curriculum_search.execution.trainable import resources, trainable
from curriculum_search.formatting import format_duration
from trainers.errors import OUT_OF_MEMORY_MESSAGE, InputError, TrainingError, user_message
from trainers.plugins import plugin_errors
from trainers.progress import heartbeat

RECOUNT_INTERVAL_SECONDS = 10
"""How often the cluster's workers are counted again."""
INTERRUPT_GRACE_SECONDS = 12
"""How long Ctrl-C waits for a clean end, which may not come if the store does not answer."""

log = logging.getLogger(__name__)


class NotPickled:
    """A mixin whose instances pickle as a bare `object`, which keeps the driver out of a pickle.

    Tune pickles its configuration for `Tuner.restore`, which is never called here.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()


class DriverSearcher(NotPickled, Searcher):
    """Hands the driver's jobs to Tune, one for each Tune trial, and passes their events back."""

    def __init__(self, driver: JobSource, capacity: Capacity) -> None:
        super().__init__()
        self.driver = driver
        self.capacity = capacity
        self.jobs: dict[str, Job] = {}
        """The jobs that have not ended, by the id of their Tune trial."""
        self._driver_state_changed = True

    def suggest(self, trial_id: str) -> Any:
        """Return the driver's next job as a config, None to wait, or `FINISHED` at the end."""
        if self.driver.num_running_jobs >= self.capacity.max_jobs:
            return None
        job = None
        # Tune asks ten times a second, and the answer depends only on what the workers report.
        if self._driver_state_changed:
            with self.calling_driver():
                job = self.driver.next_job()
        self._driver_state_changed = job is not None
        if job is None:
            return None if self.driver.num_running_jobs else Searcher.FINISHED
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
        self._driver_state_changed = True
        try:
            with plugin_errors():
                yield
        except (InputError, OSError, TrainingError) as error:
            self.driver.fatal_error = user_message(error)


class CancellingScheduler(NotPickled, FIFOScheduler):
    """A FIFO scheduler that exposes `stop_trial`: only a scheduler can stop a pending trial."""

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self.stop_trial = tune_controller.stop_trial


class ClusterCallback(NotPickled, tune.Callback):
    """A Tune callback for dead or stalled workers, cluster resizing and unschedulable jobs."""

    def __init__(
        self, searcher: DriverSearcher, stall_detector: StallDetector, wait_timeout: WaitTimeout
    ) -> None:
        self.scheduler = CancellingScheduler()
        self._searcher = searcher
        self._stall_detector = stall_detector
        self._wait_timeout = wait_timeout
        self._kill_reasons: dict[str, str] = {}
        self._last_recount_time = time.monotonic()

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **_: Any
    ) -> None:
        if trial.trial_id in self._searcher.jobs:
            self._stall_detector.on_heartbeat(self._searcher.jobs[trial.trial_id])

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        """Report a dead worker to the driver. An out-of-memory kill fails the job instead."""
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
        """Send the driver's heartbeat, recount the workers if due, and end stuck jobs."""
        heartbeat.beat()
        driver = self._searcher.driver
        if driver.is_waiting_for_workers:
            self._wait_timeout.wait(f"a worker with {driver.workers.description}")
        else:
            self._wait_timeout.reset()
        must_recount = time.monotonic() - self._last_recount_time > RECOUNT_INTERVAL_SECONDS
        if must_recount:
            driver.set_workers(self._searcher.capacity.recount())
            self._last_recount_time = time.monotonic()
        self._end_stuck_jobs(trials, check_nodes=must_recount)

    def _end_stuck_jobs(self, trials: list[Trial], check_nodes: bool) -> None:
        """Kill the workers of stalled jobs, and cancel scaled-up jobs that cannot be scheduled.

        A pending job is cancelled when it times out or, with `check_nodes`, if it fits on no node.
        """
        searcher = self._searcher
        jobs = {
            trial: searcher.jobs[trial.trial_id]
            for trial in trials
            if trial.trial_id in searcher.jobs
        }
        # Other jobs may wait for a worker indefinitely, but a scaled-up one can use a smaller.
        monitored = {
            trial: job
            for trial, job in jobs.items()
            if trial.status == Trial.RUNNING or searcher.driver.is_scaled_up(job)
        }
        overdue = self._stall_detector.overdue(monitored.values())
        for trial, job in monitored.items():
            if trial.status == Trial.RUNNING:
                if job.output_key in overdue:
                    self._kill_worker(trial, job, overdue[job.output_key])
            elif job.output_key in overdue or (
                check_nodes and not searcher.capacity.get_nodes().slots(job.workers)
            ):
                self.scheduler.stop_trial(trial)
                with searcher.calling_driver():
                    searcher.driver.on_unschedulable(searcher.jobs.pop(trial.trial_id))

    def _kill_worker(self, trial: Trial, job: Job, silent_seconds: float) -> None:
        """Kill a stalled job's actor, and record the reason for `on_trial_error`."""
        reason = f"It made no progress for {format_duration(silent_seconds)}."
        self._kill_reasons[trial.trial_id] = reason
        log.warning("The worker of %s is ended. %s", self._searcher.driver.job_name(job), reason)
        if trial.temporary_state.ray_actor:
            ray.kill(trial.temporary_state.ray_actor)


class StudyStopper(NotPickled, tune.Stopper):
    """A stopper that ends the whole experiment on an interrupt, or when the driver must stop."""

    def __init__(self, driver: JobSource, interrupted: threading.Event) -> None:
        self._driver = driver
        self._interrupted = interrupted

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._interrupted.is_set() or self._driver.must_stop


def run_jobs(
    driver: JobSource,
    capacity: Capacity,
    stall_detector: StallDetector,
    on_status: Callable[[str], None],
) -> None:
    """Run the driver's jobs on Ray Tune until all are done or it has to stop.

    SIGINT and SIGTERM end it with `KeyboardInterrupt`. `on_status` is told of long waits.
    """
    logging.getLogger("ray").setLevel(logging.CRITICAL)
    _treat_oom_kills_as_actor_deaths()
    searcher = DriverSearcher(driver, capacity)
    callback = ClusterCallback(searcher, stall_detector, WaitTimeout(on_status))
    with (
        _interrupt_flag() as interrupted,
        tempfile.TemporaryDirectory() as storage_dir,
        redirect_stdout(io.StringIO()),  # Tune prints a line for a trial that never began
    ):
        tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher, scheduler=callback.scheduler, num_samples=-1, reuse_actors=True
            ),
            run_config=tune.RunConfig(
                storage_path=storage_dir,
                verbose=0,
                stop=StudyStopper(driver, interrupted),
                callbacks=[callback],
            ),
        ).fit()
    if interrupted.is_set():
        raise KeyboardInterrupt


def _treat_oom_kills_as_actor_deaths() -> None:
    """Patch Tune to treat a kill by Ray's memory monitor as the death of one worker.

    Tune does not expect `OutOfMemoryError`, ends every job on it, and has no setting for that. The
    patch touches Ray's internals, which is why pyproject.toml has an upper bound on its version.
    """
    for module in (actor_manager, tune_controller):
        vars(module)["RayActorError"] = RayActorError, OutOfMemoryError


@contextmanager
def _interrupt_flag() -> Iterator[threading.Event]:
    """Yield a flag that SIGINT and SIGTERM set, so that Tune can stop between two events.

    If the block is still running `INTERRUPT_GRACE_SECONDS` later, an alarm raises
    `KeyboardInterrupt`.
    """
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        if not interrupted.is_set():
            interrupted.set()
            signal.alarm(INTERRUPT_GRACE_SECONDS)

    handlers: dict[signal.Signals, Any] = {
        signal.SIGINT: interrupt,
        signal.SIGTERM: interrupt,
        signal.SIGALRM: signal.default_int_handler,
    }
    with signal_handlers(handlers):
        try:
            yield interrupted
        finally:
            signal.alarm(0)
