"""Which of a teacher's settings follow its student's, and so can be left out of an export.

A study records values, and not how its file gave them. So a setting follows if the two models have
the same value. Settings that must suit each other follow only as a group.
"""

from collections.abc import Iterable
from typing import Any

from trainers.config.file import with_value
from trainers.config.recipe import DEPTH_KEYS, STUDENT_ONLY_KEYS, Recipe

WIDTH_KEYS = ("model.d_model", "model.d_hidden", "model.heads")
LAYER_KEYS = tuple(f"model.{name}" for name in ("layers", *DEPTH_KEYS))
SIZE_KEYS = (*WIDTH_KEYS, *LAYER_KEYS, "training.batch_tokens", "training.accumulation")
RATE_KEYS = ("training.learning_rate", "training.muon_rate")


def following_keys(recipe: Recipe) -> set[str]:
    """Return the dotted keys of `model` and `training` in which the teacher follows the student."""
    keys = set()
    for section in ("model", "training"):
        student = getattr(recipe, section).model_dump(by_alias=True)
        teacher = getattr(recipe.teacher, section).model_dump(by_alias=True)
        keys |= {
            f"{section}.{name}"
            for name, value in teacher.items()
            if value == student[name] and name not in STUDENT_ONLY_KEYS
        }
    if not keys.issuperset(WIDTH_KEYS):
        keys -= {*WIDTH_KEYS, *RATE_KEYS}
    if recipe.teacher.model.depths == recipe.model.depths:
        return keys | {*LAYER_KEYS}
    return keys - {*LAYER_KEYS}


def without_teacher_keys(values: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Return a recipe's values without these keys under `teacher`, which then has the student's."""
    for key in keys:
        values = with_value(values, f"teacher.{key}", None, keep_none=False)
    return values


def without_following_sizes(values: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Return the `values` of a recipe, so that an edit of the student's size changes both models.

    Under `start_from` the sizes stay, since omitted ones would come from that model folder.
    """
    if recipe.start_from:
        return values
    return without_teacher_keys(values, following_keys(recipe).intersection(SIZE_KEYS))
