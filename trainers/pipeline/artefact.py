"""What every artefact has: inputs, resources and a key. `builders.py` has how each is made.

An artefact is described by the recipe alone, so `plan` needs no data. Its key covers the contents
of its inputs, so the key takes a `Workspace`, and is known only once those inputs exist.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainers.data.dataset import Dataset
    from trainers.store import Store


class Workspace:
    """The prepared data, and the store in which to find or make artefacts from it."""

    def __init__(self, dataset: Dataset, store: Store, cpu_fingerprint: str = "") -> None:
        """`cpu_fingerprint` names the processors that latencies are measured on."""
        self.dataset, self.store, self.cpu_fingerprint = dataset, store, cpu_fingerprint
        self.key: Callable[[Artefact], str] = cache(lambda artefact: artefact.key(self))
        """An artefact's key, remembered, since working one out reads the store."""


@dataclass(frozen=True)
class Resources:
    batches: int = 0
    """The training batches that it takes."""
    data_parallel: bool = False
    """Whether the processes of a group make it together. If not, one of them does."""


class Artefact(ABC):
    name: str
    """What it is called within its recipe's graph, and in progress reports."""

    @property
    @abstractmethod
    def inputs(self) -> Sequence[Artefact]: ...

    @property
    def resources(self) -> Resources:
        return Resources()

    def require_libraries(self) -> None:  # noqa: B027
        """Raise InputError if making it needs an extra that is not installed."""

    @abstractmethod
    def key(self, workspace: Workspace) -> str: ...

    def parts(self, workspace: Workspace) -> Sequence[Artefact]:
        """The pieces that it is joined from, which workers can make side by side."""
        return ()

    def scratch_prefix(self, workspace: Workspace) -> str | None:
        """The prefix of its work in progress, which `clean` must leave while it is wanted."""
        return None

    def is_intact(self, workspace: Workspace) -> bool:
        return workspace.store.has_intact(workspace.key(self))


def with_dependencies(artefacts: Iterable[Artefact]) -> list[Artefact]:
    """The artefacts and all that they are made from, each once and after its inputs."""
    found = (a for artefact in artefacts for a in (*with_dependencies(artefact.inputs), artefact))
    return list(dict.fromkeys(found))


def ready_to_build(
    goals: Iterable[Artefact], workspace: Workspace, has: Callable[[str], bool]
) -> list[Artefact]:
    """The missing artefacts that the goals need and whose inputs exist. None once all exist."""
    missing: set[Artefact] = set()
    ready = []
    for artefact in with_dependencies(goals):
        if not missing.isdisjoint(artefact.inputs):
            missing.add(artefact)
        elif not has(workspace.key(artefact)):
            missing.add(artefact)
            ready.append(artefact)
    return ready
