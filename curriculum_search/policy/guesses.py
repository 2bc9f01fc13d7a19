"""The samples that a search tries first, and the choices that it has not tried."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from curriculum_search.policy.baselines import PAPER_METHOD
from curriculum_search.space.ranges import Choice
from curriculum_search.space.sample import Params, Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Trial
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
        if (kind := _kind(params)) not in kinds:
            kinds.append(kind)
    return kinds


def first_guesses(space: Space) -> Iterator[Sample]:
    """Yield one sample of each kind, from the teacher's weights if the space allows that.

    Its other values are the typical ones, unless those are invalid for the kind.
    """
    for kind in kinds_of(space):
        sample = space.sample_like(kind, {START: True})
        if sample is None:
            sample = next((s for s in space.distinct_samples if _kind(s.params) == kind), None)
        if sample is not None:
            yield sample


def untried_guesses(guesses: Sequence[Sample], trials: Sequence[Trial]) -> list[Sample]:
    """Return the guesses of the kinds that none of the trials has."""
    kinds = [_kind(trial.params) for trial in trials]
    return [guess for guess in guesses if _kind(guess.params) not in kinds]


def untried_choices(space: Space, trials: Sequence[Trial]) -> dict[str, list[Any]]:
    """Return, by key, the values of `choice` ranges that a valid sample has and no trial had."""
    tried = [t for t in trials if t.role != "confirmation" and t.baseline != PAPER_METHOD]
    samples = [trial.sample if trial.scale == 1 else space.sample(trial.params) for trial in tried]
    identities = {sample.identity for sample in samples if sample}
    remaining = [sample for sample in space.distinct_samples if sample.identity not in identities]
    untried: dict[str, list[Any]] = {}
    for key in space.varying:
        span = space.ranges[key]
        if not isinstance(span, Choice):
            continue
        used = [trial.params[key] for trial in tried if key in trial.params]
        available = [sample.params[key] for sample in remaining if key in sample.params]
        values = [value for value in span.choice if value in available and value not in used]
        if values:
            untried[key] = values
    return untried


def _kind(params: Params) -> Params:
    return {key: params[key] for key in KINDS if key in params}
