"""A trial's settings, whether they were searched or fixed."""

from curriculum_search.space.definition import flattened
from curriculum_search.space.sample import Params
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from trainers.config.file import with_value
from trainers.config.recipe import Recipe
from trainers.config.registry import SCHEDULE_KEYS

NO_SETTINGS = ("version", "data", "plugins", "start_from", "pretrain.corpora")


def settings(study: Study, trial: Trial) -> Params:
    """All that have an effect, by dotted key. As in its params, steps are those of full length."""
    return recipe_settings(_at_full_length(study, trial)) | trial.params


def recipe_settings(recipe: Recipe) -> Params:
    left_out = NO_SETTINGS + (("teacher",) if not recipe.needs_teacher else ())
    values = flattened(recipe.resolved())
    return {k: v for k, v in values if not k.startswith(left_out) and recipe.has_effect(k)}


def as_written(study: Study, trial: Trial) -> Params:
    """The values that its space gave it, with none filled in."""
    description = study.description
    fixed = {k: v for k, v in description.definition.items() if k not in description.searched}
    return fixed | trial.params


def _at_full_length(study: Study, trial: Trial) -> Recipe:
    """Compressing rounds the steps, so they are taken from the space."""
    recipe = trial.recipe
    if trial.scale == 1:
        return recipe
    if trial.confirms is not None:
        return study.trials[trial.confirms].recipe
    written = as_written(study, trial)
    keys = {f"curriculum.{name}": name for name in SCHEDULE_KEYS}
    schedule = {n: written[k] for k, n in keys.items() if k in written and recipe.has_effect(k)}
    for key in (key for key in trial.params if key.startswith("curriculum.stages.")):
        schedule = with_value(schedule, key.removeprefix("curriculum."), trial.params[key])
    training = recipe.training.model_copy(update={"warmup_steps": written["training.warmup_steps"]})
    curriculum = recipe.curriculum.rescheduled(**schedule)
    return recipe.model_copy(update={"curriculum": curriculum, "training": training})
