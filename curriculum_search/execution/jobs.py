"""Jobs, the events that workers report about them, and the code that runs a job on a worker.

A job needs nothing but the store. This module does not import Ray, and imports torch only in a
worker.
"""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel

from curriculum_search.cluster.capacity import Workers
from trainers.config.file import RecipeFile
from trainers.data.dataset import Dataset
from trainers.errors import (
    InputError,
    TrainingError,
    is_device_failure,
    is_out_of_memory,
    summarise_error,
    user_message,
)
from trainers.pipeline.scores import LATENCY_NAMES
from trainers.progress import Progress, ProgressCallback, heartbeat
from trainers.store import Store, open_store

if TYPE_CHECKING:
    from trainers.training.distributed import ProcessGroup


class Job(BaseModel, frozen=True):
    """A request to build one artefact on one worker.

    A student job trains and scores one trial's model. A set-up job builds what students need first:
    a teacher, a pre-trained model, a distilled corpus or a latency measurement.
    """

    trial: int
    """The number of the trial that the job is for; 0 outside a study."""
    recipe: dict[str, Any]
    """The resolved recipe, with the source of its plugins."""
    recipe_fingerprint: str
    """The hash of the recipe as the driver reads it, which the worker must reproduce."""
    metric: str
    store: str
    """The store's address."""
    dataset: str
    """The dataset's key in the store."""
    workers: Workers
    """The threads, processes and GPUs that the job gets."""
    artefact: str
    """The name, in the recipe's graph, of the artefact to build."""
    output_key: str
    """The artefact's key in the store."""
    setup_batches: int = 0
    """The number of batches that a set-up job trains on."""
    end_step: int = 0
    """The step at which a student job ends; 0 for a set-up job."""
    checkpoint_steps: tuple[int, ...] = ()
    """The earlier steps at which a student job keeps a checkpoint for other trials."""
    involves_teacher: bool = False
    """Whether the job builds or uses the teacher, rather than what only some trials need."""

    @property
    def trains_student(self) -> bool:
        return self.end_step != 0

    @property
    def measures_latency(self) -> bool:
        return self.artefact in LATENCY_NAMES

    @property
    def saved_steps(self) -> tuple[int, ...]:
        """The steps whose weights a student job leaves in the store, including the last."""
        return (*self.checkpoint_steps, self.end_step)


class WorkerEvent(BaseModel, frozen=True):
    """A worker's report on its job. An event with no progress or message is a heartbeat."""

    seconds: float = 0
    """The time since its last report."""
    progress: Progress | None = None
    warning: str | None = None
    note: str | None = None
    """A message for the user that is no warning, such as that the model is being compiled."""
    trial_error: str | None = None
    """Why the job failed. It is not retried in this `run`."""
    lost: bool = False
    """Whether the machine caused `trial_error`, so that the next `run` retries the job."""
    fatal_error: str | None = None
    """Why no recipe can be trained here, such as a full disk."""
    device_error: str | None = None
    """Why this process can train nothing more. A new one may."""

    @property
    def is_error(self) -> bool:
        return bool(self.trial_error or self.fatal_error or self.device_error)


EventCallback = Callable[[WorkerEvent], None]


class JobSource(Protocol):
    """What Ray Tune's adapter needs of a driver, whether of a study or of one recipe."""

    fatal_error: str | None
    """Why no more jobs can run."""
    workers: Workers

    @property
    def num_running_jobs(self) -> int: ...

    @property
    def is_waiting_for_workers(self) -> bool:
        """Whether jobs have been dispatched and no worker has started any of them."""

    @property
    def must_stop(self) -> bool: ...

    def job_name(self, job: Job) -> str:
        """Return a phrase for messages, such as "trial 3"."""

    def is_scaled_up(self, job: Job) -> bool:
        """Return whether the job has extra GPUs, which it can do without."""

    def set_workers(self, workers: Workers) -> None: ...

    def next_job(self) -> Job | None:
        """Return a job that can start now. None, with no job running, means that all are done."""

    def on_result(self, job: Job, event: WorkerEvent) -> None: ...

    def on_job_end(self, job: Job, final_event: WorkerEvent) -> None: ...

    def on_unschedulable(self, job: Job) -> None: ...

    def on_worker_death(self, job: Job, reason: str) -> None: ...


