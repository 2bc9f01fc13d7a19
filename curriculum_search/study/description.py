"""study.json: which study a folder holds, and where its store is."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study import upgrade
from curriculum_search.study.stand_ins import metric_facts
from trainers.config.recipe import Recipe
from trainers.config.registry import Registry
from trainers.config.upgrade import upgrade_registry, upgrade_values
from trainers.data.settings import READER_VERSION, CorpusConfig, DataConfig
from trainers.errors import Damaged, InputError
from trainers.files import check_version, content_hash, require_unused_folder
from trainers.store import is_bucket, open_store

DESCRIPTION_FILE = "study.json"

log = logging.getLogger(__name__)


class StudyMismatchError(InputError):
    """The folder holds a study of another space."""


@dataclass(frozen=True)
class Inputs:
    """The data and plugins of a space, which trial records omit because their paths may change."""

    dataset: str
    data: Any
    helpers: Any
    """The auxiliary corpora, `pretrain.corpora`."""
    plugins: list[dict[str, str]]

    def recipe(self, record: dict[str, Any], registry: Registry) -> Recipe:
        """Rebuild a trial's recipe from its record and these inputs."""
        values = record | {"data": self.data}
        if "pretrain" in record:
            values["pretrain"] = record["pretrain"] | {"corpora": self.helpers}
        context = upgrade_registry(registry, record["version"])
        return Recipe.model_validate(upgrade_values(values), context=context)

    def has_files_of(self, recipe: Recipe) -> bool:
        """Whether the recipe names the same paths, with the same settings for reading them."""
        data = "demo" if self.data == "demo" else DataConfig.model_validate(self.data)
        helpers = tuple(map(CorpusConfig.model_validate, self.helpers or ()))
        corpora = recipe.pretrain.corpora if recipe.pretrain else ()
        return data == recipe.data and helpers == corpora


@dataclass(frozen=True)
class StudyDescription(Inputs):
    """The contents of study.json. Its inputs are those of the space, or of the first recipe."""

    version: int
    name: str
    id: str
    store: str
    search: dict[str, Any]
    searched: list[str]
    definition: dict[str, Any]
    metric: dict[str, Any] | None
    """What there is to know of a plugin's metric without running it."""
    compared: dict[str, Inputs]
    """The inputs of each compared recipe, by name."""
    changes: list[str] | None
    """The keys that were set on the command line, if its space is one that we ship."""
    begun_in: int
    """The format of its oldest records, for `upgrade`."""
    reader_version: int
    """That of the readers which made its corpus."""

    @property
    def key(self) -> str:
        """The prefix of the study's records in the store."""
        return f"studies/{self.id}"

    @property
    def all_inputs(self) -> list[Inputs]:
        """The inputs of each of `StudySpec.spaces`."""
        return list(self.compared.values()) or [self]

    @property
    def datasets(self) -> list[str]:
        return [inputs.dataset for inputs in self.all_inputs]

    @property
    def searches_teacher_or_pretraining(self) -> bool:
        """Whether its trials may differ in their teacher or their pre-training."""
        return any(key.startswith(("teacher.", "pretrain.")) for key in self.searched)

    @property
    def has_plugins(self) -> bool:
        return any(inputs.plugins for inputs in self.all_inputs)

    def inputs(self, compared: str | None) -> Inputs:
        return self.compared[compared] if compared else self

    @classmethod
    def parse(cls, content: bytes, path: Path) -> Self:
        try:
            values = json.loads(content)
            check_version(path, values["version"], upgrade.STUDY_VERSION)
            return TypeAdapter(cls).validate_python(upgrade.description(values))
        except (AttributeError, LookupError, TypeError, ValueError):
            remedy = "Restore it, or `run` with another --out and this study's store as --store."
            raise Damaged(path, remedy) from None

    @classmethod
    def find(cls, out: Path) -> Self | None:
        """Read the description in a study's folder, if it has one."""
        path = out / DESCRIPTION_FILE
        return cls.parse(path.read_bytes(), path) if path.is_file() else None

    def differences(self, definition: dict[str, Any]) -> list[str]:
        keys = definition | self.definition
        return [key for key in keys if self.definition.get(key) != definition.get(key)]

    def has_settings_of(self, spec: StudySpec) -> bool:
        """Whether the study has the spec's settings, whatever the data."""
        return self.differences(spec.definition()) == ["data"]

    def keeps_stored_corpus(self, spec: StudySpec) -> bool:
        """Whether `spec` resumes the study on its stored corpus, however the files read today.

        That is so if it names the files from which earlier readers made that corpus.
        """
        if self.reader_version >= READER_VERSION or not self.has_settings_of(spec):
            return False
        pairs = zip(self.all_inputs, spec.spaces, strict=True)
        return all(inputs.has_files_of(space.typical.recipe) for inputs, space in pairs)

    def has_only_failed(self, out: Path) -> bool:
        """Whether the study is stopped, and every trial that ended failed or was too slow."""
        store = open_store(self.store_address(out))
        outcomes = [f"{self.key}/outcomes/{name}" for name in store.names(f"{self.key}/outcomes")]
        all_failed = all(store.read_record(outcome)["error"] for outcome in outcomes)
        return bool(outcomes) and all_failed and self.key not in store.leased_keys()

    def store_address(self, out: Path) -> str:
        return self.store if is_bucket(self.store) else str(out / self.store)


