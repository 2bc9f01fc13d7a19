"""chrF (Popović 2015) with sacreBLEU's defaults: character 1- to 6-grams, and β = 2."""

from collections.abc import Sequence
from statistics import fmean

from trainers.metrics.base import Metric, References

ORDERS, BETA = 6, 2


class ChrF(Metric):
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
        return precision and 100 * (1 + BETA**2) * precision * recall / (
            BETA**2 * precision + recall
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
