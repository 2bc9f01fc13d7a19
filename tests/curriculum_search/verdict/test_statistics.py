import random

import numpy as np
import pytest
import sacrebleu
from sacrebleu.significance import PairedTest
from scipy import stats

from curriculum_search.verdict.statistics import (
    TailProbabilities,
    estimate_lead,
    p_value,
    sentence_variance,
)
from trainers.data.demo import demo_pairs
from trainers.metrics import BLEU, ChrF
from trainers.metrics.bootstrap import CorpusStatistics, paired_p_value
from trainers.metrics.scoring import Scorer


def paired_lead(scores, resampled, pairs):
    return estimate_lead(scores, sentence_variance(resampled), TailProbabilities.of_pairs(pairs))


@pytest.mark.parametrize("metric", [BLEU, ChrF])
@pytest.mark.parametrize("keep", [0, 3, 5, 99])
@pytest.mark.parametrize("several", [False, True])
def test_sentence_statistics_add_up_to_sacrebleus_score(dataset, metric, keep, several):
    lines = [*(own[0] for own in dataset.held_out("valid")[1][:40]), "el", ""]
    written = [" ".join([*line.split()[:keep], "el"]) for line in lines]
    references = [
        [line, f"{line[:20]} el"][: 1 + several * (n % 2)] for n, line in enumerate(lines)
    ]
    found = CorpusStatistics(metric, "13a", lines, written, references).score()
    assert found == pytest.approx(Scorer(references, "13a").scores(written)[metric.name])


def test_sentence_noise_is_what_persists_over_seeds(dataset):
    sources, references = dataset.held_out("valid")

    def garbled(seed):
        spoilt = np.random.default_rng(seed).random(len(references)) < 0.5
        written = [
            line[::-1] if bad else line for (line,), bad in zip(references, spoilt, strict=True)
        ]
        return CorpusStatistics(BLEU, "13a", sources, written, references).resampled()

    runs = [garbled(seed) for seed in range(6)]
    own_weaknesses = sentence_variance(np.array([[runs[0]] * 3, [runs[1]] * 3]))
    by_chance = sentence_variance(np.array([runs[:3], runs[3:]]))
    same_weaknesses = sentence_variance(np.array([[runs[0]] * 3] * 2))
    assert own_weaknesses > 10 * by_chance >= same_weaknesses == pytest.approx(0)


def test_with_two_contenders_and_no_sentence_noise_it_is_a_paired_t_interval():
    scores = np.array([[25.9, 26.4, 26.0], [25.1, 25.2, 25.4]])
    expected = stats.ttest_rel(*scores).confidence_interval()
    found = estimate_lead(scores, 0, TailProbabilities.of_winner(2, 2))
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_sentence_noise_alone_can_hide_a_lead():
    scores = np.array([[26.0, 26.01, 26.0], [25.5, 25.5, 25.51]])
    assert estimate_lead(scores, 0.01, TailProbabilities.of_winner(2, 2)).is_clear_gain
    assert not estimate_lead(scores, 0.25, TailProbabilities.of_winner(2, 2)).is_clear_gain


@pytest.mark.parametrize("spoilt", [2, 6, 40])
def test_the_paired_test_is_sacrebleus(spoilt):
    sources, references = zip(*demo_pairs("valid"), strict=True)
    generator = random.Random(spoilt)

    def system(errors):
        wrong = generator.sample(range(len(references)), errors)
        return [" ".join(r.split()[::-1]) if n in wrong else r for n, r in enumerate(references)]

    systems = {"first": system(60), "second": system(60 + spoilt)}
    test = PairedTest([*systems.items()], {"BLEU": sacrebleu.BLEU()}, [references], "bs", 1000)
    own, other = (
        [CorpusStatistics(BLEU, "13a", sources, written, [[r] for r in references])]
        for written in systems.values()
    )
    assert paired_p_value(own, other) == pytest.approx(test()[1]["BLEU"][1].p_value, abs=0.0011)
    assert paired_p_value(own, own) == 1


@pytest.mark.parametrize(
    ("noises", "seeds"), [([0.2, 0.6], 4), ([0.3] * 4, 2)], ids=["a pair", "pooled"]
)
def test_a_paired_leads_interval_covers_the_truth_19_times_in_20(noises, seeds):
    generator, covered = np.random.default_rng(0), 0
    for _ in range(400):
        sentences = generator.normal(0, 0.3, (len(noises), 1, 101))  # the first set was drawn
        scores = sentences[:, :, 0] + generator.normal(0, noises, (seeds, len(noises))).T
        scores[0] += 1
        found = paired_lead(scores, scores[:, :, None] + sentences[:, :, 1:], 1)
        covered += found.low < 1 < found.high
    assert 0.94 < covered / 400 < 1


def test_with_no_sentence_noise_p_is_the_paired_t_tests():
    scores = np.array([[25.9, 26.4, 26.0], [25.1, 25.2, 25.9]])
    expected, resampled = stats.ttest_rel(*scores).pvalue, scores[:, :, None]
    assert p_value(paired_lead(scores, resampled, 1), 2, 3, 1) == pytest.approx(expected)
    assert p_value(paired_lead(scores, resampled, 3), 2, 3, 3) == pytest.approx(3 * expected)
    assert p_value(paired_lead(scores[[0, 0]], resampled[[0, 0]], 1), 2, 3, 1) == 1


@pytest.mark.parametrize(("contenders", "seeds", "leads"), [(2, 2, 1), (2, 5, 3), (5, 3, 4)])
def test_p_is_under_five_percent_just_when_the_interval_excludes_zero(contenders, seeds, leads):
    generator = np.random.default_rng(0)
    scores = generator.normal(0, 0.3, (contenders, seeds))
    resampled = scores[:, :, None] + generator.normal(0, 0.3, (contenders, 1, 100))
    low = paired_lead(scores, resampled, leads).low
    for above_zero in (-0.01, 0.01):
        moved = scores + (above_zero - low) * (np.arange(contenders) == 0)[:, None]
        found = paired_lead(moved, resampled, leads)
        p = p_value(found, contenders, seeds, leads)
        assert p == pytest.approx(0.05, abs=0.01)
        assert (p < 0.05) == found.excludes_zero == (above_zero > 0)