def forward_warnings_and_heartbeats(report: EventCallback) -> None:
    """Send the trainer's log messages and heartbeats in this process to `report`."""

    class ForwardingHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                report(WorkerEvent(warning=record.getMessage()))
            else:
                report(WorkerEvent(note=record.getMessage()))

    logger = logging.getLogger("trainers")
    logger.handlers = [ForwardingHandler()]
    logger.setLevel(logging.INFO)
    heartbeat.listener = lambda: report(WorkerEvent())


def init_device(job: Job) -> None:
    """Test this worker's GPU, and limit its memory to the job's share.

    Call it before the job starts, so that a broken GPU is not counted as the job's failure.
    """
    import torch

    if job.workers.gpus and torch.cuda.is_available():
        torch.ones(1, device="cuda").sum().item()
        # Ray only counts shares. Without this, one trial could take its neighbours' memory.
        torch.cuda.set_per_process_memory_fraction(min(job.workers.gpus, 1.0))


def run_job(job: Job, on_progress: ProgressCallback, group: ProcessGroup | None = None) -> None:
    """Make the job's artefact in this process, alone or as one rank of `group`."""
    import torch  # here, so that the driver never loads it

    from trainers.pipeline.pipeline import Pipeline
    from trainers.training.distributed import SINGLE_PROCESS

    if job.workers.gpus and not torch.cuda.is_available():
        raise InputError(
            f"Ray found a GPU, but torch {torch.__version__} cannot use it. Check the driver and "
            "torch's build, or set search.gpus_per_trial to 0 to train on CPU."
        )
    torch.set_num_threads(job.workers.threads)
    store = _cached_store(job.store)
    recipe = RecipeFile(Path(f"trial {job.trial}"), job.recipe).recipe()
    pipeline = Pipeline(
        recipe,
        Dataset(store, job.dataset),
        store,
        on_progress,
        group or SINGLE_PROCESS,
        metric=recipe.registry.metrics[job.metric],
        keep=job.checkpoint_steps,
        cpu_fingerprint=job.workers.processor_name,
    )
    if pipeline.graph.fingerprint != job.recipe_fingerprint:
        # The artefact would get another key, and the driver would dispatch this job for ever.
        raise TrainingError(
            "The worker reads this recipe differently. Check that it has the same release, and "
            "that no default in a plugin depends on the machine or on chance."
        )
    pipeline.make(pipeline.graph.find(job.artefact, pipeline.workspace))


def error_event(error: Exception) -> WorkerEvent:
    """Return the final event of a job that raised `error`: a device, fatal or trial error."""
    if is_device_failure(error):
        return WorkerEvent(device_error=f"On {socket.gethostname()}: {summarise_error(error)}")
    if isinstance(error, OSError | InputError):
        return WorkerEvent(fatal_error=f"On {socket.gethostname()}: {user_message(error)}")
    return WorkerEvent(trial_error=_describe_error(error), lost=_is_machine_failure(error))


@cache
def _cached_store(address: str) -> Store:
    """Open a store once per process, without checking that it is reachable.

    The driver has checked it already, and a worker should wait out an outage.
    """
    return open_store(address, check=False)


def _is_machine_failure(error: BaseException | None) -> bool:
    """Return whether an error, or one of its causes, is out of memory or a distributed failure."""
    from torch.distributed import DistError

    if not isinstance(error, Exception):
        return False
    if is_out_of_memory(error) or isinstance(error, DistError):
        return True
    return _is_machine_failure(error.__cause__)


def _describe_error(error: Exception) -> str:
    """Return the user's message for a known error, and one line with the type for any other."""
    if isinstance(error, TrainingError) or is_out_of_memory(error):
        return user_message(error)
    return f"{type(error).__name__}: {error}".partition("\n")[0]
