"""Bayesian optimisation of the Pareto front of quality against time, when times are known first.

A candidate's value is its expected improvement on the best score within each of many time limits,
summed over the limits that it meets. A Gaussian process predicts scores from hyperparameters.
"""

import random
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

Floats = NDArray[np.float64]

NUM_FAST_LIMITS = 32
NUM_SLOW_LIMITS = 4
"""The numbers of time limits up to the candidates' upper quartile of time, and above it."""
NUM_INITIAL_CANDIDATES = 3
LENGTH_SCALE = 1.5
NOISE_VARIANCE = 0.03


def scaled_features(hyperparameters: Floats) -> Floats:
    """Scale each column of [candidates, hyperparameters] to [0, 1], on a log scale if positive."""
    is_positive = (hyperparameters > 0).all(0)
    values = np.log(hyperparameters, where=is_positive, out=hyperparameters.astype(float))
    spreads = np.ptp(values, axis=0)
    return np.asarray((values - values.min(0)) / np.where(spreads > 0, spreads, 1))


def next_candidate(
    features: Floats,
    times: Floats,
    scores: Mapping[int, float],
    running: Collection[int],
    excluded: Collection[int],
    rng: random.Random,
    prior_means: Floats | None = None,
) -> int | None:
    """Return the index of the candidate to train next, or None if all are tried or `excluded`.

    `features` is [candidates, features], from `scaled_features`, and `times` is [candidates].
    `scores` and `running` hold the indices of the finished and of the unfinished candidates.
    The Gaussian process models a score's difference from any `prior_means` [candidates].
    """
    tried = [*scores, *running]
    untried = np.setdiff1d(np.arange(len(times)), [*tried, *excluded])
    if not len(untried):
        return None
    limits = _time_limits(times)
    if len(tried) < NUM_INITIAL_CANDIDATES or len(set(scores.values())) < 2:
        # One of the few fastest, and then any within a random limit.
        limit = rng.choice(limits.tolist()) if tried else limits[1]
        return int(rng.choice(untried[times[untried] <= max(limit, times[untried].min())].tolist()))

    regressor = GaussianProcessRegressor(
        Matern(LENGTH_SCALE, nu=2.5), alpha=NOISE_VARIANCE, optimizer=None, normalize_y=True
    )
    prior = np.zeros(len(times)) if prior_means is None else prior_means
    residuals = np.array(list(scores.values())) - prior[list(scores)]
    regressor.fit(features[list(scores)], residuals)
    if running:  # each is assumed to score as predicted
        residuals = np.concatenate([residuals, regressor.predict(features[list(running)])])
        regressor.fit(features[tried], residuals)
    tried_scores = prior[tried] + residuals
    mean_residual, std = regressor.predict(features[untried], return_std=True)
    mean = prior[untried] + mean_residual

    # These are [limits], and [untried, limits]. A limit that nothing meets has the score 0.
    best_scores = np.where(times[tried, None] <= limits, tried_scores[:, None], 0).max(0)
    gains = mean[:, None] - best_scores
    z = gains / std[:, None]
    improvements = gains * stats.norm.cdf(z) + std[:, None] * stats.norm.pdf(z)
    return int(untried[(improvements * (times[untried, None] <= limits)).sum(1).argmax()])


def _time_limits(times: Floats) -> Floats:
    """Return ascending limits from the least time to the greatest. Most are among the fast ones."""
    quartile = np.quantile(times, 0.75)
    fast_limits = np.geomspace(times.min(), quartile, NUM_FAST_LIMITS)
    return np.concatenate(
        [fast_limits, np.geomspace(quartile, times.max(), NUM_SLOW_LIMITS + 1)[1:]]
    )
