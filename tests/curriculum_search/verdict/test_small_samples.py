"""Paired tests on few sentences or few seeds."""

import random

import numpy as np
import pytest

from benchmarks.simulate_paired_tests import SCORES, equal_systems, false_claims
from curriculum_search.evaluation import Evaluation, format_evaluation
from curriculum_search.verdict.statistics import MIN_SENTENCES, Lead, TailProbabilities, paired_test
from trainers.data.demo import demo_pairs
from trainers.metrics import BLEU, ChrF
from trainers.metrics.scoring import Scorer

REFERENCES = [target for _, target in demo_pairs("valid")]


def with_deletions(lines, rate):
    generator = random.Random(rate)
    return [" ".join(w for w in line.split() if generator.random() >= rate) for line in lines]


def evaluated(sentences, rates):
    references = [[line] for line in REFERENCES[:sentences]]
    systems = [with_deletions(REFERENCES[:sentences], rate) for rate in rates]
    records = [Scorer(references, "13a").scores(own) | {"translations": own} for own in systems]
    found = Evaluation(REFERENCES[:sentences], references, "13a", BLEU).results(*records)
    return found, format_evaluation(found, "BLEU", "other")


@pytest.mark.parametrize("metric", [BLEU, ChrF])
def test_equal_systems_are_told_apart_in_at_most_six_percent_of_tests(metric):
    score = SCORES[metric]
    for pair in equal_systems(metric, with_deletions(REFERENCES, 0.1), REFERENCES).values():
        for totals in (*pair[0, :20], pair[0].sum(axis=0)):
            assert score(totals) == pytest.approx(metric("13a").score(totals.tolist(), 1))
        assert false_claims(pair, score, MIN_SENTENCES, samples=500)[0] <= 0.06


@pytest.mark.parametrize("sentences", [1, 2, MIN_SENTENCES - 1])
def test_evaluate_gives_no_test_on_too_few_sentences(sentences):
    found, text = evaluated(sentences, (0, 0.5))
    against = found["against"]
    assert against["lead"] == pytest.approx(100 - against["bleu"])
    assert [against[name] for name in ("low", "high", "p", "sacrebleu_p")] == [None] * 4
    assert against["sentences_needed"] == 30
    assert text.endswith("a test needs at least 30 sentences.") and "interval" not in text


@pytest.mark.parametrize(("rates", "differ"), [((0, 0.5), True), ((0.2, 0.201), False)])
def test_evaluates_p_agrees_with_its_interval(rates, differ):
    found, text = evaluated(MIN_SENTENCES, rates)
    against = found["against"]
    assert (against["p"] < 0.05) == (not against["low"] < 0 < against["high"]) == differ
    assert "95% interval" in text and against["sentences_needed"] is None


@pytest.mark.parametrize(
    ("contenders", "seeds", "sentences", "requirement"),
    [
        (2, 2, 30, "3 seeds"),
        (4, 1, 30, "2 seeds"),
        (2, 5, 29, "30 sentences"),
        (2, 1, 1, "3 seeds and 30 sentences"),
        (2, 3, 30, None),
        (3, 2, 30, None),
    ],
)
def test_an_untested_lead_says_what_it_needs(contenders, seeds, sentences, requirement):
    resampled = np.random.default_rng(0).normal(size=(contenders, seeds, 50))
    resampled[0] += 100
    lead = paired_test(resampled[..., 0], resampled, sentences, TailProbabilities.of_pairs(1))
    assert Lead(**lead.as_record()) == lead
    assert lead.is_clear_gain == lead.is_tested == (requirement is None)
    if requirement:
        assert lead.requirement == f"a test needs at least {requirement}"
