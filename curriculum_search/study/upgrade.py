"""The one step from a study of any format to the newest. It runs in memory, as the study opens.

The store is never rewritten. What an older study's records do not say is worked out here, by the
rules of their day, and written into the study as the facts that a new one records.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from curriculum_search.space.space import Space
from curriculum_search.space.spec import FIRST_SEED
from curriculum_search.study.trial import Final, Role, Trial
from trainers.config.decoding import active_decoding_options
from trainers.config.file import RecipeFile
from trainers.config.upgrade import upgraded
from trainers.curriculum.schedule import N
from trainers.errors import Damaged
from trainers.files import name_of
from trainers.metrics import BLEU
from trainers.pipeline.models import GivenTeacher, TrainedModel

if TYPE_CHECKING:
    from curriculum_search.study.study import Study

STUDY_VERSION = 4
RECORDS_NAME_SCORES = 4
"""From this format on, a trial's records have the keys of all its scores."""

MACHINE_FAILURES = ("Its worker died ", "It ran out of memory.")
"""The messages that identify a lost run in outcomes written before they had the field `lost`."""

Values = dict[str, Any]


def description(stored: Values) -> Values:
    """The contents of study.json."""
    if stored["version"] == STUDY_VERSION:
        return stored
    values: Values = {"helpers": None, "plugins": [], "metric": None, "compared": {}} | stored
    # The format was written anew at each resume, and only this tells of an earlier start.
    is_early = values.pop("shows_any_test_score", True)
    for inputs in (values, *values["compared"].values()):
        inputs["data"] = upgraded({"version": 1, "data": inputs["data"]})["data"]
    return values | {
        "version": STUDY_VERSION,
        "begun_in": min(stored["version"], 2) if is_early else 3,
        "reader_version": 1,
        "changes": [],
        "definition": _definition(values["definition"], [*values["compared"]]),
    }


def outcome(stored: Values) -> Values:
    """Return a trial's outcome with `lost` filled in, and without the obsolete probe scores."""
    values = {name: value for name, value in stored.items() if name != "probes"}
    error = values.get("error") or ""
    values.setdefault("lost", any(message in error for message in MACHINE_FAILURES))
    return values


def records(study: Study) -> None:
    """Fill in what the study's older records lack."""
    if study.description.begun_in >= RECORDS_NAME_SCORES:
        return
    for trial in study.trials:
        if trial.valid_score is None:
            trial.valid_score = trial.valid_bleu
    teacher_keys: dict[object, str] = {}
    for trial in (t for t in study.trials if t.finished and not t.error):
        with suppress(FileNotFoundError, Damaged):  # its teacher is gone, and `run` makes it again
            if trial.recipe.needs_teacher and not trial.teacher_scores:
                teacher = trial.compared, trial.sample.graph.teacher.identity
                teacher_keys[teacher] = teacher_keys.get(teacher) or _teacher_key(study, trial)
                trial.teacher_scores = teacher_keys[teacher]
            # Before format 3, a study showed any test score in its store.
            is_shown = study.description.begun_in < 3 or trial.number in study.tests
            if is_shown and trial.scores and not isinstance(study.tests.get(trial.number), dict):
                _find_tests(study, trial)
    study.tests = {number: own for number, own in study.tests.items() if isinstance(own, dict)}
    study.final = _format_1_final(study)


def _definition(stored: Values, compared: list[str]) -> Values:
    """These left out most of the keys that had their default."""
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


def _find_tests(study: Study, trial: Trial) -> None:
    """The decoder that gave the trial's validation score is preferred."""
    valid, found = [*_student_keys(study, trial, "valid")], {}
    for split in study.dataset_of(trial).test_splits:
        pairs = zip(valid, _student_keys(study, trial, split), strict=True)
        keys = dict.fromkeys(key for _, key in sorted(pairs, key=lambda p: p[0] != trial.scores))
        if key := next(filter(study.store.has, keys), None):
            found[split] = key
    if found:
        study.tests[trial.number] = found


def _student_keys(study: Study, trial: Trial, split: str) -> Iterator[str]:
    """Under each version of the decoder, and with or without the settings that have no effect."""
    graph, workspace, metric = study.graph(trial), study.workspace(trial), study.metric
    student, rescorer = graph.student, graph.scores.rescorer
    trajectory, objective = student.trajectory, student.trajectory.objective
    is_named = trajectory.schedule.trains(N) or objective.shares_batch
    for version in range(objective.decoder_version, 0, -1):
        options = {
            "decoder_version": version != 1 and version,
            "objective": not is_named and trajectory.task_n,
            "metric": metric is not BLEU and (metric.name, metric.source_digest),
        }
        for recipe in (graph.recipe, trial.recipe):
            decoding = recipe.decoding
            how = [
                *(decoding.npd, decoding.dedup),
                workspace.dataset.length_ratio(decoding.length_ratio),
                rescorer and rescorer.digest(workspace),
                *active_decoding_options(recipe).items(),
                *(option for option in options.items() if option[1]),
            ]
            yield _scores_key(study, trial, student, recipe.model.copy_mode, split, how)


def _teacher_key(study: Study, trial: Trial) -> str:
    teacher = trial.sample.graph.teacher
    given = [teacher.digest(study.workspace(trial))] if isinstance(teacher, GivenTeacher) else []
    how = "beam", trial.recipe.teacher.beam, *given
    return _scores_key(study, trial, teacher, teacher.trajectory.model.copy_mode, "valid", how)


def _scores_key(
    study: Study, trial: Trial, model: TrainedModel, copy_mode: str, split: str, how: object
) -> str:
    dataset, name = study.dataset_of(trial), model.checkpoints(study.workspace(trial)).name
    data = dataset.digests[split], dataset.bleu_tokenizer, dataset.max_length
    return f"scores/{name_of(name, copy_mode, data, how)}"


def _format_1_final(study: Study) -> Final | None:
    """There the best two trials met baselines that had the space's typical settings."""
    searched = (t for t in study.with_role(Role.SEARCH) if t.state == "complete" and t.scale == 1)
    entered = sorted(searched, key=lambda t: -(t.valid_score or 0))[:2]
    entered += study.with_role(Role.BASELINE)
    runs, seeds = {}, study.search.first_seeds
    for trial in entered:
        own = [r for r in study.trials if r.confirms == trial.number and r.state == "complete"]
        if len(own := sorted(own, key=lambda run: run.recipe.training.seed)[:seeds]) == seeds:
            runs[trial] = own
    numbers = [[run.number for run in own] for own in runs.values()]
    name = name_of(numbers, len(study.with_role(Role.SEARCH, Role.BASELINE)))
    if not (leads := study.store.read_record(f"{study.key}/verdicts/{name}")):
        return None
    winner = max(runs, key=lambda trial: fmean(run.valid_score or 0 for run in runs[trial]))
    others = [trial for trial in runs if trial is not winner]
    rivals = [trial for trial in others if trial.baseline] or others
    leads = [{"score": lead.pop("bleu")} | lead for lead in leads]
    left_out = [trial for trial in entered if trial not in runs]
    return Final(len(study.trials), winner, runs, dict(zip(rivals, leads, strict=True)), left_out)
