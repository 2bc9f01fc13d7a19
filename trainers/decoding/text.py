"""Translating lines of text in batches, whichever runtime has the model. This imports no torch.

A line is preprocessed into segments, which are translated separately and joined again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain
from statistics import fmean
from typing import TypeVar

from trainers.caching import cached_property
from trainers.data.sources.base import TEXT_SOURCE, Source
from trainers.data.vocabulary import EOS, Vocabulary
from trainers.decoding.methods import Method
from trainers.decoding.sequences import Tokens, batches_by_length
from trainers.errors import is_out_of_memory
from trainers.progress import heartbeat
from trainers.text.preprocessing import PreprocessedLine

T = TypeVar("T")
Scored = tuple[T, float]
"""A translation, and its log-probability per token."""


class TextTranslator(ABC):
    """The base of all translators: tokenising and batching. A subclass decodes one batch."""

    vocabulary: Vocabulary
    max_length: int
    """The most tokens in one segment of a line."""
    source: Source = TEXT_SOURCE
    """The reader of input lines: as text, or as the names of feature vectors or images."""
    batch_size: int | None
    """The most sentences in a batch, which is also held to a number of tokens."""

    @cached_property
    def preprocess(self) -> Callable[[str], PreprocessedLine]:
        """The function that turns a line into the model's inputs."""
        return self.source.preprocessor(self.vocabulary, self.max_length)

    def translate(self, lines: Sequence[str], method: Method) -> list[str]:
        """Return one translation for each line."""
        preprocessed = [self.preprocess(line) for line in lines]
        hypotheses = self.translate_tokens(model_inputs(preprocessed), method)
        return self.postprocess(preprocessed, hypotheses)

    def translate_nbest(
        self, lines: Sequence[str], method: Method, count: int
    ) -> list[list[Scored[str]]]:
        """Return `count` translations of each line, best first. Too few repeat the last one."""
        preprocessed = [self.preprocess(line) for line in lines]
        empty_nbest: list[Scored[Tokens]] = [([], 0.0)]
        segment_nbests = iter(
            self._map_batches(self._decode_scored, model_inputs(preprocessed), method, empty_nbest)
        )
        line_nbests = []
        for line in preprocessed:
            nbests = [self._without_duplicates(next(segment_nbests)) for _ in line.inputs]
            translations = [self._join_at_rank(line, nbests, rank) for rank in range(count)]
            line_nbests.append(sorted(translations, key=lambda translation: -translation[1]))
        return line_nbests

    def postprocess(
        self, lines: Sequence[PreprocessedLine], hypotheses: Sequence[Tokens]
    ) -> list[str]:
        """Return each line's translation, from one hypothesis for each of the lines' inputs."""
        sentences = iter(self.vocabulary.decode(hypotheses))
        return [line.postprocess(sentences) for line in lines]

    def translate_tokens(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        """Return the best hypothesis for each source."""
        return self._map_batches(self._decode, sources, method, [])

    def _without_duplicates(self, nbest: list[Scored[Tokens]]) -> list[Scored[Tokens]]:
        """Keep only the first of the hypotheses that detokenise to the same text."""
        by_text: dict[str, Scored[Tokens]] = {}
        texts = self.vocabulary.decode([tokens for tokens, _ in nbest])
        for text, hypothesis in zip(texts, nbest, strict=True):
            by_text.setdefault(text, hypothesis)
        return list(by_text.values())

    def _join_at_rank(
        self, line: PreprocessedLine, nbests: list[list[Scored[Tokens]]], rank: int
    ) -> Scored[str]:
        """Join each segment's hypothesis of that rank, or its last, into one scored translation."""
        at_rank = [nbest[min(rank, len(nbest) - 1)] for nbest in nbests]
        hypotheses, scores = zip(*at_rank, strict=True)
        lengths_with_eos = [len(tokens) + 1 for tokens in hypotheses]
        return self.postprocess([line], hypotheses)[0], fmean(scores, lengths_with_eos)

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
        pending = [index for index, source in enumerate(sources) if source != [EOS]]
        pending_sources = [sources[index] for index in pending]
        for rows in batches_by_length(pending_sources, self._batch_tokens(method), self.batch_size):
            heartbeat.beat()
            indices = [pending[row] for row in rows]
            outputs = _decode_splitting_on_oom(decode, [sources[i] for i in indices], method)
            for index, output in zip(indices, outputs, strict=True):
                results[index] = output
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


def model_inputs(lines: Sequence[PreprocessedLine]) -> list[Tokens]:
    """Return the token ids of all the lines' segments."""
    return list(chain.from_iterable(line.inputs for line in lines))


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
