"""The sampler, which suggests valid samples (recipes) of a search space that have not been tried.

Suggestions depend only on the space and on the trials that the sampler is shown. So nothing is
stored, and a resumed study continues as an uninterrupted one would.

A sample's "kind" is its final k (tokens decoded in parallel) and its objective. A trial's scale is
the fraction of the full steps that it trains. `tried` is always a set of sample fingerprints.

`plan` imports this module, so Optuna and NumPy are imported only where they are used.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from itertools import chain, product
from typing import TYPE_CHECKING, Any

from curriculum_search.policy.phase import candidate_trials, sampled_trials, tried_fingerprints
from curriculum_search.policy.search import has_short_runs
from curriculum_search.space.ranges import Choice
from curriculum_search.space.sample import Params, Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Trial
from trainers.config.effect import FINAL_K_KEY

if TYPE_CHECKING:
    import optuna

KIND_KEYS = FINAL_K_KEY, "curriculum.objective"
"""The keys that decide how fast a model starts to learn, so that the shortest runs mislead."""
START_FROM_TEACHER_KEY = "curriculum.start_from_teacher"
STARTUP_TRIALS = 8
"""TPE draws at random until it has this many scores at one scale."""
MAX_TPE_DRAWS = 12
"""After this many invalid or tried suggestions, TPE has converged and a random sample is taken."""
MAX_RANDOM_DRAWS = 500
"""After this many random draws with nothing new, the space's grid is searched instead."""
MAX_GP_CANDIDATES = 200
"""How many untried schedules the next is chosen from."""
OPTUNA_STATES = {"complete": "COMPLETE", "pruned": "PRUNED", "failed": "FAIL"}


class Sampler:
    """A source of untried samples: initial guesses, then a model's, then random or grid ones.

    Under `search.sampler: tpe` the model is TPE (Bergstra et al., 2011), or a Gaussian process if
    only the schedule is searched.
    """

    def __init__(self, space: Space, planned_count: int | None = None) -> None:
        """`planned_count` is how many samples will be asked for, if not `search.trials`."""
        self._planned_count = planned_count or space.search.trials
        self._space = space
        self._histories = {scale: OptunaHistory(space) for scale in space.search.scales}
        """Scores at different scales do not compare, so each scale has an Optuna study."""
        opens_with_guess = has_short_runs(space) and space.search.sampler != "grid"
        has_guesses = opens_with_guess or len(kinds_of(space)) > 1
        self.guesses = list(_initial_guesses(space)) if has_guesses else []
        """One sample for each final k and objective, so that even a short search has them all."""
        self._fallback_samples = filter(None, map(space.sample, self._fallback_params()))
        self._next_fallback: Sample | None = None
        self._draws_left = 0

    def ask(
        self, tried: Container[str], finished: Sequence[Trial], running: Sequence[Trial]
    ) -> Sample | None:
        """Return a sample whose fingerprint is not in `tried`, or None if the space has no more."""
        if self._space.size and not self.untried(tried):
            return None
        if self._space.search.sampler != "tpe":
            model_suggestions: Iterator[Sample] = iter(())
        elif self._space.settings_keys:
            model_suggestions = self._tpe_suggestions(
                [trial for trial in finished if not trial.baseline],
                [trial for trial in running if not trial.baseline],
            )
        else:
            model_suggestions = self._gp_suggestions(tried, finished, running)
        for sample in chain(self._due_guesses([*finished, *running]), model_suggestions):
            if sample.fingerprint not in tried:
                return sample
        return self._first_untried_fallback(tried, len(finished) + len(running))

    def untried(self, tried: Container[str]) -> list[Sample]:
        """Return the samples that are not in `tried`; in a large space, some of them."""
        return [
            sample for sample in self._space.distinct_samples if sample.fingerprint not in tried
        ]

    def _due_guesses(self, trials: Sequence[Trial]) -> list[Sample]:
        """Return the guesses to try next. A grid keeps its order until it would miss a kind."""
        untried = untried_guesses(self.guesses, trials)
        if self._space.search.sampler != "grid":
            return [*untried, *self.guesses]
        num_remaining = self._planned_count - len(sampled_trials(trials))
        return untried if num_remaining <= len(untried) else []

    def _gp_suggestions(
        self, tried: Container[str], finished: Sequence[Trial], running: Sequence[Trial]
    ) -> Iterator[Sample]:
        """Yield the untried schedule that a Gaussian process favours, if there is one."""
        from curriculum_search.policy.shapes import most_promising

        settings_fingerprint = self._space.typical.settings_fingerprint
        untried = self.untried(tried)
        rng = random.Random(self._space.search.seed + len(finished) + len(running))

        def comparable(trials: Sequence[Trial]) -> list[Trial]:
            """Return the full-length trials that differ from this space's in schedule alone."""
            return [
                trial
                for trial in trials
                if trial.scale == 1 and trial.sample.settings_fingerprint == settings_fingerprint
            ]

        if untried:
            candidates = rng.sample(untried, min(len(untried), MAX_GP_CANDIDATES))
            yield most_promising(candidates, comparable(finished), comparable(running))

    def _tpe_suggestions(
        self, finished: Sequence[Trial], running: Sequence[Trial]
    ) -> Iterator[Sample]:
        """Yield valid samples that TPE suggests, or nothing if it has too few scores.

        TPE is fitted on the longest scale that has enough scores, as in Falkner et al. (2018).
        """
        from optuna.samplers import TPESampler

        search = self._space.search
        score_counts = Counter(trial.scale for trial in finished if trial.state != "failed")
        usable_scales = [scale for scale in search.scales if score_counts[scale] >= STARTUP_TRIALS]
        if not usable_scales:
            return
        scale = usable_scales[-1]
        history = self._histories[scale]
        history.update(
            [trial for trial in finished if trial.scale == scale],
            [trial for trial in running if trial.scale == scale],
        )
        seed = search.seed + len(finished) + len(running)
        sampler = TPESampler(seed=seed % 2**32, n_startup_trials=STARTUP_TRIALS, constant_liar=True)
        # The shortest runs would favour whichever kind starts fastest, so the kinds take turns.
        kinds = kinds_of(self._space) if scale == search.scales[0] < 1 else [{}]
        kind = kinds[seed % len(kinds)]
        suggestions = (history.suggest(sampler, kind) for _ in range(MAX_TPE_DRAWS))
        yield from filter(None, map(self._space.sample, suggestions))

    def _first_untried_fallback(self, tried: Container[str], num_trials: int) -> Sample | None:
        """Return the first untried sample of the seeded fallback sequence, or None at its end.

        A resumed study replays the sequence, so it gets an extra draw for each trial that it has.
        """
        self._draws_left = MAX_RANDOM_DRAWS + num_trials
        while not self._next_fallback or self._next_fallback.fingerprint in tried:
            self._next_fallback = next(self._fallback_samples, None)
            if not self._next_fallback:
                break
        return self._next_fallback

    def _fallback_params(self) -> Iterator[Params]:
        """Yield seeded random draws while `_draws_left` lasts, and then a finite space's grid."""
        from optuna.samplers import RandomSampler

        space = self._space
        if space.search.sampler != "grid":
            history = OptunaHistory(space)
            sampler = RandomSampler(space.search.seed)
            while self._draws_left:
                self._draws_left -= 1
                yield history.suggest(sampler, {})
        if space.num_combinations < math.inf:
            yield from space.grid()


