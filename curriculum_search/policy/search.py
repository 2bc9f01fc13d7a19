"""Settings first, then schedules.

A short run punishes every step that is not spent at the final k, so it cannot judge a schedule.
Short runs therefore compare settings alone, all on one schedule. Schedules are then compared at
full length, with the best settings.
"""

from functools import lru_cache

from curriculum_search.policy.baselines import baselines, opens_with_baselines
from curriculum_search.space.sample import Params
from curriculum_search.space.space import Space

PHASES = {f"curriculum.{phase}_{unit}" for phase in ("at", "sat") for unit in ("steps", "share")}


def has_short_runs(space: Space) -> bool:
    return len(space.search.scales) > 1 and bool(space.settings_keys)


def has_first_phase_alone(space: Space) -> bool:
    """Whether short runs choose its settings, and there are no schedules to search afterwards."""
    return has_short_runs(space) and not space.schedule_keys


@lru_cache(8)
def settings_of(space: Space) -> Space:
    """The samples that have the shortest AT and SAT phases, and an otherwise typical schedule."""
    typical = _values(space, space.schedule_keys, space.typical.params)
    shortest = {k: min(space.ranges[k].extremes, key=lambda v: v or 0) for k in PHASES & {*typical}}
    is_sensible = space.sample_like(shortest, space.typical.params)
    return space.narrowed(typical | shortest if is_sensible else typical) if typical else space


def schedules_of(space: Space, settings: Params) -> Space:
    """The samples that have these settings."""
    return space.narrowed(_values(space, space.settings_keys, settings))


def _values(space: Space, keys: list[str], params: Params) -> Params:
    return {key: params.get(key, space.ranges[key].typical) for key in keys}


def sample_count(space: Space) -> int:
    """`search.trials`, unless the space has fewer samples that are not baselines."""
    if not space.size:
        return space.search.trials
    first = baselines(space.typical, space).values() if opens_with_baselines(space) else ()
    taken = {sample.identity for sample in first}
    return min(
        space.search.trials, sum(sample.identity not in taken for sample in space.distinct_samples)
    )
