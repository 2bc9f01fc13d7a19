"""Which of the searched values mattered, as far as the trials can tell."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray
from scipy import stats

from curriculum_search.study.display import metric_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role, Trial
from trainers.config.registry import is_schedule_key

FEWEST_TRIALS = 6
MOST_LEVELS = 4
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Observations:
    measure: str
    scores: dict[Trial, float]
    keys: list[str]

    def points(self, key: str) -> list[tuple[Any, float]]:
        """Each value of the key that had an effect, with its trial's score."""
        return [(t.params[key], score) for t, score in self.scores.items() if key in t.params]


@dataclass(frozen=True)
class Importance:
    share: float
    p: float
    """It is corrected for the number of keys (Bonferroni)."""


def evidence(study: Study, schedules: Sequence[Trial]) -> dict[str, Observations]:
    """For the settings, the scores at the scale that has the most trials. For the schedule's keys,
    those of `schedules`, which are alike in all else."""
    searched = [trial for trial in study.with_role(Role.SEARCH) if trial.state == "complete"]
    scale = min((trial.scale for trial in searched), default=1)
    keys, metric = study.description.searched, metric_name(study.metric)
    own = [key for key in keys if is_schedule_key(key) and scale < 1]
    at_scale = [trial for trial in searched if trial.scale == scale]
    kinds = {
        "values": (f" at scale {scale:g}" if scale < 1 else "", at_scale, {*keys} - {*own}),
        "schedule-values": ("", [trial for trial in schedules if not trial.baseline], {*own}),
    }
    found = {}
    for name, (when, trials, wanted) in kinds.items():
        shown = [key for key in keys if key in wanted and any(key in t.params for t in trials)]
        if shown and len(trials) >= FEWEST_TRIALS:
            scores = {trial: trial.valid_score or 0 for trial in trials}
            found[name] = Observations(f"valid {metric}{when}", scores, shown)
    return found


def importances(found: Observations) -> dict[str, Importance]:
    """Of the keys that a permutation test supports. An evaluator gives shares even to noise."""
    p_values = {key: len(found.keys) * _p_value(found.points(key)) for key in found.keys}
    if not (supported := [key for key, p in p_values.items() if p <= SIGNIFICANCE]):
        return {}
    shares = _shares(found)
    return {key: Importance(shares[key], p_values[key]) for key in shares if key in supported}


def _p_value(points: list[tuple[Any, float]]) -> float:
    """How often shuffled scores differ as much between the key's values, by their ranks."""
    values, scores = zip(*points, strict=True)
    levels, ranks = _levels(values, MOST_LEVELS), stats.rankdata(scores)
    members = levels[:, None] == np.unique(levels)  # [trials, levels]
    if members.shape[1] < 2:
        return 1

    def spread(shuffled: NDArray[np.float64], axis: int) -> Any:
        return ((shuffled @ members) ** 2 / members.sum(0)).sum(axis)

    # As pairings, since SciPy refuses a group of one trial.
    test = stats.permutation_test(
        [ranks], spread, permutation_type="pairings", alternative="greater", rng=0
    )
    return float(test.pvalue)


def _levels(values: tuple[Any, ...], most: int) -> NDArray[np.int64]:
    """Each value's place among the distinct ones. Many numbers are put into `most` bins."""
    if not all(isinstance(value, int | float) for value in values):
        return np.unique([*map(json.dumps, values)], return_inverse=True)[1]
    distinct, places = np.unique(values, return_inverse=True)
    return places * min(most, len(distinct)) // len(distinct)


def _shares(found: Observations) -> dict[str, float]:
    """By Optuna's fANOVA. Where a key had no effect, that counts as one more of its values."""
    columns = {key: tuple(trial.params.get(key) for trial in found.scores) for key in found.keys}
    places = {key: _levels(values, len(values)).tolist() for key, values in columns.items()}
    distributions: dict[str, optuna.distributions.BaseDistribution] = {
        key: optuna.distributions.IntDistribution(0, max(places[key]))
        if all(isinstance(value, int | float) for value in values)
        else optuna.distributions.CategoricalDistribution(range(max(places[key]) + 1))
        for key, values in columns.items()
    }
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize")
    for row, score in enumerate(found.scores.values()):
        params = {key: own[row] for key, own in places.items()}
        study.add_trial(
            optuna.create_trial(value=score, params=params, distributions=distributions)
        )
    evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
