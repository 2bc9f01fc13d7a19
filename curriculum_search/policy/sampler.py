"""Samples of a space that make sense and have not been tried.

What it suggests depends only on the space and on the trials that it is shown. So nothing of it is
stored, and a resumed study goes on as an undisturbed one would.

`plan` imports this module, so Optuna and NumPy are imported only where they are used.
"""

from __future__ import annotations

import math
import random
from collections.abc import Container, Iterator, Sequence
from itertools import chain, product
from typing import TYPE_CHECKING, Any

from curriculum_search.policy.phase import candidate_trials, sampled_trials, tried_identities
from curriculum_search.policy.search import has_short_runs
from curriculum_search.space.ranges import Choice
from curriculum_search.space.sample import Params, Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Trial
from trainers.config.effect import FINAL_K_KEY

if TYPE_CHECKING:
    import optuna

KINDS = FINAL_K_KEY, "curriculum.objective"
"""The keys that decide how fast a model starts to learn, so that the shortest runs mislead."""
START = "curriculum.start_from_teacher"
STARTUP_TRIALS = 8
"""TPE draws at random until it has this many scores at one scale."""
ASKS = 12
"""After this many useless suggestions in a row, TPE has settled, and a random sample is taken."""
RANDOM_ASKS = 500
CANDIDATES = 200
"""How many untried schedules the next is chosen from."""
STATES = {"complete": "COMPLETE", "pruned": "PRUNED", "failed": "FAIL"}


class Sampler:
    def __init__(self, space: Space, planned: int | None = None) -> None:
        """`planned` is the number of samples that it will be asked for, if not `search.trials`."""
        self._planned = planned or space.search.trials
        self._space, search = space, space.search
        self.histories = {scale: OptunaHistory(space) for scale in search.scales}
        """Scores at different scales do not compare, so each scale has an Optuna study."""
        opens_with_guess = has_short_runs(space) and search.sampler != "grid"
        has_guesses = opens_with_guess or len(kinds_of(space)) > 1
        self.guesses = [*first_guesses(space)] if has_guesses else []
        """One sample for each final k and objective, so that even a short search has them all."""
        self._in_order = filter(None, map(space.sample, self._fixed_sequence()))
        self._next: Sample | None = None
        self._draws_left = 0

    def ask(
        self, tried: Container[str], known: Sequence[Trial], running: Sequence[Trial]
    ) -> Sample | None:
        """A sample whose identity is not among `tried`, or None once there are no more."""
        if self._space.size and all(
            sample.fingerprint in tried for sample in self._space.distinct_samples
        ):
            return None
        if self._space.search.sampler != "tpe":
            learnt: Iterator[Sample] = iter(())
        elif self._space.settings_keys:
            learnt = self._from_tpe(*([t for t in ts if not t.baseline] for ts in (known, running)))
        else:
            learnt = self._from_shapes(tried, known, running)
        suggested = chain(self._due_guesses([*known, *running]), learnt)
        fresh = (sample for sample in suggested if sample.fingerprint not in tried)
        return next(fresh, None) or self._first_untried(tried, len(known) + len(running))

    def untried(self, tried: Container[str]) -> list[Sample]:
        """The samples that it may yet give, or in a large space, some of them."""
        return [
            sample for sample in self._space.distinct_samples if sample.fingerprint not in tried
        ]

    def _due_guesses(self, trials: Sequence[Trial]) -> list[Sample]:
        """Return the guesses to try next. A grid keeps its order until it would miss a kind."""
        untried = untried_guesses(self.guesses, trials)
        if self._space.search.sampler != "grid":
            return [*untried, *self.guesses]
        remaining = self._planned - len(sampled_trials(trials))
        return untried if remaining <= len(untried) else []

    def _from_shapes(
        self, tried: Container[str], known: Sequence[Trial], running: Sequence[Trial]
    ) -> Iterator[Sample]:
        from curriculum_search.policy.shapes import most_promising

        family, untried = self._space.typical.settings_fingerprint, self.untried(tried)
        draws = random.Random(self._space.search.seed + len(known) + len(running))

        def alike(trials: Sequence[Trial]) -> list[Trial]:
            return [t for t in trials if t.scale == 1 and t.sample.settings_fingerprint == family]

        if untried:
            drawn = draws.sample(untried, min(len(untried), CANDIDATES))
            yield most_promising(drawn, alike(known), alike(running))

    def _from_tpe(self, known: Sequence[Trial], running: Sequence[Trial]) -> Iterator[Sample]:
        """TPE learns from the longest scale that has enough scores, as in Falkner et al. (2018)."""
        from optuna.samplers import TPESampler

        search = self._space.search
        scored = [trial.scale for trial in known if trial.state != "failed"]
        enough = [scale for scale in search.scales if scored.count(scale) >= STARTUP_TRIALS]
        if not enough:
            return
        history = self.histories[enough[-1]]
        history.update(
            *([t for t in trials if t.scale == enough[-1]] for trials in (known, running))
        )
        turn = search.seed + len(known) + len(running)
        sampler = TPESampler(seed=turn % 2**32, n_startup_trials=STARTUP_TRIALS, constant_liar=True)
        # The shortest runs would lead it to whichever kind starts fastest, so they take turns.
        kinds = kinds_of(self._space) if enough[-1] == search.scales[0] < 1 else [{}]
        given = kinds[turn % len(kinds)]
        suggested = (history.suggest(sampler, given) for _ in range(ASKS))
        yield from filter(None, map(self._space.sample, suggested))

    def _first_untried(self, tried: Container[str], trials: int) -> Sample | None:
        """A resumed study starts the fixed sequence again, and passes over what it has tried."""
        self._draws_left = RANDOM_ASKS + trials
        while not self._next or self._next.fingerprint in tried:
            self._next = next(self._in_order, None)
            if not self._next:
                break
        return self._next

    def _fixed_sequence(self) -> Iterator[Params]:
        """Random draws, until they find nothing new; then the grid, if the space is finite."""
        from optuna.samplers import RandomSampler

        space = self._space
        if space.search.sampler != "grid":
            scratch, sampler = OptunaHistory(space), RandomSampler(space.search.seed)
            while self._draws_left:
                self._draws_left -= 1
                yield scratch.suggest(sampler, {})
        if space.num_combinations < math.inf:
            yield from space.grid()


