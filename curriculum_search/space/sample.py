"""A sample: one point of a search space, with the training recipe that it gives.

A recipe's *schedule* says which k (tokens decoded in parallel) is trained at which step. Its other
hyperparameters are its *settings*.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from trainers.caching import cached_property
from trainers.config.curriculum import Curriculum
from trainers.config.effect import SECTION_CHOICE
from trainers.config.file import with_value
from trainers.config.recipe import Recipe
from trainers.config.registry import CURRICULUM_KEYS, SCHEDULE_KEYS, Registry, is_schedule_key
from trainers.files import content_hash
from trainers.pipeline.graph import ArtefactGraph
from trainers.training.spec import TrainingSpec

Params = dict[str, Any]
"""The value chosen for each range that has an effect, by dotted key."""
NON_SETTING_KEYS = ("version", "data", "plugins", "start_from", "pretrain.corpora")
"""The keys of a recipe that are no hyperparameters: its format version and its inputs."""


@dataclass(frozen=True)
class Sample:
    """The values chosen for a space's ranges, and the complete recipe that they give."""

    params: Params
    recipe: Recipe

    @cached_property
    def graph(self) -> ArtefactGraph:
        """The artefacts that the recipe needs, such as the teacher, the student and its scores."""
        return ArtefactGraph(self.recipe)

    @property
    def training_spec(self) -> TrainingSpec:
        """The specification of the student's training run."""
        return self.graph.student.training_spec

    @cached_property
    def fingerprint(self) -> str:
        """A hash shared by samples that give the same translations, however they are written."""
        error = self.recipe.curriculum.pacing_error
        return content_hash(self.graph.fingerprint, error) if error else self.graph.fingerprint

    @property
    def weights_fingerprint(self) -> str:
        """A hash shared by samples that train the same student, however they decode it."""
        return self.graph.student.fingerprint

    @cached_property
    def effective_settings(self) -> Params:
        """The recipe's hyperparameters that have an effect, by dotted key."""
        return recipe_settings(self.recipe)

    @cached_property
    def settings_and_steps_fingerprint(self) -> str:
        """A hash shared by samples that differ only in schedule, at the same number of steps."""
        return self.rescheduled({}).fingerprint

    @cached_property
    def settings_fingerprint(self) -> str:
        """A hash shared by samples that differ only in schedule and number of steps."""
        return self.with_curriculum(self.recipe.curriculum.with_schedule()).fingerprint

    def rescheduled(self, schedule: dict[str, Any]) -> "Sample":
        """Return a copy with the same steps, and a schedule made of these keys and the defaults."""
        steps = self.training_spec.steps
        return self.with_curriculum(
            self.recipe.curriculum.with_schedule(total_steps=steps, **schedule)
        )

    def with_curriculum(self, curriculum: Curriculum, **sections: Any) -> "Sample":
        """Return a copy with another curriculum and `sections`, and with params to match.

        The curriculum's values become params. An objective's setting that was not sampled is
        omitted, or it would appear to distinguish this sample from others.
        """
        curriculum_params = {
            f"curriculum.{key}": value
            for key, value in curriculum.resolved().items()
            if key in CURRICULUM_KEYS or f"curriculum.{key}" in self.params
        }
        recipe = self.recipe.model_copy(update={"curriculum": curriculum, **sections})
        other_params = {
            key: value
            for key, value in self.params.items()
            if not key.startswith("curriculum.") and recipe.has_effect(key)
        }
        return Sample(curriculum_params | other_params, recipe)

    def overridden(self, overrides: Params, registry: Registry | None = None) -> "Sample":
        """Return a copy with `overrides` applied, by dotted key.

        Any schedule key among them resets the rest of the schedule to its defaults. The number of
        steps is kept unless the overrides give it.
        """
        values = self.recipe.model_dump(by_alias=True)
        if any(map(is_schedule_key, overrides)):
            non_schedule = {
                key: value
                for key, value in values["curriculum"].items()
                if key not in SCHEDULE_KEYS
            }
            steps = None if "curriculum.nat_steps" in overrides else self.training_spec.steps
            values["curriculum"] = non_schedule | {"total_steps": steps}
        for key, value in overrides.items():
            values = with_value(values, key, value)
        recipe = Recipe.model_validate(values, context=registry or self.recipe.registry)
        return Sample(self.params | overrides, recipe).with_curriculum(recipe.curriculum)

    def at_scale(self, scale: float) -> "Sample":
        """Return a copy that trains for `scale` of the steps. Its params stay at full length."""
        return self if scale == 1 else Sample(self.params, self.recipe.with_scaled_steps(scale))

    def shared_steps(self, other: Self) -> int:
        """Return the number of initial steps in which the two students train identically."""
        return self.graph.student.shared_steps(other.graph.student)

    def checkpoint_steps_needed_from(self, other: Self) -> set[int]:
        """Return the steps of `other` whose checkpoints this sample resumes from or averages."""
        shared = self.shared_steps(other)
        return {min(step, shared) for step in self.graph.student.averaged_steps}


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested settings, each with its dotted key."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def expanded(params: Params) -> Params:
    """Return params in which each section's chosen alternative is replaced with its own keys."""
    values: Params = {}
    for key, value in params.items():
        section, _, name = key.partition(".")
        if name == SECTION_CHOICE and isinstance(value, dict):
            values.update(flattened(value, f"{section}."))
        else:
            values[key] = value
    return values


def recipe_settings(recipe: Recipe) -> Params:
    """Return the hyperparameters of a recipe that have an effect, by dotted key."""
    excluded = NON_SETTING_KEYS if recipe.needs_teacher else (*NON_SETTING_KEYS, "teacher")
    return {
        key: value
        for key, value in flattened(recipe.resolved())
        if not key.startswith(excluded) and recipe.has_effect(key)
    }