def describe_study(
    spec: StudySpec,
    datasets: Sequence[str],
    out: Path,
    store: str | None,
    default_store: str | None = None,
) -> StudyDescription:
    """Describe the study to start or resume in `out`. Refuses an `out` that has anything else.

    `datasets` has the key of the corpus of each of `spec.spaces`.
    """
    definition = spec.definition() | {"data": " ".join(datasets)}
    inputs = [_inputs(space, key) for space, key in zip(spec.spaces, datasets, strict=True)]
    new = StudyDescription(
        version=upgrade.STUDY_VERSION,
        name=spec.name,
        # The id covers the folder too, so that another --out is another study on the same store.
        id=content_hash(definition, str(out.resolve())),
        store=_relative(store or default_store or str(out / "store"), out),
        search=spec.search.model_dump(),
        searched=list(spec.space.ranges),
        definition=definition,
        metric=metric_facts(spec.space.metric),
        compared=dict(zip(spec.compared, inputs, strict=False)),
        changes=spec.overridden_keys,
        begun_in=upgrade.STUDY_VERSION,
        reader_version=READER_VERSION,
        **vars(inputs[0]),
    )
    previous = StudyDescription.find(out)
    if previous is None:
        require_unused_folder(out, store)
        return new

    changed = previous.differences(definition)
    if changed and previous.has_only_failed(out):
        log.info(f"Every trial of the study in {out} failed, so this one takes its place.")
        return new if store else replace(new, store=previous.store)
    address = previous.store_address(out)
    if changed:
        problem = f"{out} holds another study: this one differs in {', '.join(changed[:4])}."
        if spec.compared or previous.compared:  # `--from` takes over searched trials only
            remedy = f"Choose another --out, with --store {address} to reuse what it trained."
            raise InputError(f"{problem} {remedy}")
        raise StudyMismatchError(problem)
    if store and new.store != previous.store:
        raise InputError(
            f"{out} holds a study whose store is {address}. Give that as --store, "
            "or choose another --out."
        )
    return replace(
        new,
        id=previous.id,
        store=previous.store,
        begun_in=previous.begun_in,
        reader_version=previous.reader_version,
    )


def _inputs(space: Space, dataset: str) -> Inputs:
    values = space.typical.recipe.resolved()
    corpora = values.get("pretrain", {}).get("corpora")
    return Inputs(dataset, values["data"], corpora, values.get("plugins", []))


def _relative(store: str, out: Path) -> str:
    """A store inside the study's folder moves with it."""
    if is_bucket(store):
        return store.rstrip("/")
    root, out = Path(store).resolve(), out.resolve()
    return os.path.relpath(root, out) if root.is_relative_to(out) else str(root)
