"""The samples that a space spells out: its first guesses, and its own baselines."""

from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from curriculum_search.space.definition import flattened
from curriculum_search.space.sample import Sample
from trainers.config.file import suggestion
from trainers.config.recipe import Recipe

if TYPE_CHECKING:
    from curriculum_search.space.space import Space

SHARED = {"data", "plugins", "search", "training.seed", "pretrain.corpora"}
SHARED |= {"teacher.path", "teacher.prompt"}
"""What a baseline has in common with the trials that it is compared with."""


def first_samples(space: "Space") -> list[Sample]:
    """Those of `search.start_with`. A range that one leaves out has its typical value."""
    listed = enumerate(space.search.start_with)
    return [_first_sample(space, f"search.start_with.{place}", own) for place, own in listed]


def check_baselines(space: "Space") -> None:
    for name, settings in space.search.own_baselines.items():
        under, values = ["search", "baselines", name], dict(flattened(settings))
        for key in values:
            if any(f"{key}.".startswith(f"{shared}.") for shared in SHARED):
                problem = "a baseline shares this with the trials. Remove it, or use `compare`"
                raise space.file.error(".".join([*under, key]), problem)
        try:
            space.typical.overridden(values).at_scale(space.search.scales[0])
        except ValidationError as error:
            raise space.file.explain(error.errors(), Recipe, under) from None


def _first_sample(space: "Space", place: str, settings: dict[str, Any]) -> Sample:
    values = dict(flattened(settings))
    for key, value in values.items():
        if key not in space.ranges:
            remedy = suggestion(key, space.ranges) if space.ranges else "Remove it"
            raise space.file.error(f"{place}.{key}", f"this is not one of the ranges. {remedy}")
        if not space.ranges[key].matches(value):
            raise space.file.error(f"{place}.{key}", "this is outside its range. Widen the range")
    if not (sample := space.sample_like(values)):
        raise space.file.error(place, "these values make no sense together. Change one")
    return sample
