"""What the phases that sample a space share: when to draw a sample, and whether it fits in time.

A short run punishes every step that is not spent at the final k, so it cannot judge a schedule.
Short runs therefore compare settings alone, all on one schedule. Schedules are then compared at
full length, with the best settings. This module also divides a space into those two parts.
"""

from abc import abstractmethod
from functools import lru_cache

from curriculum_search.policy.baselines import baselines, opens_with_baselines
from curriculum_search.policy.final import reserved_run_count
from curriculum_search.policy.phase import (
    Phase,
    Proposal,
    TrialBudget,
    Trials,
    candidate_trials,
    sampled_trials,
    tried_identities,
)
from curriculum_search.space.sample import Params, Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Trial

MAX_OPEN_TRIALS = 48
"""How many trials are chosen ahead by a sampler that learns nothing by waiting."""
CURRICULUM_LENGTH_KEYS = {
    f"curriculum.{stage}_{unit}" for stage in ("at", "sat") for unit in ("steps", "share")
}
"""The keys that set the length of the AT and SAT training before the final k."""


class SearchPhase(Phase):
    """A phase that draws one sample at a time, as workers and time allow."""

    def __init__(self, space: Space) -> None:
        self._space = space

    def stop_reason(self, trials: Trials, budget: TrialBudget) -> str | None:
        if not self._wants_sample(trials, budget):
            return None
        if not self._next_runs(trials, budget):
            return "the space has no more distinct samples"
        if budget.limit:
            return f"what is left of {budget.limit.name} is kept for confirmation"
        return None

    @abstractmethod
    def _wants_sample(self, trials: Trials, budget: TrialBudget) -> bool:
        """Whether the phase's plan has room for another sample."""

    @abstractmethod
    def _next_runs(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        """Return what the phase would run next given time, or nothing if it is out of samples."""

    def _has_trials_left(self, trials: Trials, budget: TrialBudget) -> bool:
        return budget.is_open_ended or len(sampled_trials(trials)) < self._space.search.trials

    def _is_time_to_sample(self, trials: Trials, budget: TrialBudget) -> bool:
        """Whether to choose now. TPE, and a study with a time limit, choose as late as they can."""
        compared = candidate_trials(trials)
        running = [trial for trial in compared if not trial.finished]
        if self._is_sequential(budget) and running not in ([], compared[-1:]):
            return False
        max_open = 2 * budget.workers if budget.has_idle_worker else 0
        if self._space.search.sampler != "tpe" and budget.limit is None:
            max_open = max(max_open, MAX_OPEN_TRIALS)
        return len(running) < max_open

    def _is_sequential(self, budget: TrialBudget) -> bool:
        return budget.workers == 1 and self._space.search.sampler == "tpe"

    def _observations(
        self, trials: Trials, budget: TrialBudget
    ) -> tuple[set[str], list[Trial], list[Trial]]:
        """Return the arguments of `Sampler.ask`: tried identities, known trials, running trials.

        With one worker, a job waits while another runs. The last trial then counts as running even
        if it has ended, so that an interruption does not change what the sampler tries.
        """
        compared = candidate_trials(trials)
        running = [trial for trial in compared if not trial.finished]
        if self._is_sequential(budget):
            running = compared[-1:]
        known = [trial for trial in compared if trial not in running]
        return tried_identities(self._space, trials), known, running

    def _next_given_sample(self, trials: Trials) -> Sample | None:
        """Return the first sample of `search.start_with` that has not been tried."""
        tried = tried_identities(self._space, trials)
        return next((s for s in self._space.initial_samples if s.fingerprint not in tried), None)

    def _fits(
        self, proposal: Proposal, trials: Trials, budget: TrialBudget, later_scales: list[float]
    ) -> bool:
        """Whether there is time for the proposal, for runs at `later_scales`, and for the final."""
        if budget.limit is None:
            return True
        steps = proposal.sample.training_spec.steps
        longest = max([steps, *(trial.steps / trial.scale for trial in sampled_trials(trials))])
        final_scales = [1] * reserved_run_count(self._space, trials, proposal.sample)
        reserved = [longest * scale for scale in (*later_scales, *final_scales)]
        return budget.allows([steps * proposal.scale, *reserved])


def has_short_runs(space: Space) -> bool:
    """Whether the space's settings are compared in compressed runs."""
    return len(space.search.scales) > 1 and bool(space.settings_keys)


def searches_settings_alone(space: Space) -> bool:
    """Whether short runs choose the settings, and there are no schedules to search afterwards."""
    return has_short_runs(space) and not space.schedule_keys


def sample_count(space: Space) -> int:
    """Return `search.trials`, unless the space has fewer samples that are not baselines."""
    if not space.size:
        return space.search.trials
    opening = baselines(space.typical, space).values() if opens_with_baselines(space) else ()
    taken = {sample.fingerprint for sample in opening}
    available = sum(sample.fingerprint not in taken for sample in space.distinct_samples)
    return min(space.search.trials, available)


@lru_cache(8)
def settings_of(space: Space) -> Space:
    """Return the subspace with the shortest AT and SAT training, and a typical schedule besides."""
    typical = _values(space, space.schedule_keys, space.typical.params)
    if not typical:
        return space
    shortest = {
        key: min(space.ranges[key].extremes, key=lambda value: value or 0)
        for key in CURRICULUM_LENGTH_KEYS & typical.keys()
    }
    is_valid = space.sample_like(shortest, space.typical.params) is not None
    return space.with_fixed_values(typical | shortest if is_valid else typical)


def schedules_of(space: Space, settings: Params) -> Space:
    """Return the subspace of the samples that have these settings."""
    return space.with_fixed_values(_values(space, space.settings_keys, settings))


def _values(space: Space, keys: list[str], params: Params) -> Params:
    return {key: params.get(key, space.ranges[key].typical) for key in keys}
