"""study.json: which study a folder holds, and where its store is."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from curriculum_search.space.space import Space
from curriculum_search.study.stand_ins import metric_facts
from trainers.errors import InputError
from trainers.files import name_of, read_versioned, require_unused
from trainers.store import is_bucket

STUDY_VERSION = 2
"""Version 1 had no plugins, and its score was always BLEU. It is read as it is."""
DESCRIPTION = "study.json"


@dataclass(frozen=True)
class Description:
    """The contents of study.json."""

    version: int
    name: str
    id: str
    store: str
    dataset: str
    data: Any
    search: dict[str, Any]
    searched: list[str]
    definition: dict[str, Any]
    helpers: Any = None
    """The auxiliary corpora, `pretrain.corpora`."""
    plugins: list[dict[str, str]] = field(default_factory=list)
    metric: dict[str, Any] | None = None
    """What there is to know of a plugin's metric without running it."""

    @classmethod
    def read(cls, out: Path) -> Self:
        return cls(**read_versioned(out / DESCRIPTION, STUDY_VERSION))

    @classmethod
    def find(cls, out: Path) -> Self | None:
        return cls.read(out) if (out / DESCRIPTION).exists() else None

    def differences(self, definition: dict[str, Any]) -> list[str]:
        keys = definition | self.definition
        return [key for key in keys if self.definition.get(key) != definition.get(key)]

    def store_address(self, out: Path) -> str:
        return self.store if is_bucket(self.store) else str(out / self.store)


def resuming(editions: Sequence[Space], out: Path) -> Space:
    """Of the spaces that one command has stood for, that of the study in `out`, or the first."""
    if not (before := Description.find(out)):
        return editions[0]
    same = (space for space in editions if before.differences(space.definition()) == ["data"])
    return next(same, editions[0])


def describe(
    space: Space, dataset: str, out: Path, store: str | None, default_store: str | None = None
) -> Description:
    """The study that `run` would keep in `out`. Refuses an `out` that is used for anything else."""
    definition = space.definition() | {"data": dataset}
    # The id covers the folder too, so that another --out is another study on the same store.
    identity = name_of(definition, str(out.resolve()))
    where = _relative(store or default_store or str(out / "store"), out)
    if before := Description.find(out):
        kept_at = before.store_address(out)
        if changed := before.differences(definition):
            raise InputError(
                f"{out} holds another study: this one differs in {', '.join(changed[:4])}. "
                f"Choose another --out, with --store {kept_at} to reuse what it trained."
            )
        if store and where != before.store:
            raise InputError(
                f"{out} holds a study whose store is {kept_at}. Give that as --store, "
                "or choose another --out."
            )
        where, identity = before.store, before.id
    else:
        require_unused(out)
    typical = space.typical.recipe.spelt_out()
    return Description(
        version=STUDY_VERSION,
        name=space.name,
        id=identity,
        store=where,
        dataset=dataset,
        data=typical["data"],
        search=space.search.model_dump(),
        searched=list(space.ranges),
        definition=definition,
        helpers=typical.get("pretrain", {}).get("corpora"),
        plugins=typical.get("plugins", []),
        metric=metric_facts(space.metric),
    )


def _relative(store: str, out: Path) -> str:
    """A store inside the study's folder moves with it."""
    if is_bucket(store):
        return store.rstrip("/")
    root, out = Path(store).resolve(), out.resolve()
    return os.path.relpath(root, out) if root.is_relative_to(out) else str(root)
