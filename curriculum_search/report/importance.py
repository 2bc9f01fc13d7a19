"""Hyperparameter importance: fANOVA shares for the searched keys that pass a permutation test."""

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

MIN_TRIALS = 6
MAX_LEVELS = 4
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Observations:
    """The scores of comparable trials, and the searched hyperparameters (`keys`) to analyse."""

    score_label: str
    scores: dict[Trial, float]
    keys: list[str]

    def points(self, key: str) -> list[tuple[Any, float]]:
        """Return (value, score) for each trial in which the hyperparameter `key` was active."""
        return [
            (trial.params[key], score)
            for trial, score in self.scores.items()
            if key in trial.params
        ]


@dataclass(frozen=True)
class Importance:
    """One hyperparameter's share of the variance in scores, and the p-value of its effect."""

    share: float
    p: float
    """The p-value, with a Bonferroni correction for the number of keys."""


def collect_observations(study: Study, schedule_trials: Sequence[Trial]) -> dict[str, Observations]:
    """Return each group of comparable trials that is large enough to analyse, by figure name.

    "values" has the trials at the smallest scale (fraction of the full steps), which has the most.
    If those are short runs, the curriculum schedule's keys are analysed apart, as
    "schedule-values", on `schedule_trials`, which differ in nothing else.
    """
    searched = [trial for trial in study.with_role(Role.SEARCH) if trial.state == "complete"]
    scale = min((trial.scale for trial in searched), default=1)
    keys = study.description.searched
    metric = metric_name(study.metric)
    schedule_keys = [key for key in keys if is_schedule_key(key) and scale < 1]
    groups = {
        "values": (
            f"valid {metric}, short run" if scale < 1 else f"valid {metric}",
            [trial for trial in searched if trial.scale == scale],
            [key for key in keys if key not in schedule_keys],
        ),
        "schedule-values": (
            f"valid {metric}",
            [trial for trial in schedule_trials if not trial.baseline],
            schedule_keys,
        ),
    }
    observations = {}
    for name, (score_label, trials, group_keys) in groups.items():
        active_keys = [key for key in group_keys if any(key in trial.params for trial in trials)]
        if active_keys and len(trials) >= MIN_TRIALS:
            scores = {trial: trial.valid_score or 0 for trial in trials}
            observations[name] = Observations(score_label, scores, active_keys)
    return observations


def importances(observations: Observations) -> dict[str, Importance]:
    """Return the importance of each key whose effect on the score is significant.

    The test is needed because fANOVA gives shares even to pure noise.
    """
    p_values = {
        key: len(observations.keys) * _permutation_p_value(observations.points(key))
        for key in observations.keys
    }
    significant_keys = [key for key, p in p_values.items() if p <= SIGNIFICANCE_LEVEL]
    if not significant_keys:
        return {}
    shares = _fanova_shares(observations)
    return {
        key: Importance(shares[key], p_values[key]) for key in shares if key in significant_keys
    }


def _permutation_p_value(points: list[tuple[Any, float]]) -> float:
    """Test whether the score depends on the value, given (value, score) points.

    It is a permutation test of the Kruskal-Wallis statistic, less its constant terms.
    """
    values, scores = zip(*points, strict=True)
    levels = _discretise(values, MAX_LEVELS)
    ranks = stats.rankdata(scores)
    one_hot = levels[:, None] == np.unique(levels)  # [trials, levels]
    if one_hot.shape[1] < 2:
        return 1

    def statistic(permuted_ranks: NDArray[np.float64], axis: int) -> Any:
        return ((permuted_ranks @ one_hot) ** 2 / one_hot.sum(0)).sum(axis)

    # As pairings, since SciPy refuses a group of one trial.
    test = stats.permutation_test(
        [ranks], statistic, permutation_type="pairings", alternative="greater", rng=0
    )
    return float(test.pvalue)


def _discretise(values: tuple[Any, ...], max_bins: int) -> NDArray[np.int64]:
    """Return each value's index among the distinct values, binning numbers into `max_bins`."""
    if not all(isinstance(value, int | float) for value in values):
        return np.unique([*map(json.dumps, values)], return_inverse=True)[1]
    distinct, indices = np.unique(values, return_inverse=True)
    return indices * min(max_bins, len(distinct)) // len(distinct)


def _fanova_shares(observations: Observations) -> dict[str, float]:
    """Return each key's importance by Optuna's fANOVA (Hutter et al. 2014).

    Being inactive in a trial counts as one more value of a key.
    """
    columns = {
        key: tuple(trial.params.get(key) for trial in observations.scores)
        for key in observations.keys
    }
    levels = {key: _discretise(values, len(values)).tolist() for key, values in columns.items()}
    distributions: dict[str, optuna.distributions.BaseDistribution] = {
        key: optuna.distributions.IntDistribution(0, max(levels[key]))
        if all(isinstance(value, int | float) for value in values)
        else optuna.distributions.CategoricalDistribution(range(max(levels[key]) + 1))
        for key, values in columns.items()
    }
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize")
    for row, score in enumerate(observations.scores.values()):
        params = {key: column[row] for key, column in levels.items()}
        study.add_trial(
            optuna.create_trial(value=score, params=params, distributions=distributions)
        )
    evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
