"""A validation set from the training corpus, for a recipe that names none."""

import hashlib
import heapq
from collections.abc import Iterator
from itertools import islice

MOST_SENTENCES, ONE_IN = 1000, 20
CHUNK = 50_000


def sources_to_hold_out(sources: Iterator[str]) -> set[str]:
    """Choose by a hash, so a sorted corpus is sampled evenly and no copy stays in training."""
    lowest, count = list[str](), 0
    while chunk := set(islice(sources, CHUNK)):
        count += len(chunk)
        lowest = heapq.nsmallest(MOST_SENTENCES, chunk.union(lowest), key=_lot)
    distinct = count if len(lowest) == MOST_SENTENCES else len(lowest)
    return set(lowest[: max(distinct // ONE_IN, 1)])


def _lot(sentence: str) -> bytes:
    return hashlib.sha256(sentence.encode()).digest()
