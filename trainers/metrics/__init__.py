"""The metrics that a search can maximise: their interface, BLEU and chrF.

Metrics compare detokenised text with the untouched reference. docs/extending.md describes the
interface for users. Importing this loads neither sacreBLEU nor NumPy.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar

from trainers.caching import cached_property

References = Sequence[Sequence[str]]
"""The reference translations, one or more for each sentence."""
CHRF_MAX_ORDER = 6
CHRF_BETA = 2
"""chrF's weight of recall against precision."""


class Metric:
    """A corpus-level metric, for which higher is better.

    The score is a function of summed per-sentence statistics, so that it can be bootstrapped.
    """

    name: ClassVar[str]
    label: ClassVar[str | None] = None
    """The metric's display name in reports, if it differs from `name`."""
    source_digest: ClassVar[str | None] = None
    """The hash of the plugin file that defines the metric."""

    def __init__(self, tokenizer: str) -> None:
        self.tokenizer = tokenizer

    def statistics(
        self, sources: Sequence[str], translations: Sequence[str], references: Sequence[str]
    ) -> Sequence[float] | Sequence[Sequence[float]]:
        """Return the sufficient statistics of each sentence: a number, or a list of numbers."""
        raise NotImplementedError

    def statistics_against_all(
        self, sources: Sequence[str], translations: Sequence[str], references: References
    ) -> Sequence[float] | Sequence[Sequence[float]]:
        """Return `statistics` given every reference of each sentence. By default, use the first."""
        first_references = [alternatives[0] for alternatives in references]
        return self.statistics(list(sources), list(translations), first_references)

    def score(self, totals: Sequence[float], sentences: int) -> float:
        """Return the corpus score, given each statistic's sum and the number of sentences.

        By default, it is the mean of the first statistic.
        """
        return totals[0] / sentences


class BLEU(Metric):
    """BLEU (Papineni et al. 2002), as sacreBLEU computes it."""

    name = "bleu"
    label = "BLEU"

    def statistics_against_all(
        self, sources: Sequence[str], translations: Sequence[str], references: References
    ) -> list[list[int]]:
        """Return for each sentence both lengths, and the 1- to 4-grams' matches and totals."""
        scores = map(self._sentence_bleu.sentence_score, translations, references)
        return [[score.sys_len, score.ref_len, *score.counts, *score.totals] for score in scores]

    def score(self, totals: Sequence[float], sentences: int) -> float:
        import sacrebleu

        hypothesis_length, reference_length, *ngrams = map(int, totals)
        return sacrebleu.BLEU.compute_bleu(
            ngrams[:4], ngrams[4:], hypothesis_length, reference_length, "exp"
        ).score

    def length(self, sentence: str) -> int:
        """Return the number of tokens in a sentence under BLEU's tokenizer."""
        return len(self._sentence_bleu.tokenizer(sentence).split())

    @cached_property
    def _sentence_bleu(self) -> Any:
        import sacrebleu

        return sacrebleu.BLEU(tokenize=self.tokenizer, force=True, effective_order=True)


class ChrF(Metric):
    """chrF (Popović 2015) with sacreBLEU's defaults: character 1- to 6-grams, and β = 2."""

    name = "chrf"
    label = "chrF"

    def statistics_against_all(
        self, sources: Sequence[str], translations: Sequence[str], references: References
    ) -> list[list[int]]:
        """Return each sentence's n-gram counts against its best reference, as in sacreBLEU."""
        return [
            max(
                (_char_ngram_counts(hypothesis, reference) for reference in alternatives),
                key=lambda counts: self.score(counts, 1),
            )
            for hypothesis, alternatives in zip(translations, references, strict=True)
        ]

    def score(self, totals: Sequence[float], sentences: int) -> float:
        counts_by_order = zip(totals[::3], totals[1::3], totals[2::3], strict=True)
        precisions_and_recalls = [
            (matches / hypothesis_ngrams, matches / reference_ngrams)
            for hypothesis_ngrams, reference_ngrams, matches in counts_by_order
            if hypothesis_ngrams and reference_ngrams
        ]
        precision, recall = map(fmean, zip(*precisions_and_recalls or [(0, 0)], strict=True))
        if precision == 0:
            return 0.0
        return 100 * (1 + CHRF_BETA**2) * precision * recall / (CHRF_BETA**2 * precision + recall)


def _char_ngram_counts(translation: str, reference: str) -> list[int]:
    """Return three counts per order: the translation's n-grams, the reference's, and matches."""
    from sacrebleu.metrics.helpers import extract_all_char_ngrams

    counts = []
    ngrams = (extract_all_char_ngrams(text, CHRF_MAX_ORDER) for text in (translation, reference))
    for hypothesis_ngrams, reference_ngrams in zip(*ngrams, strict=True):
        # sacreBLEU leaves out an order that the reference is too short for.
        counts += [
            hypothesis_ngrams.total() if reference_ngrams else 0,
            reference_ngrams.total(),
            (hypothesis_ngrams & reference_ngrams).total(),
        ]
    return counts


METRICS: dict[str, type[Metric]] = {metric.name: metric for metric in (BLEU, ChrF)}
