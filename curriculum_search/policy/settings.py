"""Successive halving over settings: many are trained compressed, and the best at length.

A scale's best are promoted only once all of its trials have ended, so who is promoted does not
depend on the order in which workers finish.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from curriculum_search.policy.final import ranked
from curriculum_search.policy.sampler import KINDS, kinds_of
from curriculum_search.policy.search import has_short_runs, sample_count, schedules_of, settings_of
from curriculum_search.space.settings import FINALISTS, SearchSettings
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Role, Trial

SECOND_LOOK = 1.5
"""What a later short scale may cost, against the one before it. The shortest runs rank recipes the
worst, and the next show the best few well."""


def first_scale(samples: float, scales: Sequence[float]) -> float:
    """The scale of each one's first run. So few that all would be promoted start at full length."""
    return scales[0] if samples > FINALISTS else 1


def promoted_count(runs: int, scale: float, next_scale: float) -> int:
    """As many as fit in the next scale's budget, and enough for a final."""
    budget = runs * scale * (SECOND_LOOK if next_scale < 1 else 1)
    return min(max(int(round(budget / next_scale, 6)), FINALISTS), runs)


def planned_promotions(short_runs: int, scales: Sequence[float]) -> list[float]:
    """The scale of each promoted run, if no trial fails."""
    runs, planned = short_runs, []
    for scale, next_scale in pairwise(scales):
        runs = promoted_count(runs, scale, next_scale)
        planned += [next_scale] * runs
    return planned


def due_promotions(trials: Sequence[Trial], scales: Sequence[float]) -> list[tuple[Trial, float]]:
    """The trials to train at greater length now, each with that scale."""
    searched = [trial for trial in trials if trial.role is Role.SEARCH]
    for scale, next_scale in pairwise(scales):
        if any(trial.scale == scale and not trial.finished for trial in searched):
            break
        best = ranked(searched, scale)
        if next_scale < 1:
            best = _best_of_each_kind_first(best)
        best = best[: promoted_count(len(best), scale, next_scale)]
        promoted = {trial.promotes for trial in searched if trial.scale == next_scale}
        if due := [(trial, next_scale) for trial in best if first_run(trial) not in promoted]:
            return due
    return []


def first_run(trial: Trial) -> int:
    """The number of the first trial of its sample."""
    return trial.number if trial.promotes is None else trial.promotes


def _best_of_each_kind_first(best_first: list[Trial]) -> list[Trial]:
    """An objective that starts slowly, as CTC does, looks worst in the shortest runs."""
    leaders = {tuple(map(trial.params.get, KINDS)): trial for trial in reversed(best_first)}
    return sorted(best_first, key=lambda trial: trial not in leaders.values())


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


def settings_runs(samples: int, search: SearchSettings) -> list[float]:
    """The scales of the runs that choose among so many settings."""
    scale = first_scale(samples, search.scales)
    return [scale] * samples + planned_promotions(samples * (scale < 1), search.scales)
