"""The settings phase: successive halving (Jamieson and Talwalkar, 2016) over all but the schedule.

Many samples are trained compressed, and the best are promoted to longer runs. A scale's best are
promoted only once all of its trials have ended, so who is promoted does not depend on the order in
which workers finish.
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
    tried_identities,
)
from curriculum_search.policy.sampler import KINDS, Sampler, kinds_of, untried_guesses
from curriculum_search.policy.search import (
    SearchPhase,
    has_short_runs,
    sample_count,
    schedules_of,
    searches_settings_alone,
    settings_of,
)
from curriculum_search.space.sample import Sample
from curriculum_search.space.settings import DEFAULT_FINALISTS, SearchSettings
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Role, Trial

SHORT_SCALE_COST_RATIO = 1.5
"""What a later short scale may cost, against the one before it. The shortest runs rank recipes the
worst, and the next show the best few well."""


class SettingsPhase(SearchPhase):
    """Chooses the settings by short runs. In a space that has no short runs, it samples nothing."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._planned_count = settings_count(space)
        self._sampler = Sampler(settings_of(space), self._planned_count)

    def propose(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        if self._wants_sample(trials, budget):
            if not self._is_time_to_sample(trials, budget):
                return []
            runs = self._next_runs(trials, budget)
            proposals = [run for run in runs if self._has_time_for(run, trials, budget)]
            # While a trial is open, its result may change what the limit allows.
            if proposals or self._has_open_trial(trials):
                return proposals
        return self._promotions(trials) if budget.has_idle_worker else []

    def is_done(self, trials: Trials) -> bool:
        return not self._has_open_trial(trials) and not self._promotions(trials)

    def untried(self, trials: Trials, budget: TrialBudget) -> list[Sample]:
        if not self._wants_sample(trials, budget):
            return []
        samples = self._sampler.untried(tried_identities(self._space, trials))
        return [sample.at_scale(self._first_scale(budget)) for sample in samples]

    def _wants_sample(self, trials: Trials, budget: TrialBudget) -> bool:
        if not has_short_runs(self._space) or not self._has_trials_left(trials, budget):
            return False
        keys = self._space.settings_keys
        settings = {
            repr([trial.params.get(key) for key in keys]) for trial in sampled_trials(trials)
        }
        if len(settings) < self._max_settings(budget) or self._next_given_sample(trials):
            return True
        # Samples from `search.start_with` count as settings, and must not crowd out a final k.
        guesses = untried_guesses(self._sampler.guesses, candidate_trials(trials))
        tried = tried_identities(self._space, trials)
        return any(guess.fingerprint not in tried for guess in guesses)

    def _next_runs(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        given = self._next_given_sample(trials)
        if given and self._space.schedule_keys:  # it has its own schedule, so it needs a full run
            return [Proposal(Role.SEARCH, given)]
        sample = given or self._sampler.ask(*self._observations(trials, budget))
        return [Proposal(Role.SEARCH, sample, self._first_scale(budget))] if sample else []

    def _max_settings(self, budget: TrialBudget) -> float:
        if budget.is_open_ended and searches_settings_alone(self._space):
            return math.inf
        return self._planned_count

    def _first_scale(self, budget: TrialBudget) -> float:
        return first_scale(self._max_settings(budget), self._space.search.scales)

    def _has_time_for(self, proposal: Proposal, trials: Trials, budget: TrialBudget) -> bool:
        """Whether the proposal leaves time for its promotions, the schedules and the final."""
        space = self._space
        # Short runs overstate what long ones cost. Where their number was fitted to the time
        # beforehand, they all run, and the schedules get what is left.
        if budget.is_open_ended and space.schedule_keys and not self._next_given_sample(trials):
            return True
        scales = [proposal.scale, *(trial.scale for trial in sampled_trials(trials))]
        short = [scale for scale in scales if scale < 1]
        planned = planned_promotions(len(short), space.search.scales)
        made = [t.scale for t in trials if t.promotes is not None and not t.inherited]
        later_scales = list((Counter(planned) - Counter(made)).elements())
        if proposal.scale < 1 and space.schedule_keys:  # the schedules get as much as the settings
            later_scales += [1] * math.ceil(sum(short + planned))
        return self._fits(proposal, trials, budget, later_scales)

    def _has_open_trial(self, trials: Trials) -> bool:
        """Whether a trial is unfinished that may change which settings are best."""
        if not has_short_runs(self._space):
            return False
        searched = [trial for trial in trials if trial.role is Role.SEARCH]
        unfinished = [trial for trial in searched if not trial.finished]
        # Settings have a second run at full length only once their schedules are being searched.
        families = Counter(
            trial.sample.settings_fingerprint for trial in searched if trial.scale == 1
        )
        if max(families.values(), default=0) > 1:
            return any(trial.scale < 1 or not trial.is_sampled for trial in unfinished)
        return bool(unfinished)

    def _promotions(self, trials: Trials) -> list[Proposal]:
        """Return the longer runs that are due to the best samples of a finished scale."""
        searched = [trial for trial in trials if trial.role is Role.SEARCH]
        for scale, next_scale in pairwise(self._space.search.scales):
            if any(trial.scale == scale and not trial.finished for trial in searched):
                break
            best = ranked_trials(searched, scale)
            if next_scale < 1:
                best = _best_of_each_kind_first(best)
            promoted = {trial.promotes for trial in searched if trial.scale == next_scale}
            due = [
                Proposal(
                    Role.SEARCH,
                    full_length_sample(self._space, trial),
                    next_scale,
                    promotes=first_trial_number(trial),
                )
                for trial in best[: promoted_count(len(best), scale, next_scale)]
                if first_trial_number(trial) not in promoted
            ]
            if due:
                return due
        return []


def first_scale(samples: float, scales: Sequence[float]) -> float:
    """Return the scale of first runs. So few samples that all would be promoted start at 1."""
    return scales[0] if samples > DEFAULT_FINALISTS else 1


def first_trial_number(trial: Trial) -> int:
    """Return the number of the first trial of this trial's sample."""
    return trial.number if trial.promotes is None else trial.promotes


def promoted_count(runs: int, scale: float, next_scale: float) -> int:
    """Return how many runs are promoted: all that fit the next scale's budget, or the finalists."""
    budget = runs * scale * (SHORT_SCALE_COST_RATIO if next_scale < 1 else 1)
    return min(max(int(round(budget / next_scale, 6)), DEFAULT_FINALISTS), runs)


def planned_promotions(short_runs: int, scales: Sequence[float]) -> list[float]:
    """Return the scale of each promoted run, if no trial fails."""
    runs = short_runs
    planned = []
    for scale, next_scale in pairwise(scales):
        runs = promoted_count(runs, scale, next_scale)
        planned += [next_scale] * runs
    return planned


def settings_run_scales(samples: int, search: SearchSettings) -> list[float]:
    """Return the scales of all the runs that choose among so many settings."""
    scale = first_scale(samples, search.scales)
    short_runs = samples if scale < 1 else 0
    return [scale] * samples + planned_promotions(short_runs, search.scales)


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
        return count + sum(settings_run_scales(count, space.search))

    fitting = bisect_right(range(1, most + 1), float(samples), key=with_as_many_schedules)
    schedules = schedules_of(space, space.typical.params).size or samples
    return max(fitting, min(samples - schedules, most), min(len(kinds_of(space)), most))


def _best_of_each_kind_first(best_first: list[Trial]) -> list[Trial]:
    """Move the best trial of each final k and objective to the front.

    An objective that starts slowly, as CTC does, looks worst in the shortest runs.
    """
    leaders = {tuple(map(trial.params.get, KINDS)): trial for trial in reversed(best_first)}
    return sorted(best_first, key=lambda trial: trial not in leaders.values())
