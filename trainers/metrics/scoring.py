"""The scores that reports show: sacreBLEU's BLEU and chrF, and an analysis of errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import sacrebleu

from trainers.data.bleu_tokenizers import require_installed
from trainers.metrics import BLEU, References

NUM_LENGTH_GROUPS = 4
MAX_WORST_SENTENCES = 5
# The columns of BLEU's per-sentence statistics.
HYPOTHESIS_LENGTH = 0
REFERENCE_LENGTH = 1
NGRAM_MATCHES = slice(2, 6)


class Scorer:
    """Corpus BLEU and chrF against fixed references, which BLEU tokenises only once.

    With `lowercase`, both ignore case.
    """

    def __init__(self, references: References, tokenizer: str, lowercase: bool = False) -> None:
        require_installed(tokenizer)
        self._references = list(zip_longest(*references))
        # `force` only silences sacreBLEU's advice about text that looks tokenised.
        self._bleu = sacrebleu.BLEU(
            lowercase=lowercase, tokenize=tokenizer, references=self._references, force=True
        )
        self._chrf = sacrebleu.CHRF(lowercase=lowercase)

    def bleu(self, translations: Sequence[str]) -> float:
        return float(self._bleu.corpus_score(translations, None).score)

    def scores(self, translations: Sequence[str]) -> dict[str, Any]:
        return {
            "bleu": self.bleu(translations),
            "chrf": self._chrf.corpus_score(translations, self._references).score,
            "signature": str(self._bleu.get_signature()),
        }


@dataclass(frozen=True)
class LengthGroup:
    """The scores of the sentences whose first reference has `shortest` to `longest` tokens."""

    shortest: int
    longest: int
    sentences: int
    bleu: float
    length_ratio: float


class ErrorAnalysis:
    """An error analysis of one system: by sentence length, and against another system."""

    def __init__(self, translations: Sequence[str], references: References, tokenizer: str) -> None:
        self._bleu = BLEU(tokenizer)
        self._statistics = np.array(self._bleu.statistics_against_all([], translations, references))
        # BLEU's own reference length is the one nearest the system's, so systems would differ.
        self._reference_lengths = np.array(
            [self._bleu.length(alternatives[0]) for alternatives in references]
        )

    @property
    def length_ratio(self) -> float:
        """The total length of the translations over that of the references."""
        return self._score_group(self._reference_lengths >= 0).length_ratio

    def by_length(self) -> list[LengthGroup]:
        """Return the scores by reference length, in groups of about equal size."""
        edges = np.quantile(self._reference_lengths, np.linspace(0, 1, NUM_LENGTH_GROUPS + 1)[1:-1])
        group_ids = np.searchsorted(edges, self._reference_lengths)
        return [self._score_group(group_ids == group_id) for group_id in np.unique(group_ids)]

    def furthest_behind(self, other: "ErrorAnalysis") -> list[int]:
        """Return the indices of the sentences on which this system trails `other` the most.

        The deficit is in n-gram matches per reference token. Ten tokens are added to each length,
        or the shortest sentences would always come first.
        """
        missed_matches = (other._statistics - self._statistics)[:, NGRAM_MATCHES].sum(1)
        deficits = missed_matches / (self._reference_lengths + 10)
        worst = np.argsort(-deficits, kind="stable")[:MAX_WORST_SENTENCES]
        return [int(index) for index in worst if deficits[index] > 0]

    def _score_group(self, mask: np.ndarray) -> LengthGroup:
        """Score the sentences that a boolean mask [num_sentences] selects."""
        totals = self._statistics[mask].sum(0)
        lengths = self._reference_lengths[mask]
        ratio = float(totals[HYPOTHESIS_LENGTH] / max(totals[REFERENCE_LENGTH], 1))
        bleu = self._bleu.score(totals.tolist(), len(lengths))
        return LengthGroup(int(lengths.min()), int(lengths.max()), len(lengths), bleu, ratio)
