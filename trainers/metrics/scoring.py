"""The scores that reports show: sacreBLEU's BLEU and chrF, and an analysis of errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import sacrebleu

from trainers.data.bleu_tokenizers import require_installed
from trainers.metrics import BLEU, References

LENGTH_GROUPS, FURTHEST = 4, 5
WRITTEN, REFERENCE = 0, 1
"""Where BLEU's statistics have the two lengths."""


class Scorer:
    """Scores any number of systems on one set of references, which it reads only once."""

    def __init__(self, references: References, tokenizer: str) -> None:
        require_installed(tokenizer)
        self._references = list(zip_longest(*references))
        # `force` only silences sacreBLEU's advice about text that looks tokenised.
        self._bleu = sacrebleu.BLEU(tokenize=tokenizer, references=self._references, force=True)

    def bleu(self, translations: Sequence[str]) -> float:
        return float(self._bleu.corpus_score(translations, None).score)

    def scores(self, translations: Sequence[str]) -> dict[str, Any]:
        return {
            "bleu": self.bleu(translations),
            "chrf": sacrebleu.CHRF().corpus_score(translations, self._references).score,
            "signature": str(self._bleu.get_signature()),
        }


@dataclass(frozen=True)
class LengthGroup:
    """The sentences whose first references have from `shortest` to `longest` of BLEU's tokens."""

    shortest: int
    longest: int
    sentences: int
    bleu: float
    length_ratio: float


class ErrorAnalysis:
    """An error analysis of one system: by sentence length, and against another system."""

    def __init__(self, translations: Sequence[str], references: References, tokenizer: str) -> None:
        self._bleu = bleu = BLEU(tokenizer)
        self._statistics = np.array(bleu.statistics_against_all([], translations, references))
        # BLEU's own reference length is the one nearest the system's, so systems would differ.
        self._lengths = np.array([bleu.length(own[0]) for own in references])

    @property
    def length_ratio(self) -> float:
        return self._group(self._lengths >= 0).length_ratio

    def by_length(self) -> list[LengthGroup]:
        """In groups of about equal size."""
        edges = np.quantile(self._lengths, np.linspace(0, 1, LENGTH_GROUPS + 1)[1:-1])
        places = np.searchsorted(edges, self._lengths)
        return [self._group(places == place) for place in np.unique(places)]

    def furthest_behind(self, other: "ErrorAnalysis") -> list[int]:
        """The places of the sentences on which the other matches the most n-grams more, for their
        length. Ten tokens are added to that, or the shortest would always lead."""
        gaps = (other._statistics - self._statistics)[:, 2:6].sum(1) / (self._lengths + 10)
        return [
            int(place) for place in np.argsort(-gaps, kind="stable")[:FURTHEST] if gaps[place] > 0
        ]

    def _group(self, members: np.ndarray) -> LengthGroup:
        totals, lengths = self._statistics[members].sum(0), self._lengths[members]
        ratio = float(totals[WRITTEN] / max(totals[REFERENCE], 1))
        bleu = self._bleu.score(totals.tolist(), len(lengths))
        return LengthGroup(int(lengths.min()), int(lengths.max()), len(lengths), bleu, ratio)
