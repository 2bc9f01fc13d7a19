"""Selection of the training pairs: hold-out, overlap with the evaluation sets, and subsampling."""

import hashlib
import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from trainers.data.lines import Pair
from trainers.data.spool import batched

MAX_HELD_OUT = 1000
SOURCES_PER_HELD_OUT = 20
CHUNK_SIZE = 50_000
UNSPACED_TOKENIZERS = ("zh", "char", "ja-mecab")
"""The BLEU tokenizers of text that has no spaces between its words."""
OVERLAP = "in_valid_or_test"


@dataclass
class TrainingFilter:
    """The rules by which pairs are left out of training."""

    dedup_key: Callable[[str], str]
    drop_overlap: bool
    evaluation_keys: set[str] = field(default_factory=set)
    """The `dedup_key` of each source of validation and test."""
    held_out_sources: set[str] = field(default_factory=set)
    """The sources that were moved from the training corpus to validation."""
    sampled_sources: set[str] | None = None
    """The sources that `data.sample_tokens` keeps, or None to keep all."""

    def overlaps(self, source: str) -> bool:
        """Return whether validation or test has this source too."""
        return bool(self.evaluation_keys) and self.dedup_key(source) in self.evaluation_keys

    def drop_reason(self, pair: Pair) -> str | None:
        """Return the name under which a dropped pair is counted, or None if the pair is kept."""
        source = pair[0]
        if source in self.held_out_sources:
            return "held_out"
        if self.drop_overlap and self.overlaps(source):
            return OVERLAP
        if self.sampled_sources is not None and source not in self.sampled_sources:
            return "not_sampled"
        return None


def sources_to_hold_out(sources: Iterator[str]) -> set[str]:
    """Choose validation sources from a training corpus, for a recipe that names no `data.valid`.

    The lowest hashes are chosen, so a sorted corpus is sampled evenly and no copy stays behind.
    """
    lowest: list[str] = []
    count = 0
    for chunk in map(set, batched(sources, CHUNK_SIZE)):
        count += len(chunk)
        lowest = heapq.nsmallest(MAX_HELD_OUT, chunk.union(lowest), key=_hash)
    num_distinct = count if len(lowest) == MAX_HELD_OUT else len(lowest)
    return set(lowest[: max(num_distinct // SOURCES_PER_HELD_OUT, 1)])


def sample_sources(pairs: Iterable[Pair], target_words: int, seed: int, tokenizer: str) -> set[str]:
    """Draw the sources of a subsample whose targets have about `target_words` words in all.

    The highest hashes are drawn, so the corpus's order does not matter and a larger sample
    contains a smaller one.
    """
    heap: list[tuple[bytes, str, int]] = []
    total_words = 0
    for source, target in pairs:
        words = _count_words(target, tokenizer)
        heapq.heappush(heap, (_hash(f"{seed} {source}"), source, words))
        total_words += words
        while total_words - heap[0][2] >= target_words:
            total_words -= heapq.heappop(heap)[2]
    return {source for _, source, _ in heap}


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _count_words(sentence: str, tokenizer: str) -> int:
    """Count a sentence's words, or its characters in a script without spaces."""
    words = sentence.split()
    return sum(map(len, words)) if tokenizer in UNSPACED_TOKENIZERS else len(words)
