"""Bayesian optimisation of the curriculum schedule, with a Gaussian process on its features.

A schedule says when each k (tokens decoded in parallel; N is the whole sentence) is trained. Very
different parameters can give nearly the same schedule, and a baseline may lie outside the searched
ranges. So the model sees a schedule's shape, as features, and not its parameters.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.spatial.distance import cdist

from curriculum_search.space.sample import Sample
from curriculum_search.study.trial import Trial
from trainers.curriculum.schedule import K, N

Floats = NDArray[np.float64]

NUM_K_BUCKETS = 5
"""The buckets are k = 1, 2, up to 4, up to 8, and above."""
LENGTH_SCALES = 0.35, 0.7
NOISE_VARIANCES = 0.05, 0.3
CURRICULUM_COSTS = 4, 8
"""The model is averaged over these three hyperparameters, since a dozen scores cannot settle them.
The last is the prior cost of the curriculum share: the share of the steps not at the final k."""
EXPLORATION_SCALE = 0.5
"""The factor on the posterior standard deviation. With few runs to come, exploring pays less."""


def schedule_features(sample: Sample) -> list[float]:
    """Return the feature vector of a sample's schedule.

    First is the curriculum share, and last the log of the steps. Between them are the shares of the
    steps in each bucket of non-final k, at any non-final k > 1, in stages that mix the final k with
    others, and in stages that override the targets. Those are under a square root, since a stage's
    first steps matter more than its last.
    """
    schedule = sample.training_spec.schedule
    final_k = sample.recipe.decoding.k
    bucket_shares = [0.0] * NUM_K_BUCKETS
    mixed_share = 0.0
    other_targets_share = 0.0
    for stage in schedule.stages:
        stage_share = stage.steps / schedule.steps
        for k, batch_share in stage.task_mix.shares.items():
            if k != final_k:
                bucket_shares[_k_bucket(k)] += stage_share * batch_share
        if final_k in stage.ks and len(stage.ks) > 1:
            mixed_share += stage_share
        if stage.task_mix.targets:
            other_targets_share += stage_share
    shares = [*bucket_shares, sum(bucket_shares[1:]), mixed_share, other_targets_share]
    return [sum(bucket_shares), *map(math.sqrt, shares), math.log(schedule.steps)]


def most_promising(
    candidates: Sequence[Sample], finished: Sequence[Trial], running: Sequence[Trial]
) -> Sample:
    """Return the candidate with the greatest expected improvement on the best score so far.

    The expectation is averaged over a grid of hyperparameters, weighted by marginal likelihood.
    Until two scores differ, it returns a short curriculum that is far from those tried.
    """
    scored = [trial for trial in finished if trial.valid_score is not None]
    scores = [trial.valid_score for trial in scored]
    tried_features = np.array([schedule_features(trial.sample) for trial in (*scored, *running)])
    candidate_features = np.array([schedule_features(sample) for sample in candidates])
    if len(set(scores)) < 2:
        novelty = cdist(candidate_features, tried_features).min(1) if len(tried_features) else 0
        return candidates[(novelty - 2 * candidate_features[:, 0]).argmax()]
    predictions = [
        _expected_improvements(
            candidate_features, tried_features, stats.zscore(scores), *hyperparameters
        )
        for hyperparameters in product(LENGTH_SCALES, NOISE_VARIANCES, CURRICULUM_COSTS)
    ]
    log_likelihoods, improvements = map(np.array, zip(*predictions, strict=True))
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    return candidates[(weights @ improvements).argmax()]


def _expected_improvements(
    candidate_features: Floats,
    tried_features: Floats,
    scores: Floats,
    length_scale: float,
    noise_variance: float,
    curriculum_cost: float,
) -> tuple[float, Floats]:
    """Return one Gaussian process's log marginal likelihood and the expected improvements.

    Features are [schedules, features], and the improvements are [candidates]. The prior mean falls
    with the square of the curriculum share (column 0), at the rate `curriculum_cost`. Rows of
    `tried_features` beyond `len(scores)` are running trials, which only lower the variance nearby.
    """
    # `plan` imports this module, and should not wait for scikit-learn.
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF

    scored_features = tried_features[: len(scores)]

    def prior_mean(features: Floats) -> Floats:
        return np.asarray(
            curriculum_cost * (np.mean(scored_features[:, 0] ** 2) - features[:, 0] ** 2)
        )

    regressor = GaussianProcessRegressor(
        1 + 2 * RBF(length_scale), alpha=noise_variance, optimizer=None
    )
    # The posterior variance does not depend on the targets, so the running trials need no scores.
    _, posterior_std = regressor.fit(tried_features, np.zeros(len(tried_features))).predict(
        candidate_features, return_std=True
    )
    regressor.fit(scored_features, scores - prior_mean(scored_features))
    best_mean = (prior_mean(scored_features) + regressor.predict(scored_features)).max()
    gain = prior_mean(candidate_features) + regressor.predict(candidate_features) - best_mean
    std = EXPLORATION_SCALE * posterior_std
    improvements = gain * stats.norm.cdf(gain / std) + std * stats.norm.pdf(gain / std)
    return regressor.log_marginal_likelihood_value_, improvements


def _k_bucket(k: K) -> int:
    """Return the index of k's power-of-two bucket."""
    return NUM_K_BUCKETS - 1 if k == N else min(math.ceil(math.log2(k)), NUM_K_BUCKETS - 1)
