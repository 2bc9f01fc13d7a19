"""The base of the two search phases: when to draw a sample, and whether it fits in the time limit.

A sample is one recipe of a search space. Its schedule says when each k (tokens decoded in parallel)
is trained, and its settings are all its other values. A short run trains a fraction of the steps,
called its scale.

A short run penalises every step that is not spent at the final k, so it cannot rank schedules.
Short runs therefore compare settings alone, all on one schedule. Schedules are then compared at
full length, with the best settings. This module also divides a space into those two subspaces.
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
    tried_fingerprints,
)
from curriculum_search.space.sample import Params, Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Trial

MAX_UNFINISHED_TRIALS = 48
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
            return f"what is left of {budget.limit.name} is kept for the repeats on fresh seeds"
        return None

    @abstractmethod
    def _wants_sample(self, trials: Trials, budget: TrialBudget) -> bool:
        """Return whether the phase's plan has room for another sample."""

    @abstractmethod
    def _next_runs(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        """Return what the phase would run next given time, or nothing if it is out of samples."""

    def _has_trials_left(self, trials: Trials, budget: TrialBudget) -> bool:
        return budget.is_open_ended or len(sampled_trials(trials)) < self._space.search.trials

    def _is_time_to_sample(self, trials: Trials, budget: TrialBudget) -> bool:
        """Return whether few enough trials are unfinished to draw another sample now.

        TPE, and a study with a time limit, draw as late as they can, to use the latest results.
        """
        candidates = candidate_trials(trials)
        running = [trial for trial in candidates if not trial.finished]
        if self._is_sequential(budget) and running not in ([], candidates[-1:]):
            return False
        max_unfinished = 2 * budget.workers if budget.has_idle_worker else 0
        if self._space.search.sampler != "tpe" and budget.limit is None:
            max_unfinished = max(max_unfinished, MAX_UNFINISHED_TRIALS)
        return len(running) < max_unfinished

    def _is_sequential(self, budget: TrialBudget) -> bool:
        """Return whether a model-based sampler is feeding a single worker."""
        return budget.workers == 1 and self._space.search.sampler == "tpe"

    def _observations(
        self, trials: Trials, budget: TrialBudget
    ) -> tuple[set[str], list[Trial], list[Trial]]:
        """Return the arguments of `Sampler.ask`: tried fingerprints, finished and running trials.

        With one worker, a job waits while another runs. The last trial then counts as running even
        if it has ended, so that an interruption does not change what the sampler tries.
        """
        candidates = candidate_trials(trials)
        running = [trial for trial in candidates if not trial.finished]
        if self._is_sequential(budget):
            running = candidates[-1:]
        finished = [trial for trial in candidates if trial not in running]
        return tried_fingerprints(self._space, trials), finished, running

    def _next_initial_sample(self, trials: Trials) -> Sample | None:
        """Return the first sample of `search.start_with` that has not been tried."""
        tried = tried_fingerprints(self._space, trials)
        return next(
            (sample for sample in self._space.initial_samples if sample.fingerprint not in tried),
            None,
        )

    def _fits(
        self, proposal: Proposal, trials: Trials, budget: TrialBudget, later_scales: list[float]
    ) -> bool:
        """Return whether there is time for the proposal, runs at `later_scales`, and the final."""
        if budget.limit is None:
            return True
        steps = proposal.sample.training_spec.steps
        max_steps = max([steps, *(trial.steps / trial.scale for trial in sampled_trials(trials))])
        final_scales = [1] * reserved_run_count(self._space, trials, proposal.sample)
        reserved_steps = [max_steps * scale for scale in (*later_scales, *final_scales)]
        return budget.allows([steps * proposal.scale, *reserved_steps])


def has_short_runs(space: Space) -> bool:
    """Return whether the space's settings are compared in short runs."""
    return len(space.search.scales) > 1 and bool(space.settings_keys)


def searches_settings_alone(space: Space) -> bool:
    """Return whether short runs choose the settings, with no schedules to search afterwards."""
    return has_short_runs(space) and not space.schedule_keys


def sample_count(space: Space) -> int:
    """Return `search.trials`, unless the space has fewer samples that are not baselines."""
    if not space.size:
        return space.search.trials
    initial_baselines = (
        baselines(space.typical, space).values() if opens_with_baselines(space) else ()
    )
    baseline_fingerprints = {sample.fingerprint for sample in initial_baselines}
    num_available = sum(
        sample.fingerprint not in baseline_fingerprints for sample in space.distinct_samples
    )
    return min(space.search.trials, num_available)


@lru_cache(8)
def settings_subspace(space: Space) -> Space:
    """Return the subspace in which only the settings vary.

    Its schedule has the shortest AT and SAT training if that is valid, and typical values
    otherwise.
    """
    typical_schedule = _values_or_typical(space, space.schedule_keys, space.typical.params)
    if not typical_schedule:
        return space
    shortest = {
        key: min(space.ranges[key].extremes, key=lambda value: value or 0)
        for key in CURRICULUM_LENGTH_KEYS & typical_schedule.keys()
    }
    is_valid = space.sample_like(shortest, space.typical.params) is not None
    return space.with_fixed_values(typical_schedule | shortest if is_valid else typical_schedule)


def schedule_subspace(space: Space, settings: Params) -> Space:
    """Return the subspace in which only the schedule varies, with the settings fixed at these."""
    return space.with_fixed_values(_values_or_typical(space, space.settings_keys, settings))


def _values_or_typical(space: Space, keys: list[str], params: Params) -> Params:
    """Return each key's value in `params`, or if it has none, the typical value of its range."""
    return {key: params.get(key, space.ranges[key].typical) for key in keys}
