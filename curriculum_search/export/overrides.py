"""`export --set`: changing an exported recipe, together with the values that depend on the change.

An export spells out values that its study derived from others, such as the teacher's width and each
phase's steps. They are derived again, unless `--set` gives them too.
"""

import json
from collections.abc import Container, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from curriculum_search.export import corpus
from curriculum_search.export.teacher import (
    LAYER_KEYS,
    RATE_KEYS,
    WIDTH_KEYS,
    following_keys,
    without_following_sizes,
    without_teacher_keys,
)
from curriculum_search.plan import plan_warnings
from curriculum_search.space.sample import flattened
from curriculum_search.space.space import Space
from curriculum_search.space.starter import rate_for_width
from curriculum_search.study.display import join_names, model_size, schedule_in_words
from trainers.config.curriculum import MUTUALLY_EXCLUSIVE_KEYS
from trainers.config.file import (
    RecipeFile,
    make_paths_absolute,
    pinned_values,
    value_at,
    with_value,
)
from trainers.config.recipe import Recipe
from trainers.data.text import error_context
from trainers.external_models import resolve_start_model
from trainers.model.config import ModelConfig

TOTAL_STEPS_KEY = "curriculum.total_steps"
RECIPE_NAME = Path("The exported recipe")
"""The name by which errors refer to it, since it has no file yet."""


@dataclass(frozen=True)
class OverriddenRecipe:
    """The values of a changed export, and what to tell the user about them."""

    values: dict[str, Any]
    notes: list[str]
    """What was changed besides the keys that were set."""
    warnings: list[str]


def override_recipe(
    values: dict[str, Any],
    assignments: Sequence[str],
    scale_teacher: bool = False,
    scale_warmup: bool = False,
    data_folder: Path | None = None,
) -> OverriddenRecipe:
    """Apply `key=value` assignments to an export's values, or raise InputError. Plugins are run.

    `scale_teacher` and `scale_warmup` extend a change of the total steps to those steps. Data
    paths in the assignments start at `data_folder`, by default the current one.
    """
    return _Editor(values, assignments, data_folder or Path()).edit(scale_teacher, scale_warmup)


