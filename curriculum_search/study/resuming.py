"""Going on from an earlier study: with its stored space, or with its trials (`run --from`)."""

from collections.abc import Iterator
from contextlib import suppress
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

FROM_THE_COMMAND = [
    *(f"data.{key}" for key in ("source", "target", *DATA_PATH_KEYS)),
    *("pretrain.corpora", "teacher.path", "start_from", "plugins"),
    *(
        f"search.{key}"
        for key in RESUMABLE_KEYS - {"trials", "start_with", "confirm_seeds", "finalists"}
    ),
]
"""Where its files are now, and where it is to run."""


def stored_space(before: StudyDescription, asked: RecipeFile) -> Space | None:
    """Rebuild a study's space from its description, as a shipped space may have changed since.

    `asked` is today's shipped space with the user's changes. Returns None if those alter the study.
    """
    if before.changes is None:
        return None
    dropped = set(before.changes) - set(asked.overridden)
    if any(key.removeprefix("search.") not in RESUMABLE_KEYS for key in dropped):
        return None
    values = deepcopy({"data": before.data, "search": before.search})
    fixed = [key for key in before.definition if key not in before.searched]
    for key in (*fixed, *before.searched):  # the ranges' order decides what is drawn
        if not key.startswith(("data", "search.")):
            values = with_value(values, key, before.definition[key])
    changed = [leaf for key in asked.overridden for leaf in _leaves(key, asked, before)]
    for key in (*FROM_THE_COMMAND, *changed):
        values = with_value(values, key, value_at(asked.values, key), keep_none=False)
    with suppress(InputError):
        space = Space(replace(asked, values=values, lines={}), is_shipped=True)
        return space if before.has_settings_of(StudySpec(space)) else None
    return None


def _leaves(key: str, asked: RecipeFile, before: StudyDescription) -> Iterator[str]:
    """A section that is set as a whole stands for each key in it."""
    value: Any = value_at(asked.values, key)
    if isinstance(value, dict) and any(own.startswith(f"{key}.") for own in before.definition):
        for name in value:
            yield from _leaves(f"{key}.{name}", asked, before)
    else:
        yield key


def inherit_trials(study: Study, space: Space, old: Study) -> None:
    """Add to a new study the searched trials of an old one that its space could have had.

    Baselines and fresh seeds are not taken: the new study finds in the store those it needs.
    """
    has_begun = any(not trial.inherited for trial in study.trials)
    if has_begun or old.dataset.training_fingerprint != study.dataset.training_fingerprint:
        return
    heirs = {(trial.sample.fingerprint, trial.scale): trial for trial in study.trials}
    numbers: dict[int | None, int] = {}
    for trial in old.with_role(Role.SEARCH):
        counts = trial.state == "complete" and trial.scale in study.search.scales
        if not (counts and (sample := _sample_of(space, old, trial))):
            continue
        if not (heir := heirs.get((trial.sample.fingerprint, trial.scale))):
            recipe = sample.at_scale(trial.scale).recipe
            heir = Trial(
                len(study.trials),
                Role.SEARCH,
                sample.params,
                recipe,
                scale=trial.scale,
                promotes=numbers.get(trial.promotes),
                inherited=True,
            )
            study.add(heir)
        numbers[trial.number] = heir.number
        if not heir.finished and _has_same_scores(heir, trial, study):
            vars(heir).update(
                trial.values("valid_score", "valid_bleu", "one_pass_bleu", "scores"),
                step=trial.step,
                curve=old.curve(trial),
            )
            study.record_outcome(heir, trial.state)


def _sample_of(space: Space, old: Study, trial: Trial) -> Sample | None:
    """The sample that trains and decodes as the trial did, however the two spaces spell it."""
    likeliest = space.sample_like(specified_settings(old, trial), effective_settings(old, trial))
    samples = filter(None, [likeliest, *(space.distinct_samples if space.size else ())])
    same = (s for s in samples if s.at_scale(trial.scale).fingerprint == trial.sample.fingerprint)
    return next(same, None)


def _has_same_scores(heir: Trial, trial: Trial, study: Study) -> bool:
    """Under another metric or a newer decoder, its stored model is scored again."""
    if study.search.max_latency_ms:
        return False  # it has yet to be timed
    try:
        key = study.workspace(heir).key(study.graph(heir).scores)
    except FileNotFoundError:  # its teacher is gone
        return False
    return key == trial.scores and study.store.has_intact(key)
