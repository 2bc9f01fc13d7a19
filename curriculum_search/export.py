"""A trial as a recipe that `train` can run alone, anywhere."""

from pathlib import Path

from pydantic import ValidationError

from curriculum_search.study import Study, Trial
from trainers.errors import InputError
from trainers.recipe_file import write_yaml

HEADER = "Exported by curriculum-search"


def export(study: Study, trial: Trial, path: Path, scale: float = 1) -> None:
    if path.is_dir() or (
        path.is_file() and not path.read_bytes().startswith(f"# {HEADER}".encode())
    ):
        raise InputError(
            f"{path} exists, and is not an earlier export. Choose another name for -o."
        )
    try:
        curriculum = trial.recipe.curriculum.scaled(scale)
    except (ValidationError, ValueError, OverflowError):
        raise InputError(
            f"--scale {scale} leaves no steps to train. Give a number above 0."
        ) from None
    values = study.dataset.pinned(trial.recipe.model_copy(update={"curriculum": curriculum}))
    # `train` takes its threads from here: on CPU, the same threads give the same bits.
    values["search"] = {"cpus_per_trial": study.search.cpus_per_trial}
    comment = f"{HEADER}: trial {trial.number} of the study {study.description.name}."
    if scale != 1:
        comment += f"\nThe curriculum has {scale:g} times the steps that it had there."
    elif trial.valid_bleu is not None:
        comment += f"\nIts valid_bleu there was {trial.valid_bleu:.2f}."
    path.parent.mkdir(parents=True, exist_ok=True)
    write_yaml(path, values, comment)
