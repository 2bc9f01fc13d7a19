"""The samples that a search at several scales tries first."""

from collections.abc import Iterator, Sequence
from typing import Any

from curriculum_search.space.ranges import Range
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space

OBJECTIVE = "curriculum.objective"
PHASES = {f"curriculum.{phase}_{unit}" for phase in ("at", "sat") for unit in ("steps", "share")}


def objectives_of(space: Space) -> Sequence[Any]:
    """The objectives that it searches, if it searches them."""
    return space.ranges[OBJECTIVE].extremes if OBJECTIVE in space.ranges else ()


def first_guesses(space: Space) -> Iterator[Sample]:
    """For each objective, the shortest way to k = N: from the teacher's weights if allowed,
    with the shortest AT and SAT phases. Every other value is the typical one."""
    for objective in [*objectives_of(space)] or [None]:

        def pick(key: str, span: Range, objective: object = objective) -> Any:
            if key == OBJECTIVE:
                return objective
            if key == "curriculum.start_from_teacher":
                return max(span.extremes)
            return min(span.extremes, key=lambda v: v or 0) if key in PHASES else span.typical

        if sample := space.sample(space.choose(pick)):
            yield sample
