"""Predicting the decoding time of every sample of a space, from the few that have been timed.

A sample is one recipe of the space. Its time is modelled as a sum of terms that follow from its
sizes, with non-negative coefficients that are fitted for each runtime.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.linalg import qr
from scipy.optimize import nnls

from curriculum_search.policy.front_sampler import Floats
from curriculum_search.space.sample import Sample
from trainers.config.sections import MAX_ADAPTIVE_ITERATIONS
from trainers.curriculum.schedule import N

TYPICAL_SENTENCE_TOKENS = 16


def cost_terms(sample: Sample) -> tuple[float, ...]:
    """Return the amounts of each kind of work that decoding does, per target token."""
    recipe = sample.recipe
    model = recipe.model
    encoder_layers, decoder_layers = model.depths
    k = recipe.decoding.k
    if k == N:
        passes = MAX_ADAPTIVE_ITERATIONS if recipe.iterations == "adaptive" else recipe.iterations
        decoder_calls = passes / TYPICAL_SENTENCE_TOKENS
        decoder_positions = passes * recipe.candidates * sample.training_spec.objective.cost
    else:
        decoder_calls = 1 / k
        decoder_positions = recipe.beam
    square = model.d_model**2
    feed_forward = 2 * model.d_model * model.d_hidden
    return (
        1,
        encoder_layers,
        encoder_layers * (4 * square + feed_forward) + decoder_layers * 2 * square,
        decoder_calls,
        decoder_calls * decoder_layers,
        decoder_positions * decoder_layers * (6 * square + feed_forward),
        decoder_positions * model.d_model,  # the output layer
        recipe.beam if recipe.beam > 1 else 0,  # the softmax, and reordering the cache
    )


def samples_to_time(samples: Sequence[Sample]) -> list[Sample]:
    """Return the fewest samples whose times determine the coefficients, by pivoted QR."""
    chosen = []
    for indices in _indices_by_runtime(samples).values():
        terms = np.array([cost_terms(samples[index]) for index in indices])
        terms = terms / terms.mean(0).clip(min=1e-9)
        terms /= np.linalg.norm(terms, axis=1, keepdims=True)  # errors are relative to the time
        pivots = qr(terms.T, mode="r", pivoting=True)[1]
        chosen += [samples[indices[pivot]] for pivot in pivots[: np.linalg.matrix_rank(terms)]]
    return chosen


def predict_times(samples: Sequence[Sample], timed: Sequence[tuple[Sample, float]]) -> Floats:
    """Return each sample's time: as it was measured, or else fitted to those of its runtime."""
    times = np.full(len(samples), max((time for _, time in timed), default=1.0))
    for runtime, indices in _indices_by_runtime(samples).items():
        measured = {
            cost_terms(sample): time for sample, time in timed if _runtime(sample) == runtime
        }
        if not measured:
            continue
        relative_terms = np.array([np.divide(terms, time) for terms, time in measured.items()])
        scales = relative_terms.max(0).clip(min=1e-9)
        coefficients = nnls(relative_terms / scales, np.ones(len(measured)))[0] / scales
        for index in indices:
            terms = cost_terms(samples[index])
            times[index] = measured.get(terms) or coefficients @ terms
    return times


def _runtime(sample: Sample) -> tuple[bool, bool]:
    """Return a key that tells CTranslate2, ONNX Runtime and PyTorch apart."""
    recipe = sample.recipe
    return recipe.decoding.k == 1 and recipe.model.portable, recipe.candidates > 1


def _indices_by_runtime(samples: Sequence[Sample]) -> dict[tuple[bool, bool], list[int]]:
    indices = defaultdict(list)
    for index, sample in enumerate(samples):
        indices[_runtime(sample)].append(index)
    return indices
