"""How many runs a study has, and their steps, before any are shared or stopped."""

from bisect import bisect_right
from dataclasses import dataclass

from curriculum_search.policy.baselines import SCHEDULES, baselines
from curriculum_search.policy.guesses import kinds_of
from curriculum_search.policy.phases import has_short_runs, schedules_of, settings_of
from curriculum_search.policy.promotion import first_scale, planned_promotions
from curriculum_search.space.settings import SearchSettings
from curriculum_search.space.space import Space


@dataclass(frozen=True)
class Counts:
    search: int
    promotions: int
    baselines: int
    confirmations: int

    @property
    def total(self) -> int:
        return self.search + self.promotions + self.baselines + self.confirmations


def trial_counts(space: Space, seeds: int | None = None) -> Counts:
    """With a final that goes on to so many fresh seeds, or else to the most that it may."""
    search, samples, short = space.search, sample_count(space), settings_count(space)
    most = len(SCHEDULES) * search.built_in_baselines + len(search.own_baselines)
    rivals = len(baselines(space.typical, space)) if space.searches_schedule_alone else most
    return Counts(
        samples,
        len(settings_runs(short, search)) - short,
        reference_count(search, rivals),
        confirmation_count(search, samples, rivals, seeds or search.looks[-1]),
    )


def run_scales(space: Space, seeds: int | None = None) -> list[float]:
    """The scale of each of those runs."""
    first = settings_runs(settings_count(space), space.search)
    return first + [1] * (trial_counts(space, seeds).total - len(first))


def settings_runs(samples: int, search: SearchSettings) -> list[float]:
    """The scales of the runs that choose among so many settings."""
    scale = first_scale(samples, search.scales)
    return [scale] * samples + planned_promotions(samples * (scale < 1), search.scales)


def settings_count(space: Space) -> int:
    """Return how many of the samples compare settings.

    They cost no more than the schedules after them, but each final k and objective gets one.
    """
    if not has_short_runs(space):
        return 0
    samples = sample_count(space)
    most = min(settings_of(space).size or samples, samples)
    if not space.schedule_keys:
        return most

    def with_as_many_schedules(count: int) -> float:
        return count + sum(settings_runs(count, space.search))

    fitting = bisect_right(range(1, most + 1), float(samples), key=with_as_many_schedules)
    schedules = schedules_of(space, space.typical.params).size or samples
    return max(fitting, min(samples - schedules, most), min(len(kinds_of(space)), most))


def reference_count(search: SearchSettings, rivals: int) -> int:
    """So many baselines, and the paper's method."""
    return rivals + bool(search.built_in_baselines and search.confirm_seeds)


def confirmation_count(search: SearchSettings, samples: int, rivals: int, seeds: int) -> int:
    """Past the first look, only the leader and those that it is measured against go on."""
    finalists, references = min(samples, search.finalists), reference_count(search, rivals)
    going_on = references + (1 if rivals else finalists)
    return (finalists + references) * search.first_seeds + going_on * (seeds - search.first_seeds)


def reserved_seeds(search: SearchSettings) -> int:
    """A budget keeps room for a second look. Any later ones get what is left."""
    return search.looks[:2][-1]


def sample_count(space: Space) -> int:
    """`search.trials`, unless the space has fewer samples that are not baselines."""
    if not space.size:
        return space.search.trials
    first = baselines(space.typical, space).values() if opens_with_baselines(space) else ()
    taken = {sample.identity for sample in first}
    return min(
        space.search.trials, sum(sample.identity not in taken for sample in space.distinct_samples)
    )


def opens_with_baselines(space: Space) -> bool:
    """They take the best trial's settings, which are known at once if only the schedule varies."""
    return space.search.has_baselines and space.searches_schedule_alone
