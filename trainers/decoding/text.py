"""From lines to batches of tokens and back, whatever runs the model. No torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain, islice
from statistics import fmean
from typing import TypeVar

from trainers.data.sentences import join_sentences
from trainers.data.sources.base import TEXT_SOURCE, Source
from trainers.data.vocabulary import EOS, Vocabulary
from trainers.decoding.methods import Method
from trainers.decoding.sequences import Tokens, batches_by_length
from trainers.errors import is_out_of_memory
from trainers.progress import heartbeat

T = TypeVar("T")
Scored = tuple[T, float]
"""A translation, and its log-probability per token."""


class TextTranslator(ABC):
    vocabulary: Vocabulary
    max_length: int
    source: Source = TEXT_SOURCE
    batch_size: int | None
    """The most sentences in a batch, which is also held to a number of tokens."""

    def translate(self, lines: Sequence[str], method: Method) -> list[str]:
        """One line for each line."""
        parts = self.encode(lines)
        return self.join_parts(self.translate_tokens([*chain(*parts)], method), parts)

    def translate_nbest(
        self, lines: Sequence[str], method: Method, count: int
    ) -> list[list[Scored[str]]]:
        """`count` translations of each line, best first. Where fewer differ, the last repeats."""
        parts = self.encode(lines)
        nothing = [(list[int](), 0.0)]
        scored = iter(self._in_batches([*chain(*parts)], method, self._decode_scored, nothing))
        found = [[self._distinct(next(scored)) for _ in own] for own in parts]
        return [
            sorted((self._at_rank(own, rank) for rank in range(count)), key=lambda one: -one[1])
            for own in found
        ]

    def encode(self, lines: Sequence[str]) -> list[list[Tokens]]:
        """Each line's parts, which are translated one by one."""
        return [self.source.parts(line, self.vocabulary, self.max_length) for line in lines]

    def join_parts(self, written: Sequence[Tokens], parts: Sequence[Sequence[Tokens]]) -> list[str]:
        """The translations of all the `parts`, joined into a line for each line that those were."""
        sentences = iter(self.detokenise(written))
        return [join_sentences(islice(sentences, len(own))) for own in parts]

    def detokenise(self, sentences: Sequence[Tokens]) -> list[str]:
        written = self.vocabulary.decode(sentences)
        return [line.replace("\r", " ") for line in written]  # many readers would end a line there

    def translate_tokens(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        return self._in_batches(sources, method, self._decode, [])

    def _distinct(self, scored: list[Scored[Tokens]]) -> list[Scored[Tokens]]:
        distinct: dict[str, Scored[Tokens]] = {}
        for line, one in zip(self.detokenise([t for t, _ in scored]), scored, strict=True):
            distinct.setdefault(line, one)
        return [*distinct.values()]

    def _at_rank(self, parts: list[list[Scored[Tokens]]], rank: int) -> Scored[str]:
        """A line from each part's translation of that rank, with their score per token."""
        written, scores = zip(*(own[min(rank, len(own) - 1)] for own in parts), strict=True)
        return join_sentences(self.detokenise(written)), fmean(
            scores, [len(t) + 1 for t in written]
        )

    def _in_batches(
        self,
        sources: Sequence[Tokens],
        method: Method,
        work: Callable[[Sequence[Tokens], Method], list[T]],
        for_empty: T,
    ) -> list[T]:
        results = [for_empty] * len(sources)
        for batch in batches_by_length(sources, self._batch_tokens(method), self.batch_size):
            heartbeat.beat()
            found = _halved_if_need_be(work, [sources[index] for index in batch], method)
            for index, result in zip(batch, found, strict=True):
                results[index] = for_empty if sources[index] == [EOS] else result
        return results

    @abstractmethod
    def _decode(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]: ...

    @abstractmethod
    def _decode_scored(
        self, sources: Sequence[Tokens], method: Method
    ) -> list[list[Scored[Tokens]]]:
        """All that the method has written for each sentence, best first."""

    @abstractmethod
    def _batch_tokens(self, method: Method) -> int: ...


def _halved_if_need_be(
    work: Callable[[Sequence[Tokens], Method], list[T]], sources: Sequence[Tokens], method: Method
) -> list[T]:
    try:
        return work(sources, method)
    except Exception as error:
        if not is_out_of_memory(error) or len(sources) == 1:
            raise
    halves = sources[: len(sources) // 2], sources[len(sources) // 2 :]
    return [result for half in halves for result in _halved_if_need_be(work, half, method)]
