"""Deduplication (`dedup`): merging a parallel decoder's spurious repeats, but no intended ones.

A converted model's script holds a copy of this file, so it imports only the standard library.
"""

import re
import unicodedata
from collections.abc import Collection, Container, Sequence
from itertools import pairwise

WORD_START = "\u2581"
"""SentencePiece's mark for a space, which begins the first piece of each word."""
UNSPACED_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]")
"""A character of Thai, Lao, Tibetan, Burmese, Khmer, Japanese or Chinese."""


def mergeable_tokens(pieces: Sequence[str], doubled: Collection[int] | None) -> frozenset[int]:
    """Return the ids of the vocabulary's `pieces` whose immediate repeats count as spurious.

    Those are words and punctuation, but never a digit, a byte of a rare character, a piece inside
    a word, or one of `doubled`, the tokens that the training targets have twice in a row. In a
    script without spaces, only `doubled` tells a spurious repeat from a word, so none of its
    pieces is mergeable if that is None.
    """

    def is_mergeable(token: int, piece: str) -> bool:
        # Unicode's major categories: N is a number, L a letter, and M a combining mark.
        categories = {unicodedata.category(character)[0] for character in piece}
        if "N" in categories or piece.startswith("<0x") or token in (doubled or ()):
            return False
        is_inside_word = bool(categories & {"L", "M"}) and not piece.startswith(WORD_START)
        return not is_inside_word or (doubled is not None and bool(UNSPACED_SCRIPT.match(piece)))

    return frozenset(token for token, piece in enumerate(pieces) if is_mergeable(token, piece))


def merge_repeated_tokens(
    tokens: list[int], source: list[int], mergeable: Container[int]
) -> list[int]:
    """Collapse each run of a `mergeable` token into one.

    A token that the source also repeats is left alone, since names are copied.
    """
    repeated_in_source = {token for previous, token in pairwise(source) if token == previous}
    return [
        token
        for previous, token in pairwise([-1, *tokens])
        if token != previous or token in repeated_in_source or token not in mergeable
    ]
