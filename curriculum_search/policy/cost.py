"""How many runs a study has, and their steps, before any are shared or stopped."""

from collections.abc import Sequence
from dataclasses import dataclass

from curriculum_search.policy.baselines import SCHEDULES, baselines
from curriculum_search.policy.promotion import first_scale, planned_runs
from curriculum_search.space.settings import FINALISTS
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


def trial_counts(space: Space) -> Counts:
    promotions = planned_runs(first_scales(space), space.search.scales)
    references, confirmations = _closing_runs(space, sample_count(space))
    return Counts(sample_count(space), sum(promotions.values()), references, len(confirmations))


def first_scales(space: Space) -> list[float]:
    samples = sample_count(space)
    return [first_scale(index, samples, space.search.scales) for index in range(samples)]


def cost_after(space: Space, first_runs: Sequence[float]) -> float:
    """What follows samples that were first run at these scales, in runs of full length."""
    promotions = planned_runs(first_runs, space.search.scales)
    references, confirmations = _closing_runs(space, len(first_runs))
    return sum(scale * runs for scale, runs in promotions.items()) + references + sum(confirmations)


def _closing_runs(space: Space, samples: int) -> tuple[int, list[float]]:
    """The most baselines, the paper's method included, and the scale of each confirmation run."""
    search, seeds = space.search, space.search.confirm_seeds
    most = len(SCHEDULES) * search.built_in_baselines + len(search.own_baselines)
    rivals = len(baselines(space.typical, space)) if space.searches_schedule_alone else most
    references = rivals + (search.built_in_baselines and seeds > 0)
    finalists = min(samples, FINALISTS)
    shorter = search.scales[:-1] * (finalists + rivals) if seeds else ()
    return references, [*[1] * (finalists + references) * seeds, *shorter]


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
