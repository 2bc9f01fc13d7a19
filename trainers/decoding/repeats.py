"""`dedup`: merging the repeats that a parallel decoder stutters, and none that are meant.

A converted model's script holds a copy of this file, so it imports only the standard library.
"""

import re
import unicodedata
from collections.abc import Collection, Container, Sequence
from itertools import pairwise

WORD_START = "\u2581"
"""SentencePiece begins each word's first piece with it."""
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]")
"""Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese."""


def mergeable_tokens(pieces: Sequence[str], doubled: Collection[int] | None) -> frozenset[int]:
    """The tokens whose repeats are taken for a stutter: words and punctuation, but never a digit,
    a byte of a rare character, or a piece inside a word.

    `doubled` has those that the training targets repeat. In a script without spaces, only that
    tells a stutter from a word, so nothing of it is merged where `doubled` is not known.
    """

    def is_mergeable(token: int, piece: str) -> bool:
        kinds = {unicodedata.category(character)[0] for character in piece}
        if "N" in kinds or piece.startswith("<0x") or token in (doubled or ()):
            return False
        is_inside_word = bool(kinds & {"L", "M"}) and not piece.startswith(WORD_START)
        return not is_inside_word or (doubled is not None and bool(UNSPACED.match(piece)))

    return frozenset(token for token, piece in enumerate(pieces) if is_mergeable(token, piece))


def merge_repeated_tokens(
    tokens: list[int], source: list[int], mergeable: Container[int]
) -> list[int]:
    """A repeat that the source has too stays, since names are copied."""
    copied = {token for token, following in pairwise(source) if token == following}
    return [
        token
        for before, token in pairwise([-1, *tokens])
        if token != before or token in copied or token not in mergeable
    ]
