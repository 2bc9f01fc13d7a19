"""The front phase, which searches for the best model within every time limit.

A sample is one recipe of a search space. Its schedule says when each k (tokens decoded in parallel)
is trained, and its settings are all its other values. The phase times a few samples without
training them, and predicts the times of the rest. It then trains the settings that are likeliest to
improve the Pareto front, and tries other schedules for the best models that end at k > 1.

`plan` imports this module, so NumPy is imported only where it is used.
"""

from __future__ import annotations

import random
from typing import TYPE_CHECKING

from curriculum_search.policy.phase import (
    Proposal,
    TrialBudget,
    Trials,
    candidate_trials,
    sampled_trials,
    timed_trials,
    tried_fingerprints,
)
from curriculum_search.policy.sampler import KIND_KEYS, Sampler, kind_of, untried_guesses
from curriculum_search.policy.search import SearchPhase, schedule_subspace, settings_subspace
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Role, Trial
from trainers.caching import cached_property
from trainers.config.registry import is_schedule_key

if TYPE_CHECKING:
    from curriculum_search.policy.front_sampler import Floats

MAX_MODELS_BEFORE_SCHEDULES = 10
SCHEDULE_PERIOD = 3
"""After the first half of the planned models, or that maximum, every third tries a schedule."""


class FrontPhase(SearchPhase):
    """Searches the front of score against `search.cost`. `search.trials` counts trained models."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._schedule_samplers: dict[str, Sampler] = {}
        self._variants: dict[Trial, list[Sample]] = {}

    def propose(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        untrained_runs = self._missing_timings(trials) or self._decoding_variants(trials)
        if not sampled_trials(trials):  # its teacher trains while the others are timed
            first = self._next_initial_sample(trials) or self._candidates_space.typical
            return [Proposal(Role.SEARCH, first), *untrained_runs]
        if untrained_runs or self._is_timing(trials):
            return untrained_runs
        if not self._wants_sample(trials, budget) or not self._is_time_to_sample(trials, budget):
            return []
        return [
            run for run in self._next_runs(trials, budget) if self._fits(run, trials, budget, [])
        ]

    def is_done(self, trials: Trials) -> bool:
        return all(trial.finished for trial in trials if trial.role is not Role.CONFIRMATION)

    def _wants_sample(self, trials: Trials, budget: TrialBudget) -> bool:
        return budget.is_open_ended or _num_models(trials) < self._space.search.trials

    def _is_time_to_sample(self, trials: Trials, budget: TrialBudget) -> bool:
        """Return whether a worker is free, so that each choice uses the latest scores."""
        num_running = sum(not trial.finished for trial in candidate_trials(trials))
        return budget.has_idle_worker and num_running <= budget.workers

    def _next_runs(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        choosers = [self._next_settings, self._next_schedule]
        models_before = min(self._space.search.trials // 2, MAX_MODELS_BEFORE_SCHEDULES)
        num_later_models = _num_models(trials) + 1 - models_before
        if num_later_models > 0 and num_later_models % SCHEDULE_PERIOD == 0:
            choosers.reverse()
        for choose in (self._next_initial_sample, self._next_guess, *choosers):
            sample = choose(trials)
            if sample:
                return [Proposal(Role.SEARCH, sample)]
        return []

    @cached_property
    def _candidates_space(self) -> Space:
        return settings_subspace(self._space)

    @property
    def _candidates(self) -> list[Sample]:
        """The samples of distinct settings, all with the space's shortest curriculum."""
        return self._candidates_space.distinct_samples

    @cached_property
    def _samples_to_time(self) -> list[Sample]:
        from curriculum_search.policy.time_model import samples_to_time

        return samples_to_time(self._candidates)

    def _missing_timings(self, trials: Trials) -> list[Proposal]:
        proposed = {trial.sample.fingerprint for trial in trials if trial.role is Role.TIMING}
        missing = [sample for sample in self._samples_to_time if sample.fingerprint not in proposed]
        return [Proposal(Role.TIMING, sample) for sample in missing]

    def _is_timing(self, trials: Trials) -> bool:
        return any(trial.role is Role.TIMING and not trial.finished for trial in trials)

    def _decoding_variants(self, trials: Trials) -> list[Proposal]:
        """Return the untried ways to decode the models that are trained, such as with a beam."""
        tried = tried_fingerprints(self._space, trials)
        variants = {
            variant.fingerprint: variant
            for trial in sampled_trials(trials)
            if trial.state == "complete"
            for variant in self._variants_of(trial)
            if variant.fingerprint not in tried
        }
        return [Proposal(Role.SEARCH, variant) for variant in variants.values()]

    def _variants_of(self, trial: Trial) -> list[Sample]:
        """Return the samples that have a trial's weights."""
        if trial not in self._variants:
            decoding_keys = [key for key in self._space.varying_keys if key.startswith("decoding.")]
            fixed = {key: value for key, value in trial.params.items() if key not in decoding_keys}
            subspace = self._candidates_space.with_fixed_values(fixed)
            self._variants[trial] = [
                sample
                for sample in subspace.distinct_samples
                if sample.weights_fingerprint == trial.sample.weights_fingerprint
            ]
        return self._variants[trial]

    @cached_property
    def _guesses(self) -> list[Sample]:
        return Sampler(self._candidates_space).guesses

    def _next_guess(self, trials: Trials) -> Sample | None:
        """Return the typical sample of a final k and objective that no trial has had."""
        return next(iter(untried_guesses(self._guesses, candidate_trials(trials))), None)

    def _next_settings(self, trials: Trials) -> Sample | None:
        """Return the untrained settings with the greatest expected improvement of the front."""
        from curriculum_search.policy.front_sampler import next_candidate
        from curriculum_search.policy.time_model import predict_times

        search = self._space.search
        # A large space lists only some of its samples, so the tried ones are added.
        tried = {
            trial.sample.settings_fingerprint: trial for trial in reversed(candidate_trials(trials))
        }
        untried = [
            sample for sample in self._candidates if sample.settings_fingerprint not in tried
        ]
        samples = [*(trial.sample for trial in tried.values()), *untried]
        timed = [trial for trial in trials if trial.latency_ms]
        times = predict_times(
            samples, [(trial.sample, trial.cost_ms(search.cost)) for trial in timed]
        )
        trained = {
            trial.sample.weights_fingerprint for trial in tried.values() if not trial.is_too_slow
        }
        excluded = {i for i, sample in enumerate(samples) if sample.weights_fingerprint in trained}
        if search.max_latency_ms:
            latencies = predict_times(samples, [(trial.sample, trial.cost_ms()) for trial in timed])
            excluded.update((latencies > search.max_latency_ms).nonzero()[0].tolist())
        scores = {}
        running = []
        for index, trial in enumerate(tried.values()):
            excluded.add(index)
            if trial.valid_score is not None:
                scores[index] = trial.valid_score
            elif not trial.finished:
                running.append(index)
        rng = random.Random(search.seed + len(tried))
        choice = next_candidate(
            _features(samples), times, scores, running, excluded, rng, _kind_scores(samples, scores)
        )
        return None if choice is None else samples[choice]

    def _next_schedule(self, trials: Trials) -> Sample | None:
        """Return a new schedule for the model that ends at k > 1 and is nearest to the front.

        Among those on the front, that is the one which has had the fewest schedules.
        """
        if not self._space.schedule_keys:
            return None
        cost = self._space.search.cost
        candidates = candidate_trials(trials)
        complete = timed_trials(trials)

        def priority(trial: Trial) -> tuple[float, int]:
            faster = (other for other in complete if other.cost_ms(cost) <= trial.cost_ms(cost))
            gap = max(other.valid_score or 0 for other in faster) - (trial.valid_score or 0)
            settings = trial.sample.settings_fingerprint
            return gap, sum(other.sample.settings_fingerprint == settings for other in candidates)

        finished = [trial for trial in candidates if trial.finished]
        running = [trial for trial in candidates if not trial.finished]
        parallel = [trial for trial in complete if trial.recipe.decoding.k != 1]
        tried = tried_fingerprints(self._space, trials)
        for trial in sorted(parallel, key=priority):
            settings = trial.sample.settings_fingerprint
            if settings not in self._schedule_samplers:
                subspace = schedule_subspace(self._space, trial.params)
                self._schedule_samplers[settings] = Sampler(subspace)
            sample = self._schedule_samplers[settings].ask(tried, finished, running)
            if sample:
                return sample
        return None


