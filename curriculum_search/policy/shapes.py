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
LENGTH_SCALES, NOISES = (0.5, 1, 2), (0.03, 0.1, 0.3)
"""The model is averaged over these, since a dozen scores cannot settle them."""


def shape(sample: Sample) -> list[float]:
    """The share of the steps at each k and in each phase. They are under a root, since a phase's
    first steps matter more than its last."""
    schedule, final = sample.trajectory.schedule, sample.recipe.decoding.k
    by_octave, shared, original = [0.0] * OCTAVES, 0.0, 0.0
    for stage in schedule.stages:
        share = stage.steps / schedule.steps
        for k, part in stage.lesson.shares.items():
            by_octave[_octave(k)] += share * part * (k != final)
        shared += share * (final in stage.ks and len(stage.ks) > 1)
        original += share * bool(stage.lesson.targets)
    roots = map(math.sqrt, [*by_octave, sum(by_octave[1:]), shared, original])
    return [*roots, 1 - sum(by_octave), math.log(schedule.steps)]


def most_promising(
    candidates: Sequence[Sample], known: Sequence[Trial], running: Sequence[Trial]
) -> Sample:
    """The one with the greatest expected improvement on the best that is known."""
    scored = [trial for trial in known if trial.valid_score is not None]
    tried = np.array([shape(trial.sample) for trial in (*scored, *running)])
    shapes, scores = np.array([*map(shape, candidates)]), [trial.valid_score for trial in scored]
    if len(set(scores)) < 2:
        return candidates[cdist(shapes, tried).min(1).argmax() if len(tried) else 0]
    standard = stats.zscore(scores)
    models = [
        _improvements(shapes, tried, standard, *own) for own in product(LENGTH_SCALES, NOISES)
    ]
    evidence, improvements = map(np.array, zip(*models, strict=True))
    return candidates[(np.exp(evidence - evidence.max()) @ improvements).argmax()]


def _improvements(
    shapes: Floats, tried: Floats, scores: Floats, length_scale: float, noise: float
) -> tuple[float, Floats]:
    """The scores' log-likelihood under one model, and each shape's expected improvement.

    The last of `tried` have no score yet. They only lower the doubt about their neighbours.
    """

    def covariance(one: Floats, other: Floats) -> Floats:
        return np.asarray(1 + 2 * np.exp(-cdist(one, other, "sqeuclidean") / 2 / length_scale**2))

    count, to_tried = len(scores), covariance(shapes, tried)
    among = covariance(tried, tried) + noise * np.eye(len(tried))
    weights = np.linalg.solve(among[:count, :count], scores)
    lead = to_tried[:, :count] @ weights - (scores - noise * weights).max()
    explained = (to_tried * np.linalg.solve(among, to_tried.T).T).sum(1)
    doubt = np.sqrt(covariance(shapes[:1], shapes[:1])[0, 0] - explained)
    improvements = lead * stats.norm.cdf(lead / doubt) + doubt * stats.norm.pdf(lead / doubt)
    return stats.multivariate_normal.logpdf(scores, cov=among[:count, :count]), improvements


def _octave(k: K) -> int:
    return OCTAVES - 1 if k == N else min(math.ceil(math.log2(k)), OCTAVES - 1)
