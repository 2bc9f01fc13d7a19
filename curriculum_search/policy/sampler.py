"""Optuna, asked for recipes that make sense and have not been tried.

Optuna's study lives in memory only, and is rebuilt from the trials' records on every run.
"""

import math
from collections.abc import Container, Iterator, Sequence

import optuna
from optuna.trial import TrialState

from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Trial

STARTUP_TRIALS = 8
ASKS = 12
"""After this many useless suggestions in a row, TPE has settled and the rest are looked for."""
RANDOM_ASKS = 500


class Sampler:
    def __init__(self, space: Space, trials: Sequence[Trial]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = space
        self._distributions = {key: span.distribution() for key, span in space.ranges.items()}
        # A resumed study must not draw again what it drew the first time.
        seed = (space.search.seed + len(trials)) % 2**32
        self._random = optuna.samplers.RandomSampler(seed)
        self._sampler: optuna.samplers.BaseSampler = self._random
        if space.search.sampler == "tpe":
            self._sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIALS)
        self.study = optuna.create_study(direction="maximize", sampler=self._sampler)
        self._grid = space.grid() if space.combinations < math.inf else iter(())
        for trial in trials:
            if trial.finished:
                self.tell(trial)

    def ask(self, tried: Container[str]) -> Sample | None:
        """A sample whose identity is not among `tried`, or None once there are no more."""
        if self._space.size and all(sample.identity in tried for sample in self._space.survey):
            return None
        samples = filter(None, map(self._space.sample, self._suggestions()))
        return next((sample for sample in samples if sample.identity not in tried), None)

    def tell(self, trial: Trial) -> None:
        """A stopped trial is told as pruned, so that its probes never compete with final scores."""
        if trial.role != "search":
            return
        states = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}
        ranges = self._space.ranges
        self.study.add_trial(
            optuna.trial.create_trial(
                state=states.get(trial.state, TrialState.FAIL),
                value=trial.valid_score,
                params={key: ranges[key].to_optuna(value) for key, value in trial.params.items()},
                distributions={key: self._distributions[key] for key in trial.params},
                intermediate_values=dict(enumerate(trial.probes)),
            )
        )

    def _suggestions(self) -> Iterator[dict[str, object]]:
        if self._space.search.sampler != "grid":
            yield from (self._suggest(self._sampler) for _ in range(ASKS))
            yield from (self._suggest(self._random) for _ in range(RANDOM_ASKS))
        for params in self._grid:  # noqa: UP028 (`yield from` would close the grid with this generator)
            yield params

    def _suggest(self, sampler: optuna.samplers.BaseSampler) -> dict[str, object]:
        self.study.sampler = sampler
        trial = self.study.ask()
        params = self._space.choose(lambda key, span: span.suggest(trial, key))
        # Only `tell` adds trials that count, in the same way on a first run and on a resumed one.
        self.study.tell(trial, state=TrialState.FAIL)
        return params
