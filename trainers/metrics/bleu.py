"""BLEU (Papineni et al. 2002), as sacreBLEU computes it."""

from collections.abc import Sequence
from typing import Any

from trainers.caching import cached_property
from trainers.metrics.base import Metric, References


class BLEU(Metric):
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
