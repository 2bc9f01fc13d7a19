"""Length-bucketed batch sampling, as a stateless function of the corpus, the seed and the step."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from trainers.data.corpus import Corpus, Ints


@dataclass(frozen=True)
class Bucket:
    """A contiguous range of the corpus, sorted longest first, whose batches all have one shape."""

    first_pair: int
    """The bucket's offset into `Corpus.longest_first`."""
    num_pairs: int
    first_batch: int
    """The number of batches in all earlier buckets."""
    batch_size: int
    width: int
    """The padded length of each sentence."""


def bucket_width(length: int) -> int:
    """Round a length up to four significant bits: few shapes, and under an eighth of padding."""
    unit = 1 << max(length.bit_length() - 4, 0)
    return math.ceil(length / unit) * unit


def permute_indices(indices: Ints, size: int, *seed: int) -> Ints:
    """Apply a seeded random permutation of range(size) to `indices`, without materialising it.

    A four-round Feistel network permutes the next even power of two. A result that is out of range
    is permuted again (cycle walking; Black and Rogaway 2002).
    """
    half_bits = (max(size - 1, 1).bit_length() + 1) // 2
    keys = np.random.SeedSequence(seed).generate_state(8, np.uint64).reshape(4, 2) | np.uint64(1)
    permuted = indices.astype(np.uint64)
    pending = np.ones(len(indices), dtype=bool)
    while pending.any():
        left, right = np.divmod(permuted[pending], np.uint64(1 << half_bits))
        for offset, factor in keys:
            mixed = (right + offset) * factor
            round_output = ((mixed ^ (mixed >> 32)) * factor) >> (64 - half_bits)
            left, right = right, left ^ round_output
        permuted[pending] = left << half_bits | right
        pending = permuted >= size
    return permuted.astype(np.int64)


class BatchOrder:
    """A batch sampler. An epoch covers every pair, in batches of at most `batch_tokens`, padded."""

    def __init__(self, corpus: Corpus, batch_tokens: int, seed: int) -> None:
        self._corpus = corpus
        self._seed = seed
        self.buckets: list[Bucket] = []
        self.batches_per_epoch = 0
        num_assigned = 0
        counts = corpus.pairs_by_length
        widths = {bucket_width(length) for length in range(1, len(counts))}
        for width in sorted(widths, reverse=True):
            num_this_wide_or_wider = sum(
                count for length, count in enumerate(counts) if bucket_width(length) >= width
            )
            batch_size = max(batch_tokens // width, 1)
            # Shorter pairs fill a bucket's last batch, so that no step trains on only a few pairs.
            num_batches = math.ceil((num_this_wide_or_wider - num_assigned) / batch_size)
            if num_batches > 0:
                num_pairs = min(num_batches * batch_size, len(corpus) - num_assigned)
                self.buckets.append(
                    Bucket(num_assigned, num_pairs, self.batches_per_epoch, batch_size, width)
                )
                num_assigned += num_pairs
                self.batches_per_epoch += num_batches

    def at(self, step: int) -> tuple[Ints, int]:
        """Return the pair indices of a training step's batch, and its padded width."""
        epoch, epoch_step = divmod(step, self.batches_per_epoch)
        (batch_index,) = permute_indices(
            np.array([epoch_step]), self.batches_per_epoch, self._seed, epoch, 0
        )
        # Buckets are numbered from 1 in the seed, since 0 seeds the order of the batches.
        bucket_number = bisect_right(self.buckets, batch_index, key=attrgetter("first_batch"))
        bucket = self.buckets[bucket_number - 1]
        first_slot = (batch_index - bucket.first_batch) * bucket.batch_size
        # Only the shortest bucket can run out of pairs, and then it wraps around.
        slots = (first_slot + np.arange(bucket.batch_size)) % bucket.num_pairs
        offsets = permute_indices(slots, bucket.num_pairs, self._seed, epoch, bucket_number)
        return np.asarray(self._corpus.longest_first[bucket.first_pair + offsets]), bucket.width