class _Editor:
    """One application of assignments to an export."""

    def __init__(
        self, values: dict[str, Any], assignments: Sequence[str], data_folder: Path
    ) -> None:
        self._assignments = assignments
        self._data_folder = data_folder
        self._exported = RecipeFile(RECIPE_NAME, values)
        self._requested = self._assigned(values)
        """The export with the assignments, and with no other change."""
        self._notes: list[str] = []

    def edit(self, scale_teacher: bool, scale_warmup: bool) -> OverriddenRecipe:
        """Return the changed export. `draft` is its recipe before the rates and steps follow."""
        original = Space(deepcopy(self._exported)).fixed_recipe()
        self._check_removals(original)
        values = without_teacher_keys(self._exported.values, following_keys(original))
        values = self._with_resized_schedule(values, original)
        file = self._assigned(values)
        self._remove_conflicting_lengths(file, original)
        self._remove_outdated_inputs(file)
        self._reset_objective_settings(file, original)

        draft = Space(file).fixed_recipe()
        rates = self._scaled_rates(original, draft)
        self._note_teacher(original, draft, rates)
        self._note_changes("The learning rates follow the width", rates, original, draft)
        self._update(file, rates)
        self._scale_other_steps(file, original, draft, scale_teacher, scale_warmup)

        space = Space(file)
        recipe = space.fixed_recipe()
        self._check_inputs(recipe)
        if recipe.model.architecture != original.model.architecture:
            parameters = recipe.student_model.num_parameters(space.vocab_size)
            self._notes.append(
                f"The model now has {model_size(recipe.model)}, and {parameters:,} parameters."
            )
        if recipe.schedule != original.schedule:
            self._notes.append(f"The schedule is now {schedule_in_words(recipe.curriculum)}.")
        values = _spelt_out(recipe, file)
        written = Space(RecipeFile(RECIPE_NAME, deepcopy(values)))
        warnings = [*self._warnings(original, recipe), *plan_warnings(written)]
        return OverriddenRecipe(values, self._notes, warnings)

    def _assigned(self, values: dict[str, Any]) -> RecipeFile:
        """Return a file of these values and the assignments, with absolute paths."""
        file = RecipeFile(RECIPE_NAME, deepcopy(values))
        for assignment in self._assignments:
            file.override(assignment)
        make_paths_absolute(file, self._data_folder, Path())
        return file

    def _is_set(self, key: str) -> bool:
        """Return whether an assignment gives the key a value: its own, a part's or a section's."""
        is_assigned = any(
            f"{key}.".startswith(f"{assigned}.") or assigned.startswith(f"{key}.")
            for assigned in self._requested.overridden
        )
        return is_assigned and value_at(self._requested.values, key) is not None

    def _check_removals(self, original: Recipe) -> None:
        """Raise InputError for `key=null` with an unknown key, which would pass unnoticed."""
        all_values = original.model_dump(mode="json", by_alias=True)
        known_keys = [key for key, _ in flattened(all_values)]
        for key in self._requested.overridden:
            has_value = any(
                value_at(values, key) is not None
                for values in (self._requested.values, self._exported.values, all_values)
            )
            if not has_value and key not in known_keys:
                raise self._requested.error(key, "there is no such key to remove. Check it")

    def _with_resized_schedule(self, values: dict[str, Any], original: Recipe) -> dict[str, Any]:
        """Return the values with every phase or stage scaled to the total steps that are set."""
        total = value_at(self._requested.values, TOTAL_STEPS_KEY)
        if total is None:
            # Stages in steps have no total, and a share that is set would refer to the default.
            return with_value(values, TOTAL_STEPS_KEY, original.schedule.steps)
        if type(total) is not int:
            return values  # for validation to refuse
        try:
            resized = original.curriculum.resized(total).resolved()
        except (ValidationError, OverflowError):
            return with_value(values, TOTAL_STEPS_KEY, total)
        lengths = {
            key: resized[key] for key in ("at_steps", "sat_steps", "stages") if key in resized
        }
        return values | {"curriculum": values["curriculum"] | lengths}

    def _remove_conflicting_lengths(self, file: RecipeFile, original: Recipe) -> None:
        """Remove a length that is now given in another way, such as `at_steps` by `at_share`."""
        num_stages = len(original.curriculum.stages or ())
        stage_keys = [(f"stages.{i}.steps", f"stages.{i}.share") for i in range(num_stages)]
        for names in (*MUTUALLY_EXCLUSIVE_KEYS, *stage_keys):
            keys = [f"curriculum.{name}" for name in names]
            if any(map(self._is_set, keys)):
                self._remove_unless_set(file, keys)

    def _remove_outdated_inputs(self, file: RecipeFile) -> None:
        removed = self._remove_unless_set(file, corpus.outdated_keys(self._exported, file))
        if removed:
            self._notes.append(f"Removed, as they were for the study's data: {', '.join(removed)}.")

    def _reset_objective_settings(self, file: RecipeFile, original: Recipe) -> None:
        """Remove the objective's settings that were chosen for another corpus or objective.

        Those that follow the corpus go if either changes. A new objective has its own defaults.
        """
        objective = original.curriculum.chosen_objective()
        defaults = objective.defaults()
        sized_defaults = type(objective)().sized(1).model_dump(mode="json")
        automatic = [name for name in defaults if sized_defaults[name] != defaults[name]]
        names = []
        if value_at(file.values, "curriculum.objective") != objective.name:
            settings = objective.model_dump(mode="json")
            names = [*automatic, *(name for name in defaults if settings[name] == defaults[name])]
        elif corpus.has_other_corpus(self._exported, file):
            names = automatic
        removed = self._remove_unless_set(file, [f"curriculum.{name}" for name in names])
        if removed:
            self._notes.append(f"Reset to the default: {', '.join(removed)}.")

    def _remove_unless_set(self, file: RecipeFile, keys: Sequence[str]) -> list[str]:
        """Remove from the file those of the keys that it has and that are not set. Return them."""
        removed = []
        for key in keys:
            if value_at(file.values, key) is not None and not self._is_set(key):
                file.values = with_value(file.values, key, None, keep_none=False)
                removed.append(key)
        return removed

    def _note_teacher(self, original: Recipe, draft: Recipe, rates: Container[str]) -> None:
        """Note what the teacher has inherited from the student, apart from the keys in `rates`."""
        teacher = draft.teacher.model_dump(by_alias=True, include={"model", "training"})
        values = {key: value for key, value in flattened(teacher, "teacher.") if key not in rates}
        self._note_changes("The teacher follows the student", values, original, draft)

    def _scaled_rates(self, original: Recipe, draft: Recipe) -> dict[str, float]:
        """Return each learning rate that is not set, scaled by the change in its model's width."""
        student_factor = draft.model.d_model / original.model.d_model
        teacher_factor = draft.teacher.model.d_model / original.teacher.model.d_model
        has_same_width = draft.teacher.model.d_model == draft.model.d_model
        following = following_keys(original) if has_same_width else set()
        factors = dict.fromkeys(RATE_KEYS, student_factor)
        for key in RATE_KEYS:
            if not (key in following and self._is_set(key)):
                factors[f"teacher.{key}"] = teacher_factor
        if draft.pretrain and draft.pretrain.learning_rate:
            factors["pretrain.learning_rate"] = student_factor
        rates = {}
        for key, factor in factors.items():
            # The draft's teacher has the student's rates, which may be for another width.
            values = self._requested.values if key.startswith("teacher.") else draft.resolved()
            rate = value_at(values, key)
            if rate is not None and not self._is_set(key):
                scaled_rate = float(f"{rate_for_width(key, rate, factor):.3g}")
                rates[key] = rate if factor == 1 else scaled_rate
        return rates

    def _scale_other_steps(
        self, file: RecipeFile, original: Recipe, draft: Recipe, teacher: bool, warmup: bool
    ) -> None:
        """Scale the teacher's steps and the warm-up like the total, as far as that is asked for."""
        if not self._is_set(TOTAL_STEPS_KEY):
            return
        factor = draft.schedule.steps / original.schedule.steps
        is_scaled = {
            "teacher.steps": teacher,
            "training.warmup_steps": warmup,
            "teacher.training.warmup_steps": teacher and warmup,
        }
        exported = original.resolved()
        steps = {
            key: max(round(value_at(exported, key) * factor), 1)
            for key in is_scaled
            if is_scaled[key] and not self._is_set(key)
        }
        self._note_changes("Scaled like the total steps", steps, original, draft)
        # Written out, or the teacher would follow the student's scaled warm-up.
        teacher_warmup = {"teacher.training.warmup_steps": draft.teacher.training.warmup_steps}
        self._update(file, teacher_warmup | steps)

    @staticmethod
    def _update(file: RecipeFile, values: dict[str, Any]) -> None:
        for key, value in values.items():
            file.values = with_value(file.values, key, value)

    def _note_changes(
        self, reason: str, values: dict[str, Any], original: Recipe, draft: Recipe
    ) -> None:
        """Add a note of those new values, by dotted key, that are not set and that matter."""
        old_values = original.resolved()
        trains_teacher = _trains_teacher(draft) or draft.pretraining_batches
        changes = [
            f"{key} {json.dumps(value_at(old_values, key))} → {json.dumps(value)}"
            for key, value in values.items()
            if value != value_at(old_values, key)
            and not self._is_set(key)
            and draft.has_effect(key)
            and (trains_teacher or not key.startswith("teacher."))
        ]
        if changes:
            self._notes.append(f"{reason}: {', '.join(changes)}.")

    def _check_inputs(self, recipe: Recipe) -> None:
        """Raise InputError if the files of `data` or of `start_from` cannot serve the recipe."""
        if any(map(self._is_set, (*corpus.LANGUAGE_KEYS, *corpus.SPLIT_KEYS))):
            corpus.check_corpora_exist(recipe)
        with error_context("start_from"):
            resolve_start_model([recipe])

    def _warnings(self, original: Recipe, recipe: Recipe) -> Iterator[str]:
        """Yield the assignments that change nothing, and the values that may no longer fit."""
        for key in dict.fromkeys(self._requested.overridden):
            is_met_total = key == TOTAL_STEPS_KEY and (
                recipe.curriculum.total_steps == recipe.schedule.steps
            )
            if self._is_set(key) and not recipe.has_effect(key) and not is_met_total:
                yield f"{key} has no effect in this recipe."
        is_wider = recipe.model.d_model > original.model.d_model
        if is_wider and not self._is_set("model.d_hidden"):
            yield (
                f"model.d_hidden is still {recipe.model.d_hidden}. Set it to widen the "
                "feed-forward layers too."
            )
        yield from self._teacher_warnings(original, recipe)
        if corpus.has_other_corpus(self._exported, self._requested):
            values = recipe.resolved()
            kept = [
                key
                for key in corpus.REUSABLE_KEYS
                if value_at(values, key) and not self._is_set(key)
            ]
            if kept:
                yield (
                    f"The corpus is new, but the recipe keeps {join_names(kept, 'and')}. "
                    "Set any that does not suit it, or remove it with --set KEY=null."
                )

    def _teacher_warnings(self, original: Recipe, recipe: Recipe) -> Iterator[str]:
        """Yield the ways in which the teacher has not grown with the student."""
        teacher = recipe.teacher
        has_grown = _layer_weights(recipe.model) > _layer_weights(original.model)
        if has_grown and recipe.needs_teacher and teacher.path and not self._is_set("teacher.path"):
            yield (
                f"The teacher is still {teacher.path}. To train one of the student's size, add "
                "--set teacher.path=null."
            )
        if not _trains_teacher(recipe):
            return
        is_smaller = _layer_weights(teacher.model) < _layer_weights(recipe.model)
        is_size_set = any(self._is_set(f"teacher.{key}") for key in (*WIDTH_KEYS, *LAYER_KEYS))
        if has_grown and is_smaller and not is_size_set:
            yield (
                "The study set the teacher's size apart, and it is smaller than the student: "
                f"{model_size(teacher.model)}. To give it the student's model, add "
                "--set teacher.model=null."
            )
        is_longer = recipe.schedule.steps > original.schedule.steps
        has_same_steps = teacher.steps == original.teacher.steps
        if is_longer and has_same_steps and not self._is_set("teacher.steps"):
            yield (
                f"The teacher still trains for {teacher.steps:,} steps. To lengthen it too, set "
                "teacher.steps or add --scale-teacher."
            )


def _trains_teacher(recipe: Recipe) -> bool:
    return recipe.needs_teacher and not recipe.teacher.path


def _layer_weights(model: ModelConfig) -> int:
    """Return the number of parameters in a model's layers."""
    return model.model_copy(update={"length_predictor": False}).num_parameters(vocab_size=0)


def _spelt_out(recipe: Recipe, file: RecipeFile) -> dict[str, Any]:
    """Return the values to export for the recipe of a file."""
    values = without_following_sizes(pinned_values(recipe, recipe.data_settings.digests), recipe)
    # No corpus has been read, so an objective's settings that follow it stay automatic.
    given = recipe.curriculum.model_extra or {}
    defaults = recipe.curriculum.chosen_objective().defaults()
    values["curriculum"] |= {name: given.get(name, default) for name, default in defaults.items()}
    return values | {"search": file.values.get("search") or {}}
