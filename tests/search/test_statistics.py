import numpy as np
import pytest
from scipy import stats

from curriculum_search.search.statistics import bleu_from_counts, lead, resampled_means
from trainers.scoring import Scorer


@pytest.mark.parametrize("keep", [3, 5, 99])
def test_sentence_counts_add_up_to_sacrebleus_score(dataset, keep):
    references = dataset.held_out("valid")[1][:40]
    written = [" ".join([*line.split()[:keep], "el"]) for line in references]
    scorer = Scorer(references, "13a")
    total = np.array(scorer.sentence_counts(written), dtype=float).sum(0)
    assert bleu_from_counts(total) == pytest.approx(scorer.bleu(written))


def test_the_bootstrap_is_paired(dataset):
    references = dataset.held_out("valid")[1][:40]
    counts = Scorer(references, "13a").sentence_counts([line[:25] for line in references])
    one, twin = resampled_means(np.array([[counts], [counts]]))
    assert one.std() > 1
    assert (one == twin).all()


def test_with_two_contenders_and_no_sentence_noise_it_is_a_paired_t_interval():
    scores = np.array([[25.9, 26.4, 26.0], [25.1, 25.2, 25.4]])
    expected = stats.ttest_rel(*scores).confidence_interval()
    found = lead(scores, 0, 1, sentence_variance=0)
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_sentence_noise_alone_can_hide_a_lead():
    scores = np.array([[26.0, 26.01, 26.0], [25.5, 25.5, 25.51]])
    assert lead(scores, 0, 1, sentence_variance=0.01).clear
    assert not lead(scores, 0, 1, sentence_variance=0.25).clear
