"""The interface of a metric. docs/extending.md describes it for users."""

from collections.abc import Sequence
from typing import ClassVar

References = Sequence[Sequence[str]]
"""For each sentence, its one or more references."""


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
