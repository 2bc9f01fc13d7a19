"""A job: one stretch of work for one worker. It needs nothing but the store."""

from typing import Any

from pydantic import BaseModel

from trainers.pipeline.scores import Latency
from trainers.progress import Progress


class Job(BaseModel, frozen=True):
    trial: int
    recipe: dict[str, Any]
    """The recipe spelt out, with the text of its plugins."""
    identity: str
    """The recipe's identity as the driver sees it."""
    metric: str
    store: str
    dataset: str
    threads: int
    processes: int
    gpus: float
    artefact: str
    """The name, in the recipe's graph, of the artefact that the job ends with."""
    makes: str
    """That artefact's key."""
    batches: int = 0
    """The training batches of a job of the set-up."""
    until: int = 0
    """The student's step that it ends at, or 0 for a job of the set-up."""
    keep: tuple[int, ...] = ()
    machine: str = ""
    is_teachers: bool = False
    """Whether it makes or uses the teacher, rather than what only some trials need."""

    @property
    def devices(self) -> float:
        return self.gpus or self.processes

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
