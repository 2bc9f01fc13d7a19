"""Continuing from an earlier study: with its stored space, or with its trials (`run --from`)."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

from curriculum_search.space.sample import Sample
from curriculum_search.space.settings import RESUMABLE_KEYS
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.description import StudyDescription
from curriculum_search.study.study import Study, effective_settings, specified_settings
from curriculum_search.study.trial import Role, Trial
from trainers.config.file import DATA_PATH_KEYS, RecipeFile, value_at, with_value
from trainers.errors import InputError

KEYS_FROM_COMMAND = [
    *(f"data.{key}" for key in ("source", "target", *DATA_PATH_KEYS)),
    *("pretrain.corpora", "teacher.path", "start_from", "plugins"),
    *(
        f"search.{key}"
        for key in RESUMABLE_KEYS - {"trials", "start_with", "confirm_seeds", "finalists"}
    ),
]
"""The paths and resources, which a resumed study takes from the current command."""


def stored_space(previous: StudyDescription, requested: RecipeFile) -> Space | None:
    """Rebuild a study's space from its description, as the package's space may have changed since.

    `requested` is the package's current space with the user's overrides. Returns None if the study
    did not use a space of the package's, or if the overrides would make it a different study.
    """
    if previous.changes is None:
        return None
    dropped_keys = set(previous.changes) - set(requested.overridden)
    if any(key.removeprefix("search.") not in RESUMABLE_KEYS for key in dropped_keys):
        return None
    values = deepcopy({"data": previous.data, "search": previous.search})
    fixed_keys = [key for key in previous.definition if key not in previous.searched]
    for key in (*fixed_keys, *previous.searched):  # the ranges' order decides the random draws
        if not key.startswith(("data", "search.")):
            values = with_value(values, key, previous.definition[key])
    overridden_keys = [
        leaf for key in requested.overridden for leaf in _leaf_keys(key, requested, previous)
    ]
    for key in (*KEYS_FROM_COMMAND, *overridden_keys):
        values = with_value(values, key, value_at(requested.values, key), keep_none=False)
    try:
        space = Space(replace(requested, values=values, lines={}), is_shipped=True)
        return space if previous.has_settings_of(StudySpec(space)) else None
    except InputError:
        return None


def _leaf_keys(key: str, requested: RecipeFile, previous: StudyDescription) -> Iterator[str]:
    """Yield an overridden key or, if it names a whole section, the dotted keys inside it."""
    value: Any = value_at(requested.values, key)
    if isinstance(value, dict) and any(
        stored_key.startswith(f"{key}.") for stored_key in previous.definition
    ):
        for name in value:
            yield from _leaf_keys(f"{key}.{name}", requested, previous)
    else:
        yield key


def inherit_trials(study: Study, space: Space, source: Study) -> None:
    """Copy into a new study the completed search trials of `source` that lie in the new `space`.

    Baselines and confirmation runs are not copied: the new study finds those it needs in the store.
    """
    has_started = any(not trial.inherited for trial in study.trials)
    if has_started or source.dataset.training_fingerprint != study.dataset.training_fingerprint:
        return
    existing_copies = {(trial.sample.fingerprint, trial.scale): trial for trial in study.trials}
    new_numbers: dict[int | None, int] = {}
    for original in source.with_role(Role.SEARCH):
        if original.state != "complete" or original.scale not in study.search.scales:
            continue
        sample = _equivalent_sample(space, source, original)
        if sample is None:
            continue
        copy = existing_copies.get((original.sample.fingerprint, original.scale))
        if copy is None:
            copy = Trial(
                len(study.trials),
                Role.SEARCH,
                sample.params,
                sample.at_scale(original.scale).recipe,
                scale=original.scale,
                promotes=new_numbers.get(original.promotes),
                inherited=True,
            )
            study.add(copy)
        new_numbers[original.number] = copy.number
        if not copy.finished and _can_reuse_scores(copy, original, study):
            vars(copy).update(
                original.values("valid_score", "valid_bleu", "one_pass_bleu", "scores"),
                step=original.step,
                curve=source.curve(original),
            )
            study.record_outcome(copy, original.state)


def _equivalent_sample(space: Space, source: Study, trial: Trial) -> Sample | None:
    """Return the sample of `space` that trains and decodes like a trial of `source`, if any."""
    guess = space.sample_like(specified_settings(source, trial), effective_settings(source, trial))
    all_samples = space.distinct_samples if space.size else []
    for sample in (guess, *all_samples):
        if sample and sample.at_scale(trial.scale).fingerprint == trial.sample.fingerprint:
            return sample
    return None


def _can_reuse_scores(copy: Trial, original: Trial, study: Study) -> bool:
    """Return whether the original trial's stored scores are valid for its copy in `study`.

    They are not under another metric or a newer decoder, and the stored model is then scored again.
    """
    if study.search.times_trials:
        return False  # the copy's latency has yet to be measured
    try:
        key = study.workspace(copy).key(study.graph(copy).scores)
    except FileNotFoundError:  # its teacher is gone
        return False
    return key == original.scores and study.store.has_intact(key)
