"""The settings phase: successive halving (Jamieson and Talwalkar, 2016) over all but the schedule.

A sample is one recipe of a search space, and its settings are its values other than the curriculum
schedule. Each rung trains samples for a fraction of their steps, called its scale, and promotes the
best to the next. A rung promotes only once all of its trials have ended, so the result does not
depend on the order in which workers finish.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from curriculum_search.policy.phase import (
    Proposal,
    TrialBudget,
    Trials,
    candidate_trials,
    full_length_sample,
    ranked_trials,
    sampled_trials,
    tried_fingerprints,
)
from curriculum_search.policy.sampler import KIND_KEYS, Sampler, kinds_of, untried_guesses
from curriculum_search.policy.search import (
    SearchPhase,
    has_short_runs,
    sample_count,
    schedule_subspace,
    searches_settings_alone,
    settings_subspace,
)
from curriculum_search.space.sample import Sample
from curriculum_search.space.settings import DEFAULT_FINALISTS, SearchSettings
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Role, Trial

SHORT_SCALE_COST_RATIO = 1.5
"""A middle rung's total steps, relative to the rung before it. The shortest runs rank recipes least
reliably, while the next rung separates the best few well."""


class SettingsPhase(SearchPhase):
    """Chooses the settings by short runs. In a space that has no short runs, it samples nothing."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._planned_count = settings_count(space)
        self._sampler = Sampler(settings_subspace(space), self._planned_count)

    def propose(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        if self._wants_sample(trials, budget):
            if not self._is_time_to_sample(trials, budget):
                return []
            next_runs = self._next_runs(trials, budget)
            proposals = [run for run in next_runs if self._has_time_for(run, trials, budget)]
            # While a trial is unfinished, its result may change what the limit allows.
            if proposals or self._has_unfinished_trial(trials):
                return proposals
        return self._promotions(trials) if budget.has_idle_worker else []

    def is_done(self, trials: Trials) -> bool:
        return not self._has_unfinished_trial(trials) and not self._promotions(trials)

    def untried(self, trials: Trials, budget: TrialBudget) -> list[Sample]:
        if not self._wants_sample(trials, budget):
            return []
        samples = self._sampler.untried(tried_fingerprints(self._space, trials))
        return [sample.at_scale(self._first_scale(budget)) for sample in samples]

    def _wants_sample(self, trials: Trials, budget: TrialBudget) -> bool:
        """Return whether more settings are planned, or a final k or objective is still untried."""
        if not has_short_runs(self._space) or not self._has_trials_left(trials, budget):
            return False
        keys = self._space.settings_keys
        tried_settings = {
            repr([trial.params.get(key) for key in keys]) for trial in sampled_trials(trials)
        }
        if len(tried_settings) < self._max_settings(budget) or self._next_initial_sample(trials):
            return True
        # Samples from `search.start_with` count as settings, and must not crowd out a final k.
        guesses = untried_guesses(self._sampler.guesses, candidate_trials(trials))
        tried = tried_fingerprints(self._space, trials)
        return any(guess.fingerprint not in tried for guess in guesses)

    def _next_runs(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        """Return the first run of the next `search.start_with` sample, or else of a new sample."""
        initial_sample = self._next_initial_sample(trials)
        if (
            initial_sample and self._space.schedule_keys
        ):  # it has its own schedule, so it needs a full run
            return [Proposal(Role.SEARCH, initial_sample)]
        sample = initial_sample or self._sampler.ask(*self._observations(trials, budget))
        return [Proposal(Role.SEARCH, sample, self._first_scale(budget))] if sample else []

    def _max_settings(self, budget: TrialBudget) -> float:
        """Return how many distinct settings to try; infinite if only time limits their number."""
        if budget.is_open_ended and searches_settings_alone(self._space):
            return math.inf
        return self._planned_count

    def _first_scale(self, budget: TrialBudget) -> float:
        return first_scale(self._max_settings(budget), self._space.search.scales)

    def _has_time_for(self, proposal: Proposal, trials: Trials, budget: TrialBudget) -> bool:
        """Return whether the proposal leaves time for promotions, the schedules and the final."""
        space = self._space
        # Short runs overstate what long ones cost. Where their number was fitted to the time
        # beforehand, they all run, and the schedules get what is left.
        if budget.is_open_ended and space.schedule_keys and not self._next_initial_sample(trials):
            return True
        scales = [proposal.scale, *(trial.scale for trial in sampled_trials(trials))]
        short_scales = [scale for scale in scales if scale < 1]
        planned_scales = planned_promotions(len(short_scales), space.search.scales)
        promoted_scales = [
            other.scale for other in trials if other.promotes is not None and not other.inherited
        ]
        later_scales = list((Counter(planned_scales) - Counter(promoted_scales)).elements())
        if proposal.scale < 1 and space.schedule_keys:  # the schedules get as much as the settings
            later_scales += [1] * math.ceil(sum(short_scales + planned_scales))
        return self._fits(proposal, trials, budget, later_scales)

    def _has_unfinished_trial(self, trials: Trials) -> bool:
        """Return whether an unfinished trial may still change which settings are best."""
        if not has_short_runs(self._space):
            return False
        searched = [trial for trial in trials if trial.role is Role.SEARCH]
        unfinished = [trial for trial in searched if not trial.finished]
        # Settings have a second run at full length only once their schedules are being searched.
        full_runs_by_settings = Counter(
            trial.sample.settings_fingerprint for trial in searched if trial.scale == 1
        )
        if max(full_runs_by_settings.values(), default=0) > 1:
            return any(trial.scale < 1 or not trial.is_sampled for trial in unfinished)
        return bool(unfinished)

    def _promotions(self, trials: Trials) -> list[Proposal]:
        """Return the missing promotions of the lowest finished rung that has any."""
        searched = [trial for trial in trials if trial.role is Role.SEARCH]
        for scale, next_scale in pairwise(self._space.search.scales):
            if any(trial.scale == scale and not trial.finished for trial in searched):
                break
            ranking = ranked_trials(searched, scale)
            if next_scale < 1:
                ranking = _best_of_each_kind_first(ranking)
            already_promoted = {trial.promotes for trial in searched if trial.scale == next_scale}
            proposals = [
                Proposal(
                    Role.SEARCH,
                    full_length_sample(self._space, trial),
                    next_scale,
                    promotes=first_trial_number(trial),
                )
                for trial in ranking[: promoted_count(len(ranking), scale, next_scale)]
                if first_trial_number(trial) not in already_promoted
            ]
            if proposals:
                return proposals
        return []


def first_scale(num_samples: float, scales: Sequence[float]) -> float:
    """Return the first rung's scale, or 1 if the samples are so few that all would be promoted."""
    return scales[0] if num_samples > DEFAULT_FINALISTS else 1


def first_trial_number(trial: Trial) -> int:
    """Return the number of the first trial of this trial's sample."""
    return trial.number if trial.promotes is None else trial.promotes


def promoted_count(num_runs: int, scale: float, next_scale: float) -> int:
    """Return how many of a rung's runs are promoted.

    That is as many as fit in the next rung's budget, and at least `DEFAULT_FINALISTS`.
    """
    budget = num_runs * scale * (SHORT_SCALE_COST_RATIO if next_scale < 1 else 1)
    return min(max(int(round(budget / next_scale, 6)), DEFAULT_FINALISTS), num_runs)


def planned_promotions(num_runs: int, scales: Sequence[float]) -> list[float]:
    """Return the scale of each promoted run, if the first rung has `num_runs` and none fails."""
    promoted_scales = []
    for scale, next_scale in pairwise(scales):
        num_runs = promoted_count(num_runs, scale, next_scale)
        promoted_scales += [next_scale] * num_runs
    return promoted_scales


def settings_run_scales(num_samples: int, search: SearchSettings) -> list[float]:
    """Return the scale of every run in a successive halving of `num_samples` samples."""
    scale = first_scale(num_samples, search.scales)
    num_short_runs = num_samples if scale < 1 else 0
    return [scale] * num_samples + planned_promotions(num_short_runs, search.scales)


def settings_count(space: Space) -> int:
    """Return how many of the study's samples go to this phase. The rest compare schedules.

    They cost no more than the schedules after them, unless the space has too few schedules. Each
    final k and objective gets at least one.
    """
    if not has_short_runs(space):
        return 0
    num_samples = sample_count(space)
    max_count = min(settings_subspace(space).size or num_samples, num_samples)
    if not space.schedule_keys:
        return max_count

    def samples_needed(count: int) -> float:
        """Return `count` plus the number of full-length runs that cost as much as their halving."""
        return count + sum(settings_run_scales(count, space.search))

    balanced_count = bisect_right(range(1, max_count + 1), float(num_samples), key=samples_needed)
    num_schedules = schedule_subspace(space, space.typical.params).size or num_samples
    min_count = max(num_samples - num_schedules, len(kinds_of(space)))
    return max(balanced_count, min(min_count, max_count))


def _best_of_each_kind_first(ranking: list[Trial]) -> list[Trial]:
    """Move the best trial of each final k and objective to the front.

    An objective that starts slowly, as CTC does, looks worst in the shortest runs.
    """
    leaders = {tuple(map(trial.params.get, KIND_KEYS)): trial for trial in reversed(ranking)}
    return sorted(ranking, key=lambda trial: trial not in leaders.values())
