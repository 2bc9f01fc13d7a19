"""The BLEU and chrF that every result is reported with, from sacreBLEU."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from trainers.data.bleu_tokenizers import require_installed
from trainers.metrics.base import References


class Scorer:
    """Scores any number of systems on one set of references, which it reads only once."""

    def __init__(self, references: References, tokenizer: str) -> None:
        require_installed(tokenizer)
        self._references = list(zip_longest(*references))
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
