"""Which schedule to try next, by Bayesian optimisation on the schedules' shapes.

Very different keys can make nearly the same schedule, and a baseline may lie outside the ranges.
So the model, a Gaussian process, sees what a schedule does and not how it is spelt.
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

OCTAVES = 5
"""k = 1, 2, up to 4, up to 8, and above."""
LENGTH_SCALES = 0.35, 0.7
NOISE_VARIANCES = 0.05, 0.3
CURRICULUM_COSTS = 4, 8
"""The model is averaged over these three hyperparameters, since a dozen scores cannot settle them.
The last is the prior cost of the curriculum share: the share of the steps not at the final k."""
EXPLORATION_SCALE = 0.5
"""The factor on the posterior standard deviation. With few runs to come, exploring pays less."""


def shape(sample: Sample) -> list[float]:
    """Return a schedule's features: its curriculum share, then its shares of steps by k and task.

    The latter are under a square root, since a stage's first steps matter more than its last.
    """
    schedule, final = sample.training_spec.schedule, sample.recipe.decoding.k
    by_octave, shared, original = [0.0] * OCTAVES, 0.0, 0.0
    for stage in schedule.stages:
        share = stage.steps / schedule.steps
        for k, part in stage.task_mix.shares.items():
            by_octave[_octave(k)] += share * part * (k != final)
        shared += share * (final in stage.ks and len(stage.ks) > 1)
        original += share * bool(stage.task_mix.targets)
    roots = map(math.sqrt, [*by_octave, sum(by_octave[1:]), shared, original])
    return [sum(by_octave), *roots, math.log(schedule.steps)]


def most_promising(
    candidates: Sequence[Sample], known: Sequence[Trial], running: Sequence[Trial]
) -> Sample:
    """Return the candidate with the greatest expected improvement on the best known score."""
    scored = [trial for trial in known if trial.valid_score is not None]
    scores = [trial.valid_score for trial in scored]
    tried = np.array([shape(trial.sample) for trial in (*scored, *running)])
    shapes = np.array([shape(sample) for sample in candidates])
    if len(set(scores)) < 2:  # the shortest curriculum that is unlike those so far
        novelty = cdist(shapes, tried).min(1) if len(tried) else 0
        return candidates[(novelty - 2 * shapes[:, 0]).argmax()]
    models = [
        _expected_improvements(shapes, tried, stats.zscore(scores), *hyperparameters)
        for hyperparameters in product(LENGTH_SCALES, NOISE_VARIANCES, CURRICULUM_COSTS)
    ]
    log_likelihoods, improvements = map(np.array, zip(*models, strict=True))
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    return candidates[(weights @ improvements).argmax()]


def _expected_improvements(
    shapes: Floats, tried: Floats, scores: Floats, length_scale: float, noise: float, cost: float
) -> tuple[float, Floats]:
    """Return one Gaussian process's log marginal likelihood, and each shape's expected improvement.

    The prior mean falls with the square of the curriculum share, at the rate `cost`. The rows of
    `tried` beyond `scores` are still running, and only lower the uncertainty near them.
    """
    # `plan` imports this module, and should not wait for scikit-learn.
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF

    scored = tried[: len(scores)]

    def prior_mean(points: Floats) -> Floats:
        return np.asarray(cost * (np.mean(scored[:, 0] ** 2) - points[:, 0] ** 2))

    process = GaussianProcessRegressor(1 + 2 * RBF(length_scale), alpha=noise, optimizer=None)
    # The posterior variance does not depend on the targets, so the running trials need no scores.
    _, posterior_std = process.fit(tried, np.zeros(len(tried))).predict(shapes, return_std=True)
    process.fit(scored, scores - prior_mean(scored))
    best_mean = (prior_mean(scored) + process.predict(scored)).max()
    gain = prior_mean(shapes) + process.predict(shapes) - best_mean
    std = EXPLORATION_SCALE * posterior_std
    improvements = gain * stats.norm.cdf(gain / std) + std * stats.norm.pdf(gain / std)
    return process.log_marginal_likelihood_value_, improvements


def _octave(k: K) -> int:
    return OCTAVES - 1 if k == N else min(math.ceil(math.log2(k)), OCTAVES - 1)
