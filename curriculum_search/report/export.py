"""A trial as a recipe that `train` can run alone, anywhere."""

from pathlib import Path

from pydantic import ValidationError

from curriculum_search.report.verdict import best_trial, verdict
from curriculum_search.report.words import trial_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from trainers.config.yaml import as_yaml
from trainers.errors import InputError

HEADER = "Exported by curriculum-search"


def chosen_trial(study: Study, number: int | None) -> Trial:
    if number is not None and number >= len(study.trials):
        raise InputError(f"The study in {study.out} has no trial {number}. `report` lists them.")
    trial = best_trial(study, verdict(study)) if number is None else study.trials[number]
    if trial is None:
        raise InputError(
            f"No trial in {study.out} has finished. Wait for one, or name one with --trial."
        )
    return trial


def exported(study: Study, trial: Trial, scale: float = 1) -> str:
    try:
        curriculum = trial.recipe.curriculum.scaled(scale)
    except (ValidationError, ValueError, OverflowError):
        problem = (
            "gives over the limit of 4,294,967,295 steps. Give a smaller one"
            if scale > 1
            else "leaves no steps to train. Give a larger one, above 0"
        )
        raise InputError(f"--scale {scale:g} {problem}.") from None
    recipe = trial.recipe.model_copy(update={"curriculum": curriculum})
    values = recipe.pinned(study.dataset.digests)
    # `train` takes its threads from here: on CPU, the same threads give the same bits.
    values["search"] = {"cpus_per_trial": study.search.cpus_per_trial}
    values["search"] |= study.search.model_dump(include={"metric"}, exclude_defaults=True)
    comment = f"{HEADER}: trial {trial.number} of {study.description.name}, {trial_name(trial)}"
    if scale != 1:
        comment += f"\nThe curriculum has {scale:g} times the steps that it had there."
    elif trial.valid_bleu is not None:
        comment += f"\nIts valid_bleu there was {trial.valid_bleu:.2f}."
    return as_yaml(values, comment)


def write_export(path: Path, recipe: str) -> str:
    """Returns the words that say which trial it is."""
    if path.is_dir() or (
        path.is_file() and not path.read_bytes().startswith(f"# {HEADER}".encode())
    ):
        raise InputError(
            f"{path} exists, and is not an earlier export. Choose another name for -o."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(recipe, encoding="utf-8")
    return recipe.splitlines()[0].removeprefix(f"# {HEADER}: ")
