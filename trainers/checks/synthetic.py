"""Random corpora of text and of vectors, whose batches differ in content but seldom in shape."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from trainers.data.corpus import Corpus, write_corpus
from trainers.data.sources.base import TEXT_SOURCE
from trainers.data.sources.vectors import VectorReader, Vectors, VectorSource
from trainers.data.vocabulary import EOS

VOCAB_SIZE = 64
NUM_PAIRS = 200
PADDED_LENGTH = 18
"""The padded length of every batch. Sources have 17 or 18 tokens, which share a length bucket."""
MIN_TARGET_LENGTH = 12


class RandomVectors(VectorReader):
    """A reader of random feature sequences. An example's name seeds its 17 or 18 vectors."""

    width = 24

    def positions(self, name: str) -> int:
        # Out of step with the corpus's lengths, so that the copy indices vary between batches too.
        return PADDED_LENGTH - int(name) // 2 % 2

    def read(self, names: Sequence[str]) -> list[Vectors]:
        return [self._draw(name) for name in names]

    def _draw(self, name: str) -> Vectors:
        generator = np.random.default_rng(int(name))
        return generator.normal(size=(self.positions(name), self.width)).astype(np.float16)


def vector_source() -> VectorSource:
    """Return a source of random vectors, named "0", "1" and so on."""
    names = [str(index) for index in range(NUM_PAIRS)]
    return VectorSource(RandomVectors(), expected_length=lambda positions: positions, names=names)


@contextmanager
def random_corpus(vectors: bool = False) -> Iterator[Corpus]:
    """Write a temporary corpus with random targets, whose sources are tokens or vectors."""
    generator = np.random.default_rng(0)

    def random_sentence(length: int) -> list[int]:
        return [*generator.integers(EOS + 1, VOCAB_SIZE, length - 1).tolist(), EOS]

    pairs = []
    for index in range(NUM_PAIRS):
        source_length = PADDED_LENGTH - index % 2
        target_length = int(generator.integers(MIN_TARGET_LENGTH, PADDED_LENGTH + 1))
        # A source of vectors is stored as its number, repeated.
        source = [EOS + 1 + index] * source_length if vectors else random_sentence(source_length)
        pairs.append((source, random_sentence(target_length)))
    with tempfile.TemporaryDirectory() as scratch:
        write_corpus(Path(scratch), pairs)
        yield Corpus(Path(scratch), source=vector_source() if vectors else TEXT_SOURCE)
