"""The settings that short runs try first."""

from collections.abc import Iterator, Sequence
from itertools import product

from curriculum_search.space.sample import Params, Sample
from curriculum_search.space.space import Space
from trainers.config.effect import FINAL_K

KINDS = FINAL_K, "curriculum.objective"
"""The keys that decide how fast a model starts to learn, so that the shortest runs mislead."""
START = "curriculum.start_from_teacher"


def kinds_of(space: Space) -> Sequence[Params]:
    """Each final k that it searches and, at k = N, each objective."""
    keys = [key for key in KINDS if key in space.ranges]
    kinds: list[Params] = []
    for values in product(*(space.ranges[key].extremes for key in keys)):
        given = dict(zip(keys, values, strict=True))
        params = space.choose(lambda key, span: given.get(key, span.typical))  # noqa: B023
        if (kind := {key: params[key] for key in keys if key in params}) not in kinds:
            kinds.append(kind)
    return kinds


def first_guesses(space: Space) -> Iterator[Sample]:
    """One of each kind, from the teacher's weights if it may. Its other values are typical."""
    return filter(None, (space.sample_like(kind, {START: True}) for kind in kinds_of(space)))
