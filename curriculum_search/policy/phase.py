"""A trial that a policy asks for."""

from dataclasses import dataclass

from curriculum_search.space.sample import Sample
from curriculum_search.study.trial import Role, Trial


@dataclass(frozen=True)
class Proposal:
    """`Trial` explains the fields."""

    role: Role
    sample: Sample
    """The sample at full length."""
    scale: float = 1
    baseline: str | None = None
    confirms: int | None = None
    promotes: int | None = None
    derived_from: str | None = None
    compared: str | None = None

    def as_trial(self, number: int) -> Trial:
        fields = {name: value for name, value in vars(self).items() if name != "sample"}
        recipe = self.sample.at_scale(self.scale).recipe
        return Trial(number, params=self.sample.params, recipe=recipe, **fields)
