"""study.json: which study a folder holds, and where its store is."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import TypeAdapter

from curriculum_search.space.space import Space
from curriculum_search.study.stand_ins import metric_facts
from trainers.data.settings import Data
from trainers.errors import Damaged, InputError
from trainers.files import check_version, name_of, require_unused
from trainers.store import is_bucket, open_store

if TYPE_CHECKING:
    from trainers.data.text import Text

STUDY_VERSION = 2
"""Version 1 had no plugins, and its score was always BLEU. It is read as it is."""
DESCRIPTION = "study.json"

log = logging.getLogger(__name__)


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
        return cls.parse((out / DESCRIPTION).read_bytes(), out / DESCRIPTION)

    @classmethod
    def parse(cls, content: bytes, path: Path) -> Self:
        try:
            values = json.loads(content)
            check_version(path, values["version"], STUDY_VERSION)
            return TypeAdapter(cls).validate_python(values)
        except (KeyError, TypeError, ValueError):
            remedy = "Restore it, or `run` with another --out and this study's store as --store."
            raise Damaged(path, remedy) from None

    @classmethod
    def find(cls, out: Path) -> Self | None:
        return cls.read(out) if (out / DESCRIPTION).exists() else None

    def differences(self, definition: dict[str, Any]) -> list[str]:
        keys = definition | self.definition
        return [key for key in keys if self.definition.get(key) != definition.get(key)]

    def was_begun_with(self, text: "Text") -> bool:
        return self.data == "demo" or self.dataset == text.key_under(Data(**self.data))

    def has_only_failed(self, out: Path) -> bool:
        store, key = open_store(self.store_address(out)), f"studies/{self.id}"
        outcomes = [f"{key}/outcomes/{name}" for name in store.names(f"{key}/outcomes")]
        all_failed = all(store.read_record(outcome)["state"] == "failed" for outcome in outcomes)
        return bool(outcomes) and all_failed and key not in store.held_keys()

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
    before = Description.find(out)
    if before and before.differences(definition) and before.has_only_failed(out):
        log.info(f"Every trial of the study in {out} failed, so this one takes its place.")
        where = where if store else before.store
    elif before:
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
        require_unused(out, store)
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
