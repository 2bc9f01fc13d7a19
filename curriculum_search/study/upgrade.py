"""Functions from the stored JSON of any study format to that of the newest.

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
from curriculum_search.space.spec import FIRST_SEED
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

STUDY_VERSION = 4
RECORDS_NAME_SCORES = 4
"""From this format on, a trial's records have the keys of all its scores."""

MACHINE_FAILURES = ("Its worker died ", "It ran out of memory.")
"""The messages that identify a lost run in outcomes written before they had the field `lost`."""

Values = dict[str, Any]


def description(stored: Values) -> Values:
    """Upgrade the contents of study.json."""
    if stored["version"] == STUDY_VERSION:
        return stored
    values: Values = {"helpers": None, "plugins": [], "metric": None, "compared": {}} | stored
    # The format was written anew at each resume, and only this tells of an earlier start.
    is_early = values.pop("shows_any_test_score", True)
    for inputs in (values, *values["compared"].values()):
        inputs["data"] = upgrade_values({"version": 1, "data": inputs["data"]})["data"]
    return values | {
        "version": STUDY_VERSION,
        "begun_in": min(stored["version"], 2) if is_early else 3,
        "reader_version": 1,
        "changes": None if values["compared"] else [],
        "definition": _definition(values["definition"], [*values["compared"]]),
    }


def trial(
    stored: Values, begun_in: int, recipe: Recipe, metric: type[Metric], workspace: Workspace
) -> Values:
    """Upgrade a trial's merged records: its choice, its outcome and, as `test_keys`, its tests.

    `begun_in` is the format of the study's oldest records. Those before `RECORDS_NAME_SCORES` lack
    the keys of some scores, which are derived from the other arguments.
    """
    values = {name: value for name, value in stored.items() if name != "probes"}
    error = values.get("error") or ""
    values.setdefault("lost", any(message in error for message in MACHINE_FAILURES))
    if begun_in >= RECORDS_NAME_SCORES:
        return values

    if values.get("valid_score") is None:
        values["valid_score"] = values.get("valid_bleu")
    # Format 3 recorded only that a trial was tested. Earlier ones showed any stored test score.
    shows_tests = begun_in < 3 or "test_keys" in values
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


def final(
    trials: Sequence[Trial], begun_in: int, seeds: int, store: Store, study_key: str
) -> StoredFinal | None:
    """Return the final that format 1 recorded for exactly these trials, if there is one.

    In that format, the best two trials met baselines that had the space's typical settings.
    """
    if begun_in >= RECORDS_NAME_SCORES:
        return None
    searched = [trial for trial in trials if trial.role is Role.SEARCH]
    baselines = [trial for trial in trials if trial.role is Role.BASELINE]
    scored = [trial for trial in searched if trial.state == "complete" and trial.scale == 1]
    entrants = sorted(scored, key=lambda trial: -(trial.valid_score or 0))[:2] + baselines
    runs = {}
    for entrant in entrants:
        repeats = [t for t in trials if t.confirms == entrant.number and t.state == "complete"]
        if len(repeats) >= seeds:
            runs[entrant] = sorted(repeats, key=lambda run: run.recipe.training.seed)[:seeds]
    numbers = [[run.number for run in repeats] for repeats in runs.values()]
    name = content_hash(numbers, len(searched) + len(baselines))
    leads = store.read_record(f"{study_key}/verdicts/{name}")
    if not leads:
        return None
    winner = max(runs, key=lambda trial: fmean(run.valid_score or 0 for run in runs[trial]))
    others = [trial for trial in runs if trial is not winner]
    rivals = [trial for trial in others if trial.baseline] or others
    leads = [{"score": lead.pop("bleu")} | lead for lead in leads]
    left_out = [trial for trial in entrants if trial not in runs]
    return StoredFinal(winner, runs, dict(zip(rivals, leads, strict=True)), left_out)


def _definition(stored: Values, compared: list[str]) -> Values:
    """Add the keys that an older definition omitted because they had their default."""
    if not compared:
        return _with_defaults(stored, "")
    for name in compared:
        stored = _with_defaults(stored, f"{name}'s ")
    return stored | {FIRST_SEED: stored[f"{compared[0]}'s training.seed"]}


def _with_defaults(stored: Values, prefix: str) -> Values:
    defaults = dict(_format_1_defaults())
    if f"{prefix}pretrain.steps" in stored:
        defaults["pretrain.lexicon"] = "subwords"
    del defaults["search.baselines"]  # which is always stored, as a switch or as its own keys
    kept = (key for key in defaults if not (prefix and key.startswith("search.")))
    return {f"{prefix}{key}": defaults[key] for key in kept} | stored


@cache
def _format_1_defaults() -> Values:
    return Space(RecipeFile(Path(), {"version": 1, "data": "demo"})).definition()


def _find_test_keys(graph: ArtefactGraph, workspace: Workspace, valid_key: str) -> dict[str, str]:
    """Look up a student's test scores by split, preferring the decoder that gave `valid_key`."""
    valid_keys = list(_student_keys(graph, workspace, "valid"))
    test_keys = {}
    for split in workspace.dataset.test_splits:
        pairs = zip(valid_keys, _student_keys(graph, workspace, split), strict=True)
        preferred_first = sorted(pairs, key=lambda pair: pair[0] != valid_key)
        candidates = dict.fromkeys(key for _, key in preferred_first)
        stored_key = next(filter(workspace.store.has, candidates), None)
        if stored_key:
            test_keys[split] = stored_key
    return test_keys


def _student_keys(graph: ArtefactGraph, workspace: Workspace, split: str) -> Iterator[str]:
    """Yield the keys that older formats may have given to a student's scores.

    They differ in the decoder's version, and in whether they cover settings that have no effect.
    """
    metric = graph.metric
    rescorer = graph.scores.rescorer
    training_spec = graph.student.training_spec
    objective = training_spec.objective
    is_named = training_spec.schedule.trains(N) or objective.shares_batch
    for version in range(objective.decoder_version, 0, -1):
        options = {
            "decoder_version": version != 1 and version,
            "objective": not is_named and training_spec.nat_task_key,
            "metric": metric is not BLEU and (metric.name, metric.source_digest),
        }
        for recipe in (graph.recipe, graph.original_recipe):
            decoding = [
                *(recipe.decoding.npd, recipe.decoding.dedup),
                workspace.dataset.length_ratio(recipe.decoding.length_ratio),
                rescorer and rescorer.digest(workspace),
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
    dataset = workspace.dataset
    data = (dataset.digests[split], dataset.bleu_tokenizer, dataset.max_length)
    return f"scores/{content_hash(model.checkpoints(workspace).name, copy_mode, data, decoding)}"
