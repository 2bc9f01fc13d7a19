"""Translating lines of text in batches, whichever runtime has the model. This imports no torch.

A line is split into parts, which are translated separately and joined again. A part is a sentence,
or a piece of a sentence that is too long for the model.
"""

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
    """The base of all translators: tokenising and batching. A subclass decodes one batch."""

    vocabulary: Vocabulary
    max_length: int
    """The most tokens in one part of a line."""
    source: Source = TEXT_SOURCE
    """The reader of input lines: as text, or as the names of feature vectors or images."""
    batch_size: int | None
    """The most sentences in a batch, which is also held to a number of tokens."""

    def translate(self, lines: Sequence[str], method: Method) -> list[str]:
        """Return one translation for each line."""
        parts_by_line = self.encode(lines)
        hypotheses = self.translate_tokens(list(chain.from_iterable(parts_by_line)), method)
        return self.join_parts(hypotheses, parts_by_line)

    def translate_nbest(
        self, lines: Sequence[str], method: Method, count: int
    ) -> list[list[Scored[str]]]:
        """Return `count` translations of each line, best first. Too few repeat the last one."""
        parts_by_line = self.encode(lines)
        sources = list(chain.from_iterable(parts_by_line))
        empty_nbest: list[Scored[Tokens]] = [([], 0.0)]
        part_nbests = iter(self._map_batches(self._decode_scored, sources, method, empty_nbest))
        line_nbests = []
        for parts in parts_by_line:
            nbests = [self._without_duplicates(next(part_nbests)) for _ in parts]
            translations = [self._join_at_rank(nbests, rank) for rank in range(count)]
            line_nbests.append(sorted(translations, key=lambda translation: -translation[1]))
        return line_nbests

    def encode(self, lines: Sequence[str]) -> list[list[Tokens]]:
        """Return the token ids of each part of each line."""
        return [self.source.parts(line, self.vocabulary, self.max_length) for line in lines]

    def join_parts(
        self, hypotheses: Sequence[Tokens], parts_by_line: Sequence[Sequence[Tokens]]
    ) -> list[str]:
        """Detokenise one hypothesis per part, and join those that came from the same line."""
        sentences = iter(self.detokenise(hypotheses))
        return [join_sentences(islice(sentences, len(parts))) for parts in parts_by_line]

    def detokenise(self, sentences: Sequence[Tokens]) -> list[str]:
        # Many readers would end a line at a carriage return.
        return [text.replace("\r", " ") for text in self.vocabulary.decode(sentences)]

    def translate_tokens(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        """Return the best hypothesis for each source."""
        return self._map_batches(self._decode, sources, method, [])

    def _without_duplicates(self, nbest: list[Scored[Tokens]]) -> list[Scored[Tokens]]:
        """Keep only the first of the hypotheses that detokenise to the same text."""
        by_text: dict[str, Scored[Tokens]] = {}
        texts = self.detokenise([tokens for tokens, _ in nbest])
        for text, hypothesis in zip(texts, nbest, strict=True):
            by_text.setdefault(text, hypothesis)
        return list(by_text.values())

    def _join_at_rank(self, nbests: list[list[Scored[Tokens]]], rank: int) -> Scored[str]:
        """Join each part's hypothesis of that rank, or its last, into one scored translation."""
        at_rank = [nbest[min(rank, len(nbest) - 1)] for nbest in nbests]
        hypotheses, scores = zip(*at_rank, strict=True)
        lengths_with_eos = [len(tokens) + 1 for tokens in hypotheses]
        return join_sentences(self.detokenise(hypotheses)), fmean(scores, lengths_with_eos)

    def _map_batches(
        self,
        decode: Callable[[Sequence[Tokens], Method], list[T]],
        sources: Sequence[Tokens],
        method: Method,
        empty_result: T,
    ) -> list[T]:
        """Apply `decode` to batches of similar length, and return its results in source order.

        A source that is only EOS gets `empty_result`.
        """
        results = [empty_result] * len(sources)
        for indices in batches_by_length(sources, self._batch_tokens(method), self.batch_size):
            heartbeat.beat()
            outputs = _decode_splitting_on_oom(decode, [sources[i] for i in indices], method)
            for index, output in zip(indices, outputs, strict=True):
                results[index] = empty_result if sources[index] == [EOS] else output
        return results

    @abstractmethod
    def _decode(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        """Return the best hypothesis for each source of one batch."""

    @abstractmethod
    def _decode_scored(
        self, sources: Sequence[Tokens], method: Method
    ) -> list[list[Scored[Tokens]]]:
        """Return all hypotheses for each source of one batch, with their scores, best first."""

    @abstractmethod
    def _batch_tokens(self, method: Method) -> int:
        """Return the most source tokens in a batch."""


def _decode_splitting_on_oom(
    decode: Callable[[Sequence[Tokens], Method], list[T]], sources: Sequence[Tokens], method: Method
) -> list[T]:
    """Call `decode` on a batch. If it runs out of memory, decode each half in the same way."""
    try:
        return decode(sources, method)
    except Exception as error:
        if not is_out_of_memory(error) or len(sources) == 1:
            raise
    halves = sources[: len(sources) // 2], sources[len(sources) // 2 :]
    return [result for half in halves for result in _decode_splitting_on_oom(decode, half, method)]
