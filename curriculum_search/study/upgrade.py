"""Migrations of a study's stored JSON from any format version to the newest.

They run in memory as a study is loaded, and the store is never rewritten. What an older record
omits is derived here by the rules of its format, so that no other module depends on a format.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from curriculum_search.space.space import Space
from curriculum_search.space.spec import FIRST_SEED_KEY
from curriculum_search.study.trial import Role, StoredFinal, Trial
from trainers.config.decoding import active_decoding_options
from trainers.config.file import RecipeFile
from trainers.config.recipe import Recipe
from trainers.config.upgrade import upgrade_values
from trainers.curriculum.schedule import N
from trainers.errors import Damaged
from trainers.files import content_hash
from trainers.metrics import BLEU, Metric
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.models import ExternalTeacher, TrainedModel
from trainers.store import Store

STUDY_VERSION = 5
MIN_VERSION_WITH_SCORE_KEYS = 4
"""From this format on, a trial's records have the keys of all its scores."""

MACHINE_FAILURE_MESSAGES = ("Its worker died ", "It ran out of memory.")
"""The messages that identify a lost run in outcomes written before they had the field `lost`."""

Values = dict[str, Any]

SETTINGS_ADDED_IN_5: Values = {
    "model.portable": False,
    "training.augmentation": 0.0,
    "training.packing": False,
    "teacher.model.portable": False,
    "teacher.training.augmentation": 0.0,
    "teacher.training.packing": False,
    "decoding.beam": 1,
    "search.int8": False,
}
"""The keys that a definition has from format 5 on, with the values that older studies imply."""


def upgrade_description(stored: Values) -> Values:
    """Upgrade the contents of study.json."""
    if stored["version"] < 4:
        stored = _upgrade_to_format_4(stored)
    return _upgrade_to_format_5(stored) if stored["version"] == 4 else stored


def _upgrade_to_format_5(stored: Values) -> Values:
    for inputs in (stored, *stored["compared"].values()):
        inputs["data"] = upgrade_values({"version": 2, "data": inputs["data"]})["data"]
    prefixes = [f"{name}'s " for name in stored["compared"]] or [""]
    added = {
        f"{prefix}{key}": value
        for prefix in prefixes
        for key, value in SETTINGS_ADDED_IN_5.items()
        if not (prefix and key.startswith("search."))
    }
    return stored | {"version": 5, "definition": added | stored["definition"]}


def _upgrade_to_format_4(stored: Values) -> Values:
    values: Values = {"helpers": None, "plugins": [], "metric": None, "compared": {}} | stored
    # `version` was rewritten at each resume, so only this flag shows an earlier start.
    predates_format_3 = values.pop("shows_any_test_score", True)
    for inputs in (values, *values["compared"].values()):
        inputs["data"] = upgrade_values({"version": 1, "data": inputs["data"]})["data"]
    return values | {
        "version": 4,
        "begun_in": min(stored["version"], 2) if predates_format_3 else 3,
        "reader_version": 1,
        "changes": None if values["compared"] else [],
        "definition": _upgrade_definition(values["definition"], [*values["compared"]]),
    }


def upgrade_trial(
    stored: Values, oldest_version: int, recipe: Recipe, metric: type[Metric], workspace: Workspace
) -> Values:
    """Upgrade the merged values of a trial's record, its outcome and its `test_keys`.

    `oldest_version` is the format of the study's oldest records. Formats before
    `MIN_VERSION_WITH_SCORE_KEYS` lack the store keys of some scores, which are derived from the
    recipe, the metric and the workspace's dataset and store.
    """
    values = {name: value for name, value in stored.items() if name != "probes"}
    error = values.get("error") or ""
    values.setdefault("lost", any(message in error for message in MACHINE_FAILURE_MESSAGES))
    if oldest_version >= MIN_VERSION_WITH_SCORE_KEYS:
        return values

    if values.get("valid_score") is None:
        values["valid_score"] = values.get("valid_bleu")
    # Format 3 recorded only that a trial was tested. Earlier ones showed any stored test score.
    shows_tests = oldest_version < 3 or "test_keys" in values
    if not isinstance(values.get("test_keys"), dict):
        values["test_keys"] = None
    if error or values.get("state") not in ("complete", "pruned"):
        return values
    graph = ArtefactGraph(recipe, metric)
    with suppress(FileNotFoundError, Damaged):  # its teacher is gone, and `run` makes it again
        if recipe.needs_teacher and not values.get("teacher_scores"):
            values["teacher_scores"] = _teacher_key(graph, workspace)
        if shows_tests and values.get("scores") and values["test_keys"] is None:
            values["test_keys"] = _find_test_keys(graph, workspace, values["scores"]) or None
    return values


