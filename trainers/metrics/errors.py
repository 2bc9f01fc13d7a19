"""Where a system goes wrong: by the length of the sentence, and against another system."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trainers.metrics.base import References
from trainers.metrics.bleu import BLEU

LENGTH_GROUPS, FURTHEST = 4, 5
WRITTEN, REFERENCE = 0, 1
"""Where BLEU's statistics have the two lengths."""


@dataclass(frozen=True)
class LengthGroup:
    """The sentences whose first references have from `shortest` to `longest` of BLEU's tokens."""

    shortest: int
    longest: int
    sentences: int
    bleu: float
    length_ratio: float


class Errors:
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

    def furthest_behind(self, other: "Errors") -> list[int]:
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
