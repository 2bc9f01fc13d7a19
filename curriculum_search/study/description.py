"""The study description, study.json: which study an output folder holds, and where its store is."""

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
    """The store key of the prepared corpus."""
    data: Any
    """The recipe's `data` section."""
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
        """Return whether the recipe names the same corpora, with the same reading settings."""
        data = "demo" if self.data == "demo" else DataConfig.model_validate(self.data)
        stored_corpora = tuple(map(CorpusConfig.model_validate, self.helpers or ()))
        corpora = recipe.pretrain.corpora if recipe.pretrain else ()
        return data == recipe.data and stored_corpora == corpora


@dataclass(frozen=True)
class StudyDescription(Inputs):
    """The contents of study.json. Its inputs are those of the space, or of the first recipe."""

    version: int
    name: str
    id: str
    store: str
    """The store's URL or path. A relative path starts at the study's folder."""
    search: dict[str, Any]
    """The `search` section."""
    searched: list[str]
    """The dotted keys of the ranges, in sampling order."""
    definition: dict[str, Any]
    """The settings that identify the study, by dotted key. `data` holds the dataset keys."""
    metric: dict[str, Any] | None
    """The attributes of a plugin's metric, so that a report need not run the plugin."""
    compared: dict[str, Inputs]
    """The inputs of each compared recipe, by name."""
    changes: list[str] | None
    """The keys set on the command line; None unless the space comes with the package."""
    begun_in: int
    """The format version of the study's oldest records."""
    reader_version: int
    """The version of the corpus readers that prepared the study's dataset."""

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
        """The store key of each space's prepared corpus."""
        return [inputs.dataset for inputs in self.all_inputs]

    @property
    def searches_teacher_or_pretraining(self) -> bool:
        """Whether its trials may differ in their teacher or their pre-training."""
        return any(key.startswith(("teacher.", "pretrain.")) for key in self.searched)

    @property
    def has_plugins(self) -> bool:
        return any(inputs.plugins for inputs in self.all_inputs)

    def inputs(self, compared: str | None) -> Inputs:
        """Return the inputs of the compared recipe of that name, or for None the search's."""
        return self.compared[compared] if compared else self

    @classmethod
    def parse(cls, content: bytes, path: Path) -> Self:
        """Parse a study.json of any format version. `path` is used only in errors."""
        try:
            values = json.loads(content)
            check_version(path, values["version"], upgrade.STUDY_VERSION)
            return TypeAdapter(cls).validate_python(upgrade.upgrade_description(values))
        except (AttributeError, LookupError, TypeError, ValueError):
            remedy = "Restore it, or `run` with another --out and this study's store as --store."
            raise Damaged(path, remedy) from None

    @classmethod
    def find(cls, out: Path) -> Self | None:
        """Read the description in a study's folder, if it has one."""
        path = out / DESCRIPTION_FILE
        return cls.parse(path.read_bytes(), path) if path.is_file() else None

    def differences(self, definition: dict[str, Any]) -> list[str]:
        """Return the keys whose values differ between `definition` and the study's."""
        keys = definition | self.definition
        return [key for key in keys if self.definition.get(key) != definition.get(key)]

    def has_settings_of(self, spec: StudySpec) -> bool:
        """Return whether the study has the spec's settings. A spec's definition has no `data`."""
        return self.differences(spec.definition()) == ["data"]

    def keeps_stored_corpus(self, spec: StudySpec) -> bool:
        """Return whether `spec` resumes the study on its stored corpus, without reading it again.

        It does if an older version of the readers made that corpus from the files that `spec`
        names, since the current readers might give another corpus.
        """
        if self.reader_version >= READER_VERSION or not self.has_settings_of(spec):
            return False
        pairs = zip(self.all_inputs, spec.spaces, strict=True)
        return all(inputs.has_files_of(space.typical.recipe) for inputs, space in pairs)

    def has_only_failed(self, out: Path) -> bool:
        """Return whether the study has stopped, and its finished trials all ended in an error.

        Exceeding the latency limit counts as an error. `out` is the study's folder.
        """
        store = open_store(self.store_address(out))
        outcome_keys = [
            f"{self.key}/outcomes/{name}" for name in store.names(f"{self.key}/outcomes")
        ]
        all_failed = all(store.read_record(key)["error"] for key in outcome_keys)
        return bool(outcome_keys) and all_failed and self.key not in store.leased_keys()

    def store_address(self, out: Path) -> str:
        """Return the store's URL or path, given the study's folder."""
        return self.store if is_bucket(self.store) else str(out / self.store)


def describe_study(
    spec: StudySpec,
    dataset_keys: Sequence[str],
    out: Path,
    store: str | None,
    default_store: str | None = None,
) -> StudyDescription:
    """Return the description of the study to start or resume in the folder `out`.

    `dataset_keys` has the store key of the corpus of each of `spec.spaces`, and `store` is the
    user's `--store`. Raises if `out` holds other files, or another study that has not wholly
    failed.
    """
    definition = spec.definition() | {"data": " ".join(dataset_keys)}
    inputs = [
        _space_inputs(space, key) for space, key in zip(spec.spaces, dataset_keys, strict=True)
    ]
    description = StudyDescription(
        version=upgrade.STUDY_VERSION,
        name=spec.name,
        # The id covers the folder too, so that another --out is another study on the same store.
        id=content_hash(definition, str(out.resolve())),
        store=_portable_store_address(store or default_store or str(out / "store"), out),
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
        return description

    changed_keys = previous.differences(definition)
    if changed_keys and previous.has_only_failed(out):
        log.info(f"Every trial of the study in {out} failed, so this one takes its place.")
        return description if store else replace(description, store=previous.store)
    address = previous.store_address(out)
    if changed_keys:
        problem = f"{out} holds another study: this one differs in {', '.join(changed_keys[:4])}."
        if spec.compared or previous.compared:  # `--from` takes over searched trials only
            remedy = f"Choose another --out, with --store {address} to reuse what it trained."
            raise InputError(f"{problem} {remedy}")
        raise StudyMismatchError(problem)
    if store and description.store != previous.store:
        raise InputError(
            f"{out} holds a study whose store is {address}. Give that as --store, "
            "or choose another --out."
        )
    return replace(
        description,
        id=previous.id,
        store=previous.store,
        begun_in=previous.begun_in,
        reader_version=previous.reader_version,
    )


def _space_inputs(space: Space, dataset_key: str) -> Inputs:
    values = space.typical.recipe.resolved()
    corpora = values.get("pretrain", {}).get("corpora")
    return Inputs(dataset_key, values["data"], corpora, values.get("plugins", []))


def _portable_store_address(store: str, out: Path) -> str:
    """Return a store's address for study.json: relative if inside `out`, so that both can move."""
    if is_bucket(store):
        return store.rstrip("/")
    store_path = Path(store).resolve()
    out = out.resolve()
    return os.path.relpath(store_path, out) if store_path.is_relative_to(out) else str(store_path)