class OptunaHistory:
    """An Optuna study in memory, kept in step with our trials."""

    def __init__(self, space: Space) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(direction="maximize")
        self._space = space
        self._distributions = {key: span.distribution() for key, span in space.ranges.items()}
        self._added: set[Trial] = set()
        self._running: dict[Trial, optuna.Trial] = {}

    def update(self, known: Sequence[Trial], running: Sequence[Trial]) -> None:
        from optuna.trial import TrialState

        for trial in sorted({*known, *running} - self._added, key=lambda trial: trial.number):
            ranges, keys = (
                self._space.ranges,
                [k for k in self._space.varying_keys if k in trial.params],
            )
            self.study.enqueue_trial({k: ranges[k].to_optuna(trial.params[k]) for k in keys})
            self._running[trial] = self.study.ask({k: self._distributions[k] for k in keys})
            self._added.add(trial)
        for trial in self._running.keys() & set(known):
            self.study.tell(
                self._running.pop(trial), trial.valid_score, TrialState[STATES[trial.state]]
            )

    def suggest(self, sampler: optuna.samplers.BaseSampler, given: Params) -> Params:
        from optuna.trial import TrialState

        self.study.sampler = sampler
        trial = self.study.ask()
        params = self._space.choose(lambda k, span: given.get(k) or span.suggest(trial, k))
        # Only `update` adds trials that count, in the same way on a first run and on a resumed one.
        self.study.tell(trial, state=TrialState.FAIL)
        return params


def kinds_of(space: Space) -> Sequence[Params]:
    """Each final k that it searches and, at k = N, each objective."""
    keys = [key for key in KINDS if key in space.ranges]
    kinds: list[Params] = []
    for values in product(*(space.ranges[key].extremes for key in keys)):
        given = dict(zip(keys, values, strict=True))
        params = space.choose(lambda key, span: given.get(key, span.typical))  # noqa: B023
        if (kind := _kind(params)) not in kinds:
            kinds.append(kind)
    return kinds


def first_guesses(space: Space) -> Iterator[Sample]:
    """Yield one sample of each kind, from the teacher's weights if the space allows that.

    Its other values are the typical ones, unless those are invalid for the kind.
    """
    for kind in kinds_of(space):
        sample = space.sample_like(kind, {START: True})
        if sample is None:
            sample = next((s for s in space.distinct_samples if _kind(s.params) == kind), None)
        if sample is not None:
            yield sample


def untried_guesses(guesses: Sequence[Sample], trials: Sequence[Trial]) -> list[Sample]:
    """Return the guesses of the kinds that none of the trials has."""
    kinds = [_kind(trial.params) for trial in trials]
    return [guess for guess in guesses if _kind(guess.params) not in kinds]


def untried_choices(space: Space, trials: Sequence[Trial]) -> dict[str, list[Any]]:
    """Return, by key, the values of `choice` ranges that a valid sample has and no trial had."""
    tried = candidate_trials(trials)
    identities = tried_identities(space, trials)
    remaining = [
        sample for sample in space.distinct_samples if sample.fingerprint not in identities
    ]
    untried: dict[str, list[Any]] = {}
    for key in space.varying_keys:
        span = space.ranges[key]
        if not isinstance(span, Choice):
            continue
        used = [trial.params[key] for trial in tried if key in trial.params]
        available = [sample.params[key] for sample in remaining if key in sample.params]
        values = [value for value in span.choice if value in available and value not in used]
        if values:
            untried[key] = values
    return untried


def _kind(params: Params) -> Params:
    return {key: params[key] for key in KINDS if key in params}
