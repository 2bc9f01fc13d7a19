"""study.json: which study a folder holds, and where its store is."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import TypeAdapter

from curriculum_search.space.comparison import Design
from curriculum_search.study.stand_ins import metric_facts
from trainers.data.settings import Data
from trainers.errors import Damaged, InputError
from trainers.files import check_version, name_of, require_unused
from trainers.store import is_bucket, open_store

if TYPE_CHECKING:
    from trainers.data.text import Text

STUDY_VERSION = 3
"""Each version has only added keys, whose defaults are what the older ones meant."""
DESCRIPTION = "study.json"

D = TypeVar("D", bound=Design)

log = logging.getLogger(__name__)


class OtherStudy(InputError):
    """The folder holds a study of another space."""


@dataclass(frozen=True)
class Inputs:
    """What a trial's record leaves out, because paths may change."""

    dataset: str
    data: Any
    helpers: Any
    """The auxiliary corpora, `pretrain.corpora`."""
    plugins: list[dict[str, str]]

    @classmethod
    def of(cls, design: Design, dataset: str) -> Self:
        values = design.typical.recipe.spelt_out()
        corpora = values.get("pretrain", {}).get("corpora")
        return cls(dataset, values["data"], corpora, values.get("plugins", []))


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
    plugins: list[dict[str, str]] = field(default_factory=list)
    metric: dict[str, Any] | None = None
    """What there is to know of a plugin's metric without running it."""
    compared: dict[str, Inputs] = field(default_factory=dict)
    """In a comparison, each recipe's own. The study's are the first one's."""
    shows_any_test_score: bool = True
    """Before version 3, a study showed the test scores in its store, whoever had asked for them."""

    @property
    def has_plugins(self) -> bool:
        return bool(self.plugins) or any(own.plugins for own in self.compared.values())

    def inputs(self, compared: str | None) -> Inputs:
        own = Inputs(self.dataset, self.data, self.helpers, self.plugins)
        return self.compared[compared] if compared else own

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
        """A trial that was too slow counts as one that failed."""
        store, key = open_store(self.store_address(out)), f"studies/{self.id}"
        outcomes = [f"{key}/outcomes/{name}" for name in store.names(f"{key}/outcomes")]
        all_failed = all(store.read_record(outcome)["error"] for outcome in outcomes)
        return bool(outcomes) and all_failed and key not in store.held_keys()

    def store_address(self, out: Path) -> str:
        return self.store if is_bucket(self.store) else str(out / self.store)


def resuming(editions: Sequence[D], out: Path) -> D:
    """Of the spaces that one command has stood for, that of the study in `out`, or the first."""
    if not (before := Description.find(out)):
        return editions[0]
    same = (space for space in editions if before.differences(space.definition()) == ["data"])
    return next(same, editions[0])


def describe(
    design: Design,
    datasets: Sequence[str],
    out: Path,
    store: str | None,
    default_store: str | None = None,
) -> Description:
    """The study that would be kept in `out`. Refuses an `out` that is used for anything else.

    `datasets` has the key of a space's text, or of each compared recipe's.
    """
    definition = design.definition() | {"data": " ".join(datasets)}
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
            problem = f"{out} holds another study: this one differs in {', '.join(changed[:4])}."
            if design.compared or before.compared:
                remedy = f"Choose another --out, with --store {kept_at} to reuse what it trained."
                raise InputError(f"{problem} {remedy}")
            raise OtherStudy(problem)
        if store and where != before.store:
            raise InputError(
                f"{out} holds a study whose store is {kept_at}. Give that as --store, "
                "or choose another --out."
            )
        where, identity = before.store, before.id
    else:
        require_unused(out, store)
    compared = zip(design.compared.items(), datasets, strict=False)
    return Description(
        version=STUDY_VERSION,
        name=design.name,
        id=identity,
        store=where,
        search=design.search.model_dump(),
        searched=list(design.ranges),
        definition=definition,
        metric=metric_facts(design.metric),
        compared={name: Inputs.of(space, dataset) for (name, space), dataset in compared},
        shows_any_test_score=bool(before and before.shows_any_test_score),
        **vars(Inputs.of(design, datasets[0])),
    )


def _relative(store: str, out: Path) -> str:
    """A store inside the study's folder moves with it."""
    if is_bucket(store):
        return store.rstrip("/")
    root, out = Path(store).resolve(), out.resolve()
    return os.path.relpath(root, out) if root.is_relative_to(out) else str(root)
