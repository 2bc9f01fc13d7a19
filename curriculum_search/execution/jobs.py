"""A job, which makes one artefact on one worker, and the code that runs it there.

A job needs nothing but the store. This module has no Ray, and imports torch only in a worker.
"""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from trainers.pipeline.scores import Latency
from trainers.progress import Progress, ProgressCallback, heartbeat
from trainers.store import Store, open_store

if TYPE_CHECKING:
    from trainers.training.distributed import ProcessGroup


class Job(BaseModel, frozen=True):
    trial: int
    recipe: dict[str, Any]
    """The recipe spelt out, with the text of its plugins."""
    identity: str
    """The recipe's identity as the driver sees it."""
    metric: str
    store: str
    dataset: str
    workers: Workers
    """The threads, processes and GPUs that the job gets."""
    artefact: str
    """The name, in the recipe's graph, of the artefact that the job ends with."""
    output_key: str
    """That artefact's key."""
    batches: int = 0
    """The training batches of a job of the set-up."""
    end_step: int = 0
    """The student's step that it ends at, or 0 for a job of the set-up."""
    keep: tuple[int, ...] = ()
    is_teachers: bool = False
    """Whether it makes or uses the teacher, rather than what only some trials need."""

    @property
    def is_timing(self) -> bool:
        return self.artefact == Latency.name


class WorkerEvent(BaseModel, frozen=True):
    """What a worker reports about its job."""

    seconds: float = 0
    """The time since its last report."""
    progress: Progress | None = None
    warning: str | None = None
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


def forward_signs_of_life(report: EventCallback) -> None:
    """The trainer's warnings, and its pulse."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            report(WorkerEvent(warning=record.getMessage()))

    logging.getLogger("trainers").handlers = [Forward()]
    heartbeat.listener = lambda: report(WorkerEvent())


def take_device(job: Job) -> None:
    """Raises if this worker's GPU does not work, which is then no fault of the job's."""
    import torch

    if job.workers.gpus and torch.cuda.is_available():
        torch.ones(1, device="cuda").sum().item()
        # Ray only counts shares. Without this, one trial could take its neighbours' memory.
        torch.cuda.set_per_process_memory_fraction(min(job.workers.gpus, 1.0))


def run_job(job: Job, watch: ProgressCallback, group: ProcessGroup | None = None) -> None:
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
    store = _store_at(job.store)
    recipe = RecipeFile(Path(f"trial {job.trial}"), job.recipe).recipe()
    dataset, metric = Dataset(store, job.dataset), recipe.registry.metrics[job.metric]
    group = group or SINGLE_PROCESS
    pipeline = Pipeline(
        recipe,
        dataset,
        store,
        watch,
        group,
        metric=metric,
        keep=job.keep,
        cpu_fingerprint=job.workers.processor_name,
    )
    if pipeline.graph.fingerprint != job.identity:  # or the job would be handed out for ever
        raise TrainingError(
            "The worker reads this recipe differently. Check that it has the same release, and "
            "that no default in a plugin depends on the machine or on chance."
        )
    pipeline.make(pipeline.graph.find(job.artefact, pipeline.workspace))


def error_event(error: Exception) -> WorkerEvent:
    """The event that ends a job which has raised this."""
    if is_device_failure(error):
        return WorkerEvent(device_error=f"On {socket.gethostname()}: {summarise_error(error)}")
    if isinstance(error, OSError | InputError):
        return WorkerEvent(fatal_error=f"On {socket.gethostname()}: {user_message(error)}")
    return WorkerEvent(trial_error=_reason(error), lost=_is_machine_failure(error))


@cache
def _store_at(address: str) -> Store:
    """The driver has checked it, and a worker should wait for a store that is away."""
    return open_store(address, check=False)


def _is_machine_failure(error: BaseException | None) -> bool:
    """Whether memory ran out or the ranks lost contact, in our code or in a plugin's."""
    from torch.distributed import DistError

    if not isinstance(error, Exception):
        return False
    if is_out_of_memory(error) or isinstance(error, DistError):
        return True
    return _is_machine_failure(error.__cause__)


def _reason(error: Exception) -> str:
    if isinstance(error, TrainingError) or is_out_of_memory(error):
        return user_message(error)
    return f"{type(error).__name__}: {error}".partition("\n")[0]
