"""The samples that a search at several scales tries first."""

from collections.abc import Iterator
from typing import Any

from curriculum_search.space.ranges import Range
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space

PHASES = {f"curriculum.{phase}_{unit}" for phase in ("at", "sat") for unit in ("steps", "share")}


def first_guesses(space: Space) -> Iterator[Sample]:
    """For each objective, the shortest way to k = N: from the teacher's weights if allowed,
    with the shortest AT and SAT phases. Every other value is the typical one."""
    objectives = space.ranges.get("curriculum.objective")
    for objective in objectives.extremes if objectives else [None]:

        def pick(key: str, span: Range, objective: object = objective) -> Any:
            if key == "curriculum.objective":
                return objective
            if key == "curriculum.start_from_teacher":
                return max(span.extremes)
            return min(span.extremes, key=lambda v: v or 0) if key in PHASES else span.typical

        if sample := space.sample(space.choose(pick)):
            yield sample
