"""One recipe of a space."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from trainers.config.recipe import Recipe
from trainers.files import name_of
from trainers.pipeline.graph import Graph
from trainers.training.trajectory import Trajectory

Params = dict[str, Any]
"""The value chosen for each range that has an effect, by dotted key."""


@dataclass(frozen=True)
class Sample:
    params: Params
    recipe: Recipe

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.recipe)

    @property
    def trajectory(self) -> Trajectory:
        return self.graph.student.trajectory

    @cached_property
    def identity(self) -> str:
        """Equal for two samples that would give the same translations, however they are spelt."""
        error = self.recipe.curriculum.pacing_error
        return name_of(self.graph.identity, error) if error else self.graph.identity

    def shared_steps(self, other: Self) -> int:
        return self.graph.student.shared_steps(other.graph.student)

    def wants_from(self, other: Self) -> set[int]:
        """The steps of `other` whose checkpoints this sample would go on from, or average."""
        shared = self.shared_steps(other)
        return {min(step, shared) for step in self.graph.student.averaged_steps}
