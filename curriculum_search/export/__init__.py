"""Exporting a trial as a recipe: a YAML configuration that `train` can run without the study."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from pydantic import ValidationError

from curriculum_search.export.overrides import RECIPE_NAME, TOTAL_STEPS_KEY, override_recipe
from curriculum_search.export.teacher import without_following_sizes
from curriculum_search.formatting import format_count
from curriculum_search.output import YAML_COMMENT, OutputFile, save_outputs
from curriculum_search.study.display import (
    join_names,
    metric_name,
    state_label,
    trial_name,
    trials_by_number,
)
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.front import Front
from curriculum_search.verdict.verdict import best_trial, final_result
from trainers.config.file import RecipeFile, pinned_values
from trainers.config.yaml import dump_yaml
from trainers.errors import InputError

HEADER = "Exported by curriculum-search"
WARNING_PREFIX = "Warning: "


def trial_to_export(study: Study, number: int | None) -> Trial:
    """Return the trial with this number or, for None, the study's best trial."""
    if number is not None and number >= len(study.trials):
        raise InputError(f"The study in {study.out} has no trial {number}. `report` lists them.")
    trial = best_trial(study, final_result(study)) if number is None else study.trials[number]
    if trial is None:
        raise InputError(
            f"No trial in {study.out} has finished. Wait for one, or name one with --trial."
        )
    return trial


def best_trial_within(study: Study, max_latency_ms: float) -> Trial:
    """Return the best trial of the study's front that translates a sentence within the limit."""
    front = Front.of(study)
    if front is None:
        raise InputError(
            f"The study in {study.out} has no timed model. Search with --set search.cost=latency."
        )
    trial = front.best_within(max_latency_ms)
    if trial is None:
        least_ms = min(trial.cost_ms() for trial in front.scores)
        raise InputError(
            f"No model of the front is within {max_latency_ms:g} ms. The fastest takes "
            f"{least_ms:.4g} ms."
        )
    return trial


def export_warnings(study: Study, number: int | None) -> list[str]:
    """Return the reasons to doubt the export of trial `number`, or with None, of the best trial."""
    if number is not None:
        trial = study.trials[number]
        if trial.state == "complete":
            return []
        return [
            f"Trial {number} is not complete ({state_label(trial)}), so its recipe has no score."
        ]
    warnings = []
    lost_runs = [trial for trial in study.trials if trial.lost]
    if lost_runs:
        warnings.append(
            f"The machine failed on {trials_by_number(lost_runs)}, so the best trial may yet "
            "change. Running the study again retries every lost run."
        )
    num_unfinished = sum(not trial.finished for trial in study.trials)
    if num_unfinished:
        warnings.append(
            f"The study has {format_count(num_unfinished, 'unfinished run')}, so this is only the "
            "best trial so far. Export again once the study has ended."
        )
    elif study.search.initial_seed_count and final_result(study) is None:
        warnings.append("The study has no verdict, so this trial was chosen on one seed's score.")
    return warnings


def export_recipe(
    study: Study,
    trial: Trial,
    scale: float = 1,
    teacher: bool = False,
    warmup: bool = False,
    warnings: Sequence[str] = (),
) -> str:
    """Return the trial's recipe as YAML, with any `warnings` in its opening comment.

    The curriculum's steps are multiplied by `scale`. `teacher` and `warmup` say whether the
    teacher's steps and the learning-rate warm-up are too.
    """
    recipe = trial.recipe
    try:
        scaled_sections: dict[str, object] = {"curriculum": recipe.curriculum.scaled(scale)}
        if teacher:
            scaled_sections["teacher"] = recipe.teacher.scaled(scale, warmup)
        if warmup:
            scaled_sections["training"] = recipe.training.scaled(scale)
    except (ValidationError, ValueError, OverflowError):
        problem = (
            "gives over the limit of 4,294,967,295 steps. Give a smaller one"
            if scale > 1
            else "leaves no steps to train. Give a larger one, above 0"
        )
        raise InputError(f"--scale {scale:g} {problem}.") from None
    values = pinned_values(
        recipe.model_copy(update=scaled_sections), study.dataset_of(trial).digests
    )
    values = without_following_sizes(values, recipe)
    # `train` takes its threads from here: on CPU, the same threads give the same bits.
    values["search"] = {"cpus_per_trial": study.search.cpus_per_trial}
    values["search"] |= study.search.model_dump(include={"metric"}, exclude_defaults=True)
    comment = f"{HEADER}: trial {trial.number} of {study.description.name}, {trial_name(trial)}"
    if scale != 1:
        comment += f"\n{_scale_note(scale, teacher, warmup)}"
    elif trial.valid_score is not None:
        score = f"{trial.valid_score:.2f} {metric_name(study.metric)}"
        comment += f"\nIt scored {score} there, on the validation set and on this recipe's seed."
    if trial.latency_ms:
        comment += f"\nIts time for a sentence was {trial.latency_ms:.3g} ms."
    comment += "".join(f"\n{WARNING_PREFIX}{warning}" for warning in warnings)
    return dump_yaml(values, comment)


def override_export(
    recipe_yaml: str,
    assignments: Sequence[str],
    scale: float = 1,
    teacher: bool = False,
    warmup: bool = False,
    data_folder: Path | None = None,
) -> tuple[str, list[str]]:
    """Return an export with `key=value` assignments applied, and notes on what else has changed.

    It needs no study, so the export may come from a cluster. `scale`, `teacher` and `warmup` are
    those that `export_recipe` had. The trial's score and time no longer apply, and are left out.
    """
    keys = [assignment.partition("=")[0].strip() for assignment in assignments]
    if scale != 1 and TOTAL_STEPS_KEY in keys:
        raise InputError(f"--scale and --set {TOTAL_STEPS_KEY} each give the steps. Give one.")
    file = RecipeFile.parse(recipe_yaml.encode(), RECIPE_NAME)
    changed = override_recipe(file.values, assignments, teacher, warmup, data_folder)
    lines = [
        f"{HEADER}: a changed copy of {_trial_description(recipe_yaml)}",
        *([_scale_note(scale, teacher, warmup)] if scale != 1 else []),
        f"It has not been trained with these changes: {', '.join(assignments)}",
        *changed.notes,
        *parse_export_warnings(recipe_yaml),
        *(f"{WARNING_PREFIX}{warning}" for warning in changed.warnings),
    ]
    return dump_yaml(changed.values, "\n".join(lines)), changed.notes


def _scale_note(scale: float, teacher: bool, warmup: bool) -> str:
    scaled_parts = {"the curriculum": True, "the teacher": teacher, "the warm-up": warmup}
    parts = join_names([name for name, is_scaled in scaled_parts.items() if is_scaled], "and")
    return f"The steps of {parts} are {scale:g} times what they were there."


def parse_export_warnings(recipe_yaml: str) -> list[str]:
    """Return the warnings in the opening comment of an export, which a cluster may have written."""
    comment = takewhile(lambda line: line.startswith("# "), recipe_yaml.splitlines())
    return [line.removeprefix("# ") for line in comment if line.startswith(f"# {WARNING_PREFIX}")]


def write_export(path: Path, recipe_yaml: str) -> str:
    """Write an exported recipe, and return its header's description of the trial."""
    save_outputs([OutputFile(path, recipe_yaml.encode(), YAML_COMMENT)])
    return _trial_description(recipe_yaml)


def _trial_description(recipe_yaml: str) -> str:
    return recipe_yaml.splitlines()[0].removeprefix(f"# {HEADER}: ")
