"""A small corpus drawn from a large one, to stand in for a pair with little data."""

import hashlib
import heapq
from collections.abc import Iterable

from trainers.data.lines import Pair
from trainers.data.settings import Data

UNSPACED = ("zh", "char", "ja-mecab")
"""The tokenizers of text that has no spaces between its words."""


def sampled_sources(pairs: Iterable[Pair], data: Data, tokenizer: str) -> set[str]:
    """The sources of the pairs that are drawn first, up to `sample_tokens` target words.

    By a hash of the text, so the corpus's order is of no account and a larger sample holds a
    smaller one.
    """
    drawn, words = list[tuple[int, str, int]](), 0
    for source, target in pairs:
        lot = int.from_bytes(hashlib.sha256(f"{data.sample_seed} {source}".encode()).digest())
        heapq.heappush(drawn, (lot, source, count := _words_in(target, tokenizer)))
        words += count
        while words - drawn[0][2] >= (data.sample_tokens or 0):
            words -= heapq.heappop(drawn)[2]
    return {source for _, source, _ in drawn}


def _words_in(sentence: str, tokenizer: str) -> int:
    """The words of the target, or its characters where spaces do not part them."""
    words = sentence.split()
    return sum(map(len, words)) if tokenizer in UNSPACED else len(words)
