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
LENGTH_SCALES, NOISES, DETOUR_COSTS = (0.35, 0.7), (0.05, 0.3), (4, 8)
"""The model is averaged over these, since a dozen scores cannot settle them. A detour is the share
of the steps that are not at the final k, and until scores say otherwise, a long one costs much."""
DOUBT = 0.5
"""With so few runs to come, it pays to explore less than the model's doubt would have it."""


def shape(sample: Sample) -> list[float]:
    """Its detour, and then the share of the steps at each k and in each phase. Those are under a
    root, since a phase's first steps matter more than its last."""
    schedule, final = sample.trajectory.schedule, sample.recipe.decoding.k
    by_octave, shared, original = [0.0] * OCTAVES, 0.0, 0.0
    for stage in schedule.stages:
        share = stage.steps / schedule.steps
        for k, part in stage.lesson.shares.items():
            by_octave[_octave(k)] += share * part * (k != final)
        shared += share * (final in stage.ks and len(stage.ks) > 1)
        original += share * bool(stage.lesson.targets)
    roots = map(math.sqrt, [*by_octave, sum(by_octave[1:]), shared, original])
    return [sum(by_octave), *roots, math.log(schedule.steps)]


def most_promising(
    candidates: Sequence[Sample], known: Sequence[Trial], running: Sequence[Trial]
) -> Sample:
    """The one with the greatest expected improvement on the best that is known."""
    scored = [trial for trial in known if trial.valid_score is not None]
    tried = np.array([shape(trial.sample) for trial in (*scored, *running)])
    shapes, scores = np.array([*map(shape, candidates)]), [trial.valid_score for trial in scored]
    if len(set(scores)) < 2:  # the shortest detour that is unlike those so far
        novelty = cdist(shapes, tried).min(1) if len(tried) else 0
        return candidates[(novelty - 2 * shapes[:, 0]).argmax()]
    settings = product(LENGTH_SCALES, NOISES, DETOUR_COSTS)
    models = [_improvements(shapes, tried, stats.zscore(scores), *own) for own in settings]
    evidence, improvements = map(np.array, zip(*models, strict=True))
    return candidates[(np.exp(evidence - evidence.max()) @ improvements).argmax()]


def _improvements(
    shapes: Floats, tried: Floats, scores: Floats, length_scale: float, noise: float, cost: float
) -> tuple[float, Floats]:
    """The scores' log-likelihood under one model, and each shape's expected improvement.

    The last of `tried` have no score yet. They only lower the doubt about their neighbours.
    """

    def covariance(one: Floats, other: Floats) -> Floats:
        return np.asarray(1 + 2 * np.exp(-cdist(one, other, "sqeuclidean") / 2 / length_scale**2))

    def prior(own: Floats) -> Floats:
        return np.asarray(cost * (np.mean(tried[:count, 0] ** 2) - own[:, 0] ** 2))

    count, to_tried = len(scores), covariance(shapes, tried)
    among = covariance(tried, tried) + noise * np.eye(len(tried))
    surprises = scores - prior(tried[:count])
    weights = np.linalg.solve(among[:count, :count], surprises)
    lead = prior(shapes) + to_tried[:, :count] @ weights - (scores - noise * weights).max()
    explained = (to_tried * np.linalg.solve(among, to_tried.T).T).sum(1)
    doubt = DOUBT * np.sqrt(covariance(shapes[:1], shapes[:1])[0, 0] - explained)
    improvements = lead * stats.norm.cdf(lead / doubt) + doubt * stats.norm.pdf(lead / doubt)
    return stats.multivariate_normal.logpdf(surprises, cov=among[:count, :count]), improvements


def _octave(k: K) -> int:
    return OCTAVES - 1 if k == N else min(math.ceil(math.log2(k)), OCTAVES - 1)
