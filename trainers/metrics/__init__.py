"""The metrics that a search can maximise: their interface, BLEU and chrF.

They compare detokenised text with the untouched reference. docs/extending.md describes the
interface for users. Importing this loads neither sacreBLEU nor NumPy.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar

from trainers.caching import cached_property

References = Sequence[Sequence[str]]
"""For each sentence, its one or more references."""
ORDERS = 6
CHRF_BETA = 2
"""chrF's longest character n-gram, and its weight of recall against precision."""


class Metric:
    """Higher is better. A score is a function of sums over sentences, so it can be resampled."""

    name: ClassVar[str]
    label: ClassVar[str | None] = None
    """What reports call it, if not its name."""
    source_digest: ClassVar[str | None] = None
    """The digest of the plugin that defines it."""

    def __init__(self, tokenizer: str) -> None:
        self.tokenizer = tokenizer

    def statistics(
        self, sources: Sequence[str], translations: Sequence[str], references: Sequence[str]
    ) -> Sequence[float] | Sequence[Sequence[float]]:
        """A number for each sentence, or a list of them."""
        raise NotImplementedError

    def statistics_against_all(
        self, sources: Sequence[str], translations: Sequence[str], references: References
    ) -> Sequence[float] | Sequence[Sequence[float]]:
        """By default, only each sentence's first reference counts."""
        return self.statistics(list(sources), list(translations), [own[0] for own in references])

    def score(self, totals: Sequence[float], sentences: int) -> float:
        """The score of a corpus, from the sum of each statistic. By default, the first's mean."""
        return totals[0] / sentences


class BLEU(Metric):
    """BLEU (Papineni et al. 2002), as sacreBLEU computes it."""

    name, label = "bleu", "BLEU"

    def statistics_against_all(
        self, sources: Sequence[str], translations: Sequence[str], references: References
    ) -> list[list[int]]:
        """Both lengths, then the matches and the totals of the 1- to 4-grams."""
        scores = map(self._by_sentence.sentence_score, translations, references)
        return [[s.sys_len, s.ref_len, *s.counts, *s.totals] for s in scores]

    def score(self, totals: Sequence[float], sentences: int) -> float:
        import sacrebleu

        written, reference, *ngrams = map(int, totals)
        return sacrebleu.BLEU.compute_bleu(ngrams[:4], ngrams[4:], written, reference, "exp").score

    def length(self, sentence: str) -> int:
        return len(self._by_sentence.tokenizer(sentence).split())

    @cached_property
    def _by_sentence(self) -> Any:
        import sacrebleu

        return sacrebleu.BLEU(tokenize=self.tokenizer, force=True, effective_order=True)


class ChrF(Metric):
    """chrF (Popović 2015) with sacreBLEU's defaults: character 1- to 6-grams, and β = 2."""

    name, label = "chrf", "chrF"

    def statistics_against_all(
        self, sources: Sequence[str], translations: Sequence[str], references: References
    ) -> list[list[int]]:
        """As in sacreBLEU, a sentence counts against the reference that it matches best."""
        return [
            max((_counts(written, one) for one in own), key=lambda counts: self.score(counts, 1))
            for written, own in zip(translations, references, strict=True)
        ]

    def score(self, totals: Sequence[float], sentences: int) -> float:
        orders = zip(totals[::3], totals[1::3], totals[2::3], strict=True)
        rates = [(same / ours, same / theirs) for ours, theirs, same in orders if ours and theirs]
        precision, recall = map(fmean, zip(*rates or [(0, 0)], strict=True))
        return precision and 100 * (1 + CHRF_BETA**2) * precision * recall / (
            CHRF_BETA**2 * precision + recall
        )


def _counts(translation: str, reference: str) -> list[int]:
    """For each order: the translation's n-grams, the reference's, and their matches."""
    from sacrebleu.metrics.helpers import extract_all_char_ngrams

    counts = []
    sides = (extract_all_char_ngrams(side, ORDERS) for side in (translation, reference))
    for ours, theirs in zip(*sides, strict=True):
        # sacreBLEU leaves out an order that the reference is too short for.
        counts += [ours.total() if theirs else 0, theirs.total(), (ours & theirs).total()]
    return counts


METRICS: dict[str, type[Metric]] = {metric.name: metric for metric in (BLEU, ChrF)}
