"""BLEU and chrF, from sacreBLEU, on detokenised text against the untouched reference."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF


class Scorer:
    """Scores any number of systems on one set of references, which it reads only once."""

    def __init__(self, references: Sequence[str], tokenizer: str) -> None:
        self._references, self._tokenizer = [list(references)], tokenizer
        # `force` only silences sacreBLEU's advice about text that looks tokenised.
        self._bleu = BLEU(tokenize=tokenizer, references=self._references, force=True)

    def bleu(self, translations: Sequence[str]) -> float:
        return float(self._bleu.corpus_score(translations, None).score)

    def scores(self, translations: Sequence[str]) -> dict[str, Any]:
        return {
            "bleu": self.bleu(translations),
            "chrf": CHRF().corpus_score(translations, self._references).score,
            "signature": str(self._bleu.get_signature()),
        }

    def sentence_counts(self, translations: Sequence[str]) -> list[list[int]]:
        """What each sentence adds to BLEU: both lengths, then n-gram matches and totals."""
        metric = BLEU(tokenize=self._tokenizer, force=True, effective_order=True)
        pairs = zip(translations, self._references[0], strict=True)
        scores = (
            metric.sentence_score(translation, [reference]) for translation, reference in pairs
        )
        return [[s.sys_len, s.ref_len, *s.counts, *s.totals] for s in scores]