def _num_models(trials: Trials) -> int:
    """Return the number of searched models. Those that differ only in decoding count once."""
    return len({trial.sample.weights_fingerprint for trial in sampled_trials(trials)})


def _kind_scores(samples: list[Sample], scores: dict[int, float]) -> Floats:
    """Return for each sample the best score of its final k and objective, or else the lowest score.

    These differ far more than sizes do, and not steadily with k, since k = N has its own objective.
    """
    import numpy as np

    kinds = [repr(kind_of(sample.params)) for sample in samples]
    best = {
        kinds[index]: score for index, score in sorted(scores.items(), key=lambda item: item[1])
    }
    return np.array([best.get(kind, min(scores.values(), default=0)) for kind in kinds])


def _features(samples: list[Sample]) -> Floats:
    """Return [samples, features]: each numeric setting, and an indicator of each other value."""
    import numpy as np

    from curriculum_search.policy.front_sampler import scaled_features

    rows = [_numeric_settings(sample) for sample in samples]
    names = sorted({name for row in rows for name in row})
    # A setting that has no effect in a sample takes its least value.
    least = {name: min(row[name] for row in rows if name in row) for name in names}
    least |= {name: 0 for name in names if "=" in name}
    return scaled_features(
        np.array([[row.get(name, least[name]) for name in names] for row in rows])
    )


def _numeric_settings(sample: Sample) -> dict[str, float]:
    settings = {
        key: value
        for key, value in sample.effective_settings.items()
        if not (is_schedule_key(key) or key in KIND_KEYS or key.endswith("layers"))
    }
    encoder_layers, decoder_layers = sample.recipe.model.depths
    numbers: dict[str, float] = {
        "is parallel": float(sample.recipe.decoding.k != 1),
        "steps": sample.training_spec.steps,
        "encoder layers": encoder_layers,
        "decoder layers": decoder_layers,
    }
    for key, value in settings.items():
        if isinstance(value, int | float):
            numbers[key] = float(value)
        else:
            numbers[f"{key}={value}"] = 1
    return numbers