class OptunaHistory:
    """An in-memory Optuna study that mirrors our trials, for an Optuna sampler to learn from."""

    def __init__(self, space: Space) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(direction="maximize")
        self._space = space
        self._distributions = {
            key: value_range.distribution() for key, value_range in space.ranges.items()
        }
        self._added: set[Trial] = set()
        self._running: dict[Trial, optuna.Trial] = {}
        """The Optuna trial of each added trial whose result has not been told yet."""

    def update(self, finished: Sequence[Trial], running: Sequence[Trial]) -> None:
        """Add any new trials to the Optuna study, and tell it the results of the finished ones."""
        from optuna.trial import TrialState

        for trial in sorted({*finished, *running} - self._added, key=lambda trial: trial.number):
            ranges = self._space.ranges
            keys = [key for key in self._space.varying_keys if key in trial.params]
            self.study.enqueue_trial(
                {key: ranges[key].to_optuna(trial.params[key]) for key in keys}
            )
            self._running[trial] = self.study.ask({key: self._distributions[key] for key in keys})
            self._added.add(trial)
        for trial in self._running.keys() & set(finished):
            self.study.tell(
                self._running.pop(trial), trial.valid_score, TrialState[OPTUNA_STATES[trial.state]]
            )

    def suggest(self, sampler: optuna.samplers.BaseSampler, fixed: Params) -> Params:
        """Return parameters drawn by `sampler`, except for those given in `fixed`."""
        from optuna.trial import TrialState

        self.study.sampler = sampler
        trial = self.study.ask()
        params = self._space.choose(
            lambda key, value_range: fixed.get(key) or value_range.suggest(trial, key)
        )
        # Only `update` adds trials that count, in the same way on a first run and on a resumed one.
        self.study.tell(trial, state=TrialState.FAIL)
        return params


def kinds_of(space: Space) -> Sequence[Params]:
    """Return a space's distinct kinds: each searched final k and, at k = N, each objective."""
    keys = [key for key in KIND_KEYS if key in space.ranges]
    kinds: list[Params] = []
    for values in product(*(space.ranges[key].extremes for key in keys)):
        fixed = dict(zip(keys, values, strict=True))
        params = space.choose(lambda key, value_range: fixed.get(key, value_range.typical))  # noqa: B023
        kind = kind_of(params)
        if kind not in kinds:
            kinds.append(kind)
    return kinds


def _initial_guesses(space: Space) -> Iterator[Sample]:
    """Yield one sample of each kind, from the teacher's weights if the space allows that.

    Its other values are the typical ones, unless those are invalid for the kind.
    """
    for kind in kinds_of(space):
        sample = space.sample_like(kind, {START_FROM_TEACHER_KEY: True})
        if sample is None:
            sample = next(
                (other for other in space.distinct_samples if kind_of(other.params) == kind), None
            )
        if sample is not None:
            yield sample


def untried_guesses(guesses: Sequence[Sample], trials: Sequence[Trial]) -> list[Sample]:
    """Return the guesses of the kinds that none of the trials has."""
    kinds = [kind_of(trial.params) for trial in trials]
    return [guess for guess in guesses if kind_of(guess.params) not in kinds]


def untried_choices(space: Space, trials: Sequence[Trial]) -> dict[str, list[Any]]:
    """Return, by key, the values of `choice` ranges that a valid sample has and no trial had."""
    candidates = candidate_trials(trials)
    tried = tried_fingerprints(space, trials)
    untried_samples = [
        sample for sample in space.distinct_samples if sample.fingerprint not in tried
    ]
    untried: dict[str, list[Any]] = {}
    for key in space.varying_keys:
        value_range = space.ranges[key]
        if not isinstance(value_range, Choice):
            continue
        used = [trial.params[key] for trial in candidates if key in trial.params]
        available = [sample.params[key] for sample in untried_samples if key in sample.params]
        values = [value for value in value_range.choice if value in available and value not in used]
        if values:
            untried[key] = values
    return untried


def kind_of(params: Params) -> Params:
    """Return the parameters that make up a sample's kind."""
    return {key: params[key] for key in KIND_KEYS if key in params}
