"""How many runs a study has, and their steps, before any are shared or stopped."""

from dataclasses import dataclass

from curriculum_search.policy.baselines import SCHEDULES, baselines
from curriculum_search.policy.final import confirmation_count, reference_count
from curriculum_search.policy.search import sample_count
from curriculum_search.policy.settings import settings_count, settings_runs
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
