"""study.json: which study a folder holds, and where its store is."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study import upgrade
from curriculum_search.study.stand_ins import metric_facts
from curriculum_search.study.upgrade import STUDY_VERSION
from trainers.data.settings import READER_VERSION, Data, Pairing
from trainers.errors import Damaged, InputError
from trainers.files import check_version, name_of, require_unused
from trainers.store import is_bucket, open_store

DESCRIPTION = "study.json"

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
    def of(cls, space: Space, dataset: str) -> Self:
        values = space.typical.recipe.resolved()
        corpora = values.get("pretrain", {}).get("corpora")
        return cls(dataset, values["data"], corpora, values.get("plugins", []))


@dataclass(frozen=True)
class StudyDescription:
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
    helpers: Any
    plugins: list[dict[str, str]]
    metric: dict[str, Any] | None
    """What there is to know of a plugin's metric without running it."""
    compared: dict[str, Inputs]
    """In a comparison, each recipe's own. The study's are the first one's."""
    changes: list[str] | None
    """The keys that were set on the command line, if its space is one that we ship."""
    begun_in: int
    """The format of its oldest records."""
    reader_version: int
    """That of the readers which made its corpus."""

    @property
    def datasets(self) -> list[str]:
        return [own.dataset for own in self.compared.values()] or [self.dataset]

    @property
    def searches_setup(self) -> bool:
        """Whether its trials may differ in their teacher or their pre-training."""
        return any(key.startswith(("teacher.", "pretrain.")) for key in self.searched)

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
            return TypeAdapter(cls).validate_python(upgrade.description(values))
        except (AttributeError, LookupError, TypeError, ValueError):
            remedy = "Restore it, or `run` with another --out and this study's store as --store."
            raise Damaged(path, remedy) from None

    @classmethod
    def find(cls, out: Path) -> Self | None:
        return cls.read(out) if (out / DESCRIPTION).exists() else None

    def differences(self, definition: dict[str, Any]) -> list[str]:
        keys = definition | self.definition
        return [key for key in keys if self.definition.get(key) != definition.get(key)]

    def is_of(self, subject: StudySpec) -> bool:
        """Whether it has these settings, whatever the data."""
        return self.differences(subject.definition()) == ["data"]

    def names_files_of(self, subject: StudySpec) -> bool:
        """Whether it was begun from the same paths, and with the same settings for reading them."""
        for name, own in subject.compared.items() or [("", subject.space)]:
            recipe, inputs = own.typical.recipe, self.inputs(name)
            helpers = tuple(map(Pairing.model_validate, inputs.helpers or ()))
            data = "demo" if inputs.data == "demo" else Data.model_validate(inputs.data)
            if (data, helpers) != (recipe.data, recipe.pretrain.corpora if recipe.pretrain else ()):
                return False
        return True

    def has_only_failed(self, out: Path) -> bool:
        """A trial that was too slow counts as one that failed."""
        store, key = open_store(self.store_address(out)), f"studies/{self.id}"
        outcomes = [f"{key}/outcomes/{name}" for name in store.names(f"{key}/outcomes")]
        all_failed = all(store.read_record(outcome)["error"] for outcome in outcomes)
        return bool(outcomes) and all_failed and key not in store.held_keys()

    def store_address(self, out: Path) -> str:
        return self.store if is_bucket(self.store) else str(out / self.store)


def describe(
    subject: StudySpec,
    datasets: Sequence[str],
    out: Path,
    store: str | None,
    default_store: str | None = None,
) -> StudyDescription:
    """The study that would be kept in `out`. Refuses an `out` that is used for anything else.

    `datasets` has the key of a space's text, or of each compared recipe's.
    """
    definition = subject.definition() | {"data": " ".join(datasets)}
    # The id covers the folder too, so that another --out is another study on the same store.
    identity = name_of(definition, str(out.resolve()))
    where = _relative(store or default_store or str(out / "store"), out)
    before = StudyDescription.find(out)
    if before and before.differences(definition) and before.has_only_failed(out):
        log.info(f"Every trial of the study in {out} failed, so this one takes its place.")
        where, before = where if store else before.store, None
    elif before:
        kept_at = before.store_address(out)
        if changed := before.differences(definition):
            problem = f"{out} holds another study: this one differs in {', '.join(changed[:4])}."
            if subject.compared or before.compared:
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
    compared = zip(subject.compared.items(), datasets, strict=False)
    return StudyDescription(
        version=STUDY_VERSION,
        name=subject.name,
        id=identity,
        store=where,
        search=subject.search.model_dump(),
        searched=list(subject.space.ranges),
        definition=definition,
        metric=metric_facts(subject.space.metric),
        compared={name: Inputs.of(space, dataset) for (name, space), dataset in compared},
        changes=subject.changes,
        begun_in=before.begun_in if before else STUDY_VERSION,
        reader_version=before.reader_version if before else READER_VERSION,
        **vars(Inputs.of(subject.space, datasets[0])),
    )


def _relative(store: str, out: Path) -> str:
    """A store inside the study's folder moves with it."""
    if is_bucket(store):
        return store.rstrip("/")
    root, out = Path(store).resolve(), out.resolve()
    return os.path.relpath(root, out) if root.is_relative_to(out) else str(root)
