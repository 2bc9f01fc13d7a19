"""`dedup`: merging the repeats that a parallel decoder stutters, and none that are meant.

A converted model's script holds a copy of this file, so it imports only the standard library.
"""

from collections.abc import Collection, Container, Sequence
from itertools import pairwise

WORD_START = "\u2581"
"""SentencePiece begins each word's first piece with it."""


def mergeable_tokens(pieces: Sequence[str], doubled: Collection[int] | None) -> frozenset[int]:
    """The tokens whose repeats are taken for a stutter.

    `doubled` has those that the training targets repeat. Where that is not known, any piece inside
    a word may be one of them. A digit may always repeat, and so may a byte of a rare character.
    """

    def is_mergeable(token: int, piece: str) -> bool:
        if piece.startswith("<0x") or any(character.isnumeric() for character in piece):
            return False
        return piece.startswith(WORD_START) if doubled is None else token not in doubled

    return frozenset(token for token, piece in enumerate(pieces) if is_mergeable(token, piece))


def without_stutter(tokens: list[int], source: list[int], mergeable: Container[int]) -> list[int]:
    """A repeat that the source has too stays, since names are copied."""
    copied = {token for token, following in pairwise(source) if token == following}
    return [
        token
        for before, token in pairwise([-1, *tokens])
        if token != before or token in copied or token not in mergeable
    ]
