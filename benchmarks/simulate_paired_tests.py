"""How often a paired test claims a difference between equal systems, by the number of sentences.

    python -m benchmarks.simulate_paired_tests OUTPUT REFERENCE [OUTPUT REFERENCE ...]

Pairs of systems are made by deleting words from a real system's output. The two of a pair have the
same score on the whole corpus, and each test sees a random sample of its sentences.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy import stats

from curriculum_search.verdict.statistics import (
    FloatArray,
    TailProbabilities,
    estimate_lead,
    sentence_variance,
    small_sample_factor,
)
from trainers.metrics import BLEU, CHRF_BETA, ChrF, Metric
from trainers.metrics.bootstrap import NUM_RESAMPLES, bootstrap_p_value

TESTS = ("ours", "Student's t", "normal interval", "sacreBLEU's p < 0.05")
Score = Callable[[FloatArray], FloatArray]


def bleu(totals: FloatArray) -> FloatArray:
    """`BLEU.score`, vectorised over all but the last axis."""
    length, reference_length = totals[..., 0], totals[..., 1]
    matches, ngrams = totals[..., 2:6], totals[..., 6:]
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=-1))
    precision = (smoothed / ngrams.clip(1)).prod(axis=-1) ** 0.25
    brevity = np.exp(np.minimum(0, 1 - reference_length / length.clip(1)))
    return np.where((ngrams[..., 3] > 0) & (matches[..., 0] > 0), 100 * brevity * precision, 0)


def chrf(totals: FloatArray) -> FloatArray:
    """`ChrF.score`, vectorised over all but the last axis."""
    ngrams, reference_ngrams, matches = totals[..., ::3], totals[..., 1::3], totals[..., 2::3]
    orders = (ngrams > 0).sum(axis=-1).clip(1)
    precision = (matches / ngrams.clip(1)).sum(axis=-1) / orders
    recall = (matches / reference_ngrams.clip(1)).sum(axis=-1) / orders
    denominator = (CHRF_BETA**2 * precision + recall).clip(1e-12)
    return np.asarray(100 * (1 + CHRF_BETA**2) * precision * recall / denominator)


SCORES: dict[type[Metric], Score] = {BLEU: bleu, ChrF: chrf}


def equal_systems(
    metric: type[Metric], outputs: Sequence[str], references: Sequence[str]
) -> dict[str, FloatArray]:
    """Pairs of equal systems by how they differ, as statistics of [2, sentences, statistics]."""
    generator = random.Random(0)

    def with_deletions(rate: float) -> FloatArray:
        hypotheses = [
            " ".join(word for word in line.split() if generator.random() >= rate)
            for line in outputs
        ]
        listed = [[reference] for reference in references]
        return np.array(metric("13a").statistics_against_all([], hypotheses, listed), dtype=float)

    intact, first, second, damaged = map(with_deletions, (0, 0.1, 0.1, 0.2))
    differs = np.arange(len(outputs))[:, None] % 5 == 0
    return {
        "in every sentence": _mirrored(first, second),
        "in one sentence of five": _mirrored(first, np.where(differs, second, first)),
        "in how errors are spread": np.array(
            [first, _mixture_scoring_as(first, intact, damaged, SCORES[metric])]
        ),
    }


def false_claims(pair: FloatArray, score: Score, sentences: int, samples: int) -> FloatArray:
    """For each of `TESTS`, the share of samples in which it claims a difference.

    Ours is applied below its minimum size too, to show why there is one.
    """
    generator = np.random.default_rng(sentences)
    weights = generator.multinomial(sentences, [1 / sentences] * sentences, NUM_RESAMPLES).astype(
        float
    )
    tails = TailProbabilities.of_pairs(1)
    factor = small_sample_factor(sentences, tails.sentences)
    student_margin = stats.t.isf(tails.sentences, sentences - 1) / np.sqrt(1 - 1 / sentences)
    normal_margin = stats.norm.isf(tails.sentences)
    claims = []
    for _ in range(samples):
        sample = pair[:, generator.integers(pair.shape[1], size=sentences)]
        scores = score(sample.sum(axis=1))
        resampled = score(weights @ sample)
        variance = sentence_variance(resampled[:, None])
        ours = estimate_lead(scores[:, None], factor * variance, tails)
        student = abs(ours.score) > student_margin * np.sqrt(variance)
        normal = abs(ours.score) > normal_margin * np.sqrt(variance)
        p = bootstrap_p_value(ours.score, resampled[0] - resampled[1])
        claims.append([ours.excludes_zero, student, normal, p < 0.05])
    return np.asarray(np.mean(claims, axis=0))


def _mirrored(first: FloatArray, second: FloatArray) -> FloatArray:
    """A pair in which every sentence also occurs with its two translations swapped."""
    return np.array([np.vstack([first, second]), np.vstack([second, first])])


def _mixture_scoring_as(
    target: FloatArray, good: FloatArray, bad: FloatArray, score: Score
) -> FloatArray:
    """`good`, with as many random sentences taken from `bad` as give it the score of `target`."""
    order = np.random.default_rng(0).permutation(len(good))
    totals = good.sum(axis=0) + np.cumsum((bad - good)[order], axis=0)
    replaced = order[: 1 + np.abs(score(totals) - score(target.sum(axis=0))).argmin()]
    mixture = good.copy()
    mixture[replaced] = bad[replaced]
    return mixture


def _lines(paths: Sequence[Path]) -> list[str]:
    return [line for path in paths for line in path.read_text(encoding="utf-8").splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="OUTPUT REFERENCE")
    parser.add_argument("--sizes", type=int, nargs="+", default=[2, 10, 30, 50, 100, 500])
    parser.add_argument("--samples", type=int, default=3000)
    options = parser.parse_args()
    outputs, references = _lines(options.files[::2]), _lines(options.files[1::2])
    print(f"| Metric | The systems differ | Sentences | {' | '.join(TESTS)} |")
    for metric, score in SCORES.items():
        for difference, pair in equal_systems(metric, outputs, references).items():
            for size in options.sizes:
                shares = false_claims(pair, score, size, options.samples)
                cells = " | ".join(f"{share:.1%}" for share in shares)
                print(f"| {metric.label} | {difference} | {size} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
