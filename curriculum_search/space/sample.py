"""One recipe of a space."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from trainers.caching import cached_property
from trainers.config.curriculum import Curriculum
from trainers.config.file import with_value
from trainers.config.recipe import Recipe
from trainers.config.registry import CURRICULUM_KEYS, SCHEDULE_KEYS, Registry, is_schedule_key
from trainers.files import content_hash
from trainers.pipeline.graph import ArtefactGraph
from trainers.training.spec import TrainingSpec

Params = dict[str, Any]
"""The value chosen for each range that has an effect, by dotted key."""
NO_SETTINGS = ("version", "data", "plugins", "start_from", "pretrain.corpora")


@dataclass(frozen=True)
class Sample:
    params: Params
    recipe: Recipe

    @cached_property
    def graph(self) -> ArtefactGraph:
        return ArtefactGraph(self.recipe)

    @property
    def training_spec(self) -> TrainingSpec:
        return self.graph.student.training_spec

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two samples that would give the same translations, however they are spelt."""
        error = self.recipe.curriculum.pacing_error
        return content_hash(self.graph.fingerprint, error) if error else self.graph.fingerprint

    @cached_property
    def settings_and_steps_fingerprint(self) -> str:
        """Equal for two samples that differ in schedule alone, at the same number of steps."""
        return self.rescheduled({}).fingerprint

    @cached_property
    def settings_fingerprint(self) -> str:
        """Equal for two samples that differ in schedule and number of steps alone."""
        return self.with_curriculum(self.recipe.curriculum.with_schedule()).fingerprint

    def rescheduled(self, schedule: dict[str, Any]) -> "Sample":
        """The same settings and steps, with a schedule made of these keys and the defaults."""
        steps = self.training_spec.steps
        return self.with_curriculum(
            self.recipe.curriculum.with_schedule(total_steps=steps, **schedule)
        )

    def with_curriculum(self, curriculum: Curriculum, **sections: Any) -> "Sample":
        """A copy with another curriculum, whose values are then among its params. An objective's
        setting that was not chosen stays out, or it would seem to set this sample apart."""
        params = {
            f"curriculum.{key}": value
            for key, value in curriculum.resolved().items()
            if key in CURRICULUM_KEYS or f"curriculum.{key}" in self.params
        }
        recipe = self.recipe.model_copy(update={"curriculum": curriculum, **sections})
        others = (key for key in self.params if not key.startswith("curriculum."))
        return Sample(params | {k: self.params[k] for k in others if recipe.has_effect(k)}, recipe)

    def overridden(self, settings: Params, registry: Registry | None = None) -> "Sample":
        """A copy with these values, by dotted key. Any schedule among them replaces its own whole,
        at the same steps unless it gives them."""
        values = self.recipe.model_dump(by_alias=True)
        if any(map(is_schedule_key, settings)):
            rest = {k: v for k, v in values["curriculum"].items() if k not in SCHEDULE_KEYS}
            steps = None if "curriculum.nat_steps" in settings else self.training_spec.steps
            values["curriculum"] = rest | {"total_steps": steps}
        for key, value in settings.items():
            values = with_value(values, key, value)
        recipe = Recipe.model_validate(values, context=registry or self.recipe.registry)
        return Sample(self.params | settings, recipe).with_curriculum(recipe.curriculum)

    def at_scale(self, scale: float) -> "Sample":
        """The compressed recipe. Its params stay those of the full length."""
        return self if scale == 1 else Sample(self.params, self.recipe.with_scaled_steps(scale))

    def shared_steps(self, other: Self) -> int:
        return self.graph.student.shared_steps(other.graph.student)

    def checkpoint_steps_needed_from(self, other: Self) -> set[int]:
        """The steps of `other` whose checkpoints this sample would go on from, or average."""
        shared = self.shared_steps(other)
        return {min(step, shared) for step in self.graph.student.averaged_steps}


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested settings, each with its dotted key."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def recipe_settings(recipe: Recipe) -> Params:
    """Return the settings of a recipe that have an effect, by dotted key."""
    left_out = NO_SETTINGS + (("teacher",) if not recipe.needs_teacher else ())
    values = flattened(recipe.resolved())
    return {k: v for k, v in values if not k.startswith(left_out) and recipe.has_effect(k)}
