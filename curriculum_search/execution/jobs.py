"""A job: one stretch of work for one worker. It needs nothing but the store."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from trainers.progress import Progress


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int
    gpus: float

    @property
    def needs(self) -> str:
        threads = f"{self.cpus} CPU thread{'s' * (self.cpus > 1)}"
        return f"{self.gpus:g} GPU and {threads}" if self.gpus else threads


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
    gpu: bool
    artefact: str
    """The name, in the recipe's graph, of the artefact that the job ends with."""
    makes: str
    """That artefact's key."""
    batches: int = 0
    """The training batches of a job of the set-up."""
    until: int = 0
    """The student's step that it ends at, or 0 for a job of the set-up."""
    probe_steps: int = 0
    keep: tuple[int, ...] = ()


class WorkerEvent(BaseModel, frozen=True):
    """What a worker reports about its job."""

    seconds: float = 0
    """The time since its last report."""
    progress: Progress | None = None
    warning: str | None = None
    trial_error: str | None = None
    """Why the recipe cannot be trained. It would fail again, so it is not retried."""
    fatal_error: str | None = None
    """Why no recipe can be trained here, such as a full disk."""
