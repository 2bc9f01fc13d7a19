"""A job: one stretch of work for one worker. It needs nothing but the store."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from trainers.progress import Progress
from trainers.recipe import Recipe

Kind = Literal["pretrain", "teacher", "distil", "join", "probe", "finish"]


OUT_OF_MEMORY = "It ran out of memory. Lower training.batch_tokens, or the model's size."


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
    kind: Kind
    trial: int
    recipe: Recipe
    store: str
    dataset: str
    threads: int
    gpu: bool
    makes: str
    """The key of the artefact that the job ends with."""
    part: int = 0
    until: int = 0
    keep: tuple[int, ...] = ()


class News(BaseModel, frozen=True):
    """What a worker reports about its job."""

    seconds: float
    """Since its last report."""
    progress: Progress | None = None
    warning: str | None = None
    failure: str | None = None
    """Why the recipe cannot be trained. It would fail again, so it is not retried."""
    trouble: str | None = None
    """Why no recipe can be trained here, such as a full disk."""
