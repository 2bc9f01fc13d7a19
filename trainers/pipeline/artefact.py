"""The base class of artefacts: the cached products of a recipe, such as models and scores.

An artefact is described by the recipe alone, so `plan` needs no data. Its key in the
content-addressed store covers the contents of its inputs, so the key takes a `Workspace`, and is
known only once those inputs exist. `builders.py` builds each kind.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainers.data.dataset import Dataset
    from trainers.store import Store


class Workspace:
    """A prepared dataset, and the store that holds the artefacts built from it.

    `cpu_fingerprint` identifies the kind of CPU on which latencies are measured.
    """

    def __init__(self, dataset: Dataset, store: Store, cpu_fingerprint: str = "") -> None:
        self.dataset = dataset
        self.store = store
        self.cpu_fingerprint = cpu_fingerprint
        self.key: Callable[[Artefact], str] = cache(lambda artefact: artefact.key(self))
        """The store key of an artefact, cached because computing one reads the store."""

    def folder(self, artefact: Artefact) -> Path:
        """Return the local folder of an artefact that has been built."""
        return self.store.get(self.key(artefact))


@dataclass(frozen=True)
class Resources:
    """The compute that building an artefact needs."""

    batches: int = 0
    """The number of training batches."""
    data_parallel: bool = False
    """Whether all ranks build it together. If not, rank 0 builds it alone."""


class Artefact(ABC):
    """A node of the build graph, which is built once and then found in the store by its key."""

    name: str
    """A name that is unique within one recipe's graph, and labels progress reports."""

    @property
    @abstractmethod
    def inputs(self) -> Sequence[Artefact]:
        """The artefacts that must exist before this one can be built."""

    @property
    def resources(self) -> Resources:
        return Resources()

    def require_libraries(self) -> None:  # noqa: B027
        """Raise InputError if building the artefact needs an optional library that is missing."""

    @abstractmethod
    def key(self, workspace: Workspace) -> str:
        """Return the store key, which hashes all that determines the artefact's content."""

    def parts(self, workspace: Workspace) -> Sequence[Artefact]:
        """Return the shards that the artefact is joined from, which can be built in parallel."""
        return ()

    def scratch_prefix(self, workspace: Workspace) -> str | None:
        """Return the store prefix of intermediate results to protect from the `clean` command."""
        return None

    def is_intact(self, workspace: Workspace) -> bool:
        """Return whether the artefact is in the store, undamaged."""
        return workspace.store.has_intact(workspace.key(self))


def with_dependencies(artefacts: Iterable[Artefact]) -> list[Artefact]:
    """Return the artefacts and their transitive inputs, each once, in topological order."""
    ordered: list[Artefact] = []
    for artefact in artefacts:
        ordered += [*with_dependencies(artefact.inputs), artefact]
    return list(dict.fromkeys(ordered))


def ready_to_build(
    goals: Iterable[Artefact], workspace: Workspace, has_key: Callable[[str], bool]
) -> list[Artefact]:
    """Return the missing artefacts that the goals need and whose inputs all exist."""
    missing: set[Artefact] = set()
    ready = []
    for artefact in with_dependencies(goals):
        if not missing.isdisjoint(artefact.inputs):
            missing.add(artefact)
        elif not has_key(workspace.key(artefact)):
            missing.add(artefact)
            ready.append(artefact)
    return ready
