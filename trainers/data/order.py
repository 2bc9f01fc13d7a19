"""Which pairs make the batch of each step: a function of (corpus, seed, step) with no state."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from trainers.data.corpus import Corpus, Ints


@dataclass(frozen=True)
class Bucket:
    """A run of the corpus, longest first, whose batches all have one shape."""

    first_pair: int
    pairs: int
    first_batch: int
    rows: int
    width: int


def bucket_width(length: int) -> int:
    """The next length with four significant bits: few shapes, and under an eighth of padding."""
    unit = 1 << max(length.bit_length() - 4, 0)
    return -(-length // unit) * unit


def permute_indices(index: Ints, size: int, *seed: int) -> Ints:
    """Where a random permutation of range(size) sends `index`, without building the permutation.

    A Feistel network permutes the next even power of two; what lands outside goes through again.
    """
    half = (max(size - 1, 1).bit_length() + 1) // 2
    keys = np.random.SeedSequence(seed).generate_state(8, np.uint64).reshape(4, 2) | np.uint64(1)
    result = index.astype(np.uint64)
    outside = np.ones(len(index), dtype=bool)
    while outside.any():
        left, right = np.divmod(result[outside], np.uint64(1 << half))
        for offset, factor in keys:
            mixed = (right + offset) * factor
            left, right = right, left ^ ((mixed ^ (mixed >> 32)) * factor) >> (64 - half)
        result[outside] = left << half | right
        outside = result >= size
    return result.astype(np.int64)


class BatchOrder:
    """Every epoch shows every pair, in batches of at most `batch_tokens`, padding included."""

    def __init__(self, corpus: Corpus, batch_tokens: int, seed: int) -> None:
        self._corpus, self._seed = corpus, seed
        self.buckets: list[Bucket] = []
        self.batches_per_epoch = placed = 0
        counts = corpus.pairs_by_length
        for width in sorted({bucket_width(length) for length in range(1, len(counts))})[::-1]:
            due = sum(n for length, n in enumerate(counts) if bucket_width(length) >= width)
            rows = max(batch_tokens // width, 1)
            # Shorter pairs fill a bucket's last batch, so that no step learns from a handful.
            batches = -(-(due - placed) // rows)
            if batches > 0:
                pairs = min(batches * rows, len(corpus) - placed)
                self.buckets.append(Bucket(placed, pairs, self.batches_per_epoch, rows, width))
                placed += pairs
                self.batches_per_epoch += batches

    def at(self, step: int) -> tuple[Ints, int]:
        """The pairs of this step's batch, and its width."""
        epoch, turn = divmod(step, self.batches_per_epoch)
        (batch,) = permute_indices(np.array([turn]), self.batches_per_epoch, self._seed, epoch, 0)
        number = bisect_right(self.buckets, batch, key=lambda bucket: bucket.first_batch)
        bucket = self.buckets[number - 1]
        # Only the shortest bucket can run out, and then it starts over.
        slots = ((batch - bucket.first_batch) * bucket.rows + np.arange(bucket.rows)) % bucket.pairs
        chosen = bucket.first_pair + permute_indices(slots, bucket.pairs, self._seed, epoch, number)
        return np.asarray(self._corpus.longest_first[chosen]), bucket.width
