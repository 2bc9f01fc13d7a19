"""From lines to batches of tokens and back, whatever runs the model. No torch."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

from trainers.data.tokens import END
from trainers.data.vocabulary import Vocabulary
from trainers.decoding.methods import Method
from trainers.decoding.sequences import Tokens, batches_by_length
from trainers.errors import is_out_of_memory

T = TypeVar("T")
Scored = tuple[T, float]
"""A translation, and its log-probability per token."""

log = logging.getLogger(__name__)


class TextTranslator(ABC):
    vocabulary: Vocabulary
    max_length: int
    batch_size: int | None
    """Sentences a batch, unless that is left to the device."""

    def translate(self, lines: Sequence[str], method: Method) -> list[str]:
        """One line for each line. Those over `max_length` tokens are cut to it."""
        return self.detokenise(self.translate_tokens(self.encode(lines), method))

    def best_few(self, lines: Sequence[str], method: Method, count: int) -> list[list[Scored[str]]]:
        """`count` translations of each line, best first. Where fewer differ, the last repeats."""
        found, nothing = [], [(list[int](), 0.0)]
        for scored in self._in_batches(self.encode(lines), method, self._scored, nothing):
            written, distinct = self.detokenise([t for t, _ in scored]), dict[str, float]()
            for line, (_, score) in zip(written, scored, strict=True):
                distinct.setdefault(line, score)
            ranked = [*distinct.items()]
            found.append([ranked[min(rank, len(ranked) - 1)] for rank in range(count)])
        return found

    def encode(self, lines: Sequence[str]) -> list[Tokens]:
        sources = self.vocabulary.encode([line.replace("\n", " ").strip() for line in lines])
        if cut := sum(len(tokens) > self.max_length for tokens in sources):
            log.warning("Cut %d of the lines to data.max_length, %d tokens.", cut, self.max_length)
            sources = [[*tokens[:-1][: self.max_length - 1], END] for tokens in sources]
        return sources

    def detokenise(self, sentences: Sequence[Tokens]) -> list[str]:
        written = self.vocabulary.decode(sentences)
        return [line.replace("\r", " ") for line in written]  # many readers would end a line there

    def translate_tokens(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        return self._in_batches(sources, method, self._decode, [])

    def _in_batches(
        self,
        sources: Sequence[Tokens],
        method: Method,
        work: Callable[[Sequence[Tokens], Method], list[T]],
        for_empty: T,
    ) -> list[T]:
        results = [for_empty] * len(sources)
        for batch in batches_by_length(sources, self._batch_tokens(method), self.batch_size):
            found = _halved_if_need_be(work, [sources[index] for index in batch], method)
            for index, result in zip(batch, found, strict=True):
                results[index] = for_empty if sources[index] == [END] else result
        return results

    @abstractmethod
    def _decode(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]: ...

    @abstractmethod
    def _scored(self, sources: Sequence[Tokens], method: Method) -> list[list[Scored[Tokens]]]:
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