def load_stored_final(
    trials: Sequence[Trial], oldest_version: int, num_seeds: int, store: Store, study_key: str
) -> StoredFinal | None:
    """Return the result of the final round that format 1 stored for exactly these trials, if any.

    In that format, the best two trials and the baselines, which had the space's typical settings,
    were each repeated on `num_seeds` fresh seeds. A lead is the winner's margin over a rival.
    """
    if oldest_version >= MIN_VERSION_WITH_SCORE_KEYS:
        return None
    searched = [trial for trial in trials if trial.role is Role.SEARCH]
    baselines = [trial for trial in trials if trial.role is Role.BASELINE]
    scored = [trial for trial in searched if trial.state == "complete" and trial.scale == 1]
    entrants = sorted(scored, key=lambda trial: -(trial.valid_score or 0))[:2] + baselines
    runs = {}
    for entrant in entrants:
        repeats = [
            trial
            for trial in trials
            if trial.confirms == entrant.number and trial.state == "complete"
        ]
        if len(repeats) >= num_seeds:
            runs[entrant] = sorted(repeats, key=lambda run: run.recipe.training.seed)[:num_seeds]
    run_numbers = [[run.number for run in repeats] for repeats in runs.values()]
    record_name = content_hash(run_numbers, len(searched) + len(baselines))
    leads = store.read_record(f"{study_key}/verdicts/{record_name}")
    if not leads:
        return None
    winner = max(runs, key=lambda trial: fmean(run.valid_score or 0 for run in runs[trial]))
    others = [trial for trial in runs if trial is not winner]
    rivals = [trial for trial in others if trial.baseline] or others
    leads = [{"score": lead.pop("bleu")} | lead for lead in leads]
    left_out = [trial for trial in entrants if trial not in runs]
    return StoredFinal(winner, runs, dict(zip(rivals, leads, strict=True)), left_out)


def _upgrade_definition(stored: Values, recipe_names: list[str]) -> Values:
    """Add the keys that an older definition omitted because they had their default."""
    if not recipe_names:
        return _with_defaults(stored, "")
    for name in recipe_names:
        stored = _with_defaults(stored, f"{name}'s ")
    return stored | {FIRST_SEED_KEY: stored[f"{recipe_names[0]}'s training.seed"]}


def _with_defaults(stored: Values, prefix: str) -> Values:
    """Add format 1's defaults to a definition. `prefix` starts the keys of a compared recipe."""
    defaults = dict(_format_1_defaults())
    if f"{prefix}pretrain.steps" in stored:
        defaults["pretrain.lexicon"] = "subwords"
    del defaults["search.baselines"]  # which is always stored, as a switch or as its own keys
    applicable_keys = (key for key in defaults if not (prefix and key.startswith("search.")))
    return {f"{prefix}{key}": defaults[key] for key in applicable_keys} | stored


@cache
def _format_1_defaults() -> Values:
    """Return the definition of a format 1 space that sets nothing."""
    return Space(RecipeFile(Path(), {"version": 1, "data": "demo"})).definition()


def _find_test_keys(graph: ArtefactGraph, workspace: Workspace, valid_key: str) -> dict[str, str]:
    """Look up a student's test scores by split, preferring the decoder that gave `valid_key`."""
    valid_keys = list(_student_keys(graph, workspace, "valid"))
    test_keys = {}
    for split in workspace.dataset.test_splits:
        pairs = zip(valid_keys, _student_keys(graph, workspace, split), strict=True)
        preferred_first = sorted(pairs, key=lambda pair: pair[0] != valid_key)
        for key in dict.fromkeys(test_key for _, test_key in preferred_first):
            if workspace.store.has(key):
                test_keys[split] = key
                break
    return test_keys


def _student_keys(graph: ArtefactGraph, workspace: Workspace, split: str) -> Iterator[str]:
    """Yield the keys that older formats may have given to a student's scores.

    They differ in the decoder's version, and in whether they cover settings that have no effect.
    """
    metric = graph.metric
    rescorer = graph.scores.rescorer
    training_spec = graph.student.training_spec
    objective = training_spec.objective
    checkpoint_key_has_objective = training_spec.schedule.trains(N) or objective.shares_batch
    for version in range(objective.decoder_version, 0, -1):
        options = {
            "decoder_version": None if version == 1 else version,
            "objective": None if checkpoint_key_has_objective else training_spec.nat_task_key,
            "metric": None if metric is BLEU else (metric.name, metric.source_digest),
        }
        for recipe in (graph.recipe, graph.original_recipe):
            decoding = [
                *(recipe.decoding.npd, recipe.decoding.dedup),
                workspace.dataset.length_ratio(recipe.decoding.length_ratio),
                rescorer.digest(workspace) if rescorer else None,
                *active_decoding_options(recipe).items(),
                *((name, value) for name, value in options.items() if value),
            ]
            yield _scores_key(graph.student, workspace, recipe.model.copy_mode, split, decoding)


def _teacher_key(graph: ArtefactGraph, workspace: Workspace) -> str:
    """Return the key that older formats gave to a teacher's validation scores."""
    teacher = graph.teacher
    digests = [teacher.digest(workspace)] if isinstance(teacher, ExternalTeacher) else []
    decoding = ("beam", graph.original_recipe.teacher.beam, *digests)
    return _scores_key(teacher, workspace, teacher.training_spec.model.copy_mode, "valid", decoding)


def _scores_key(
    model: TrainedModel, workspace: Workspace, copy_mode: str, split: str, decoding: object
) -> str:
    """Return the store key that older formats gave to a model's scores on a split."""
    dataset = workspace.dataset
    data = (dataset.digests[split], dataset.bleu_tokenizer, dataset.max_length)
    return f"scores/{content_hash(model.checkpoints(workspace).name, copy_mode, data, decoding)}"
