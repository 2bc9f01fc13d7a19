"""Word vectors as fastText, MUSE and GloVe write them: a word and its numbers on each line."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainers.data.lines import read_lines
from trainers.errors import InputError

MOST_WORDS = 50_000
"""How many words of a language are kept. A file has its commonest first."""


class WordVectors(NamedTuple):
    words: list[str]
    """In lower case."""
    vectors: NDArray[np.float32]


def read_vec(path: Path) -> WordVectors:
    """Every line is checked, also those past MOST_WORDS. Of a word's spellings, the first stays."""
    found: dict[str, NDArray[np.float32]] = {}
    promised, width, count, number = None, 0, 0, 0
    for number, line in enumerate(read_lines(path), 1):
        # As bytes, since fastText's words may hold a no-break space.
        if not (fields := line.encode().split()):
            continue
        if not width and len(fields) == 2 and all(map(bytes.isdigit, fields)):
            promised, width = map(int, fields)
            continue
        width, count = width or len(fields) - 1, count + 1
        if len(fields) - 1 != width:
            raise InputError(
                f"{path}, line {number}: it has {len(fields) - 1} numbers, where a vector has "
                f"{width}. The file is cut off, or its widths are mixed. Fetch or write it again."
            )
        if len(found) < MOST_WORDS:
            found.setdefault(fields[0].decode().lower(), _vector(fields[1:], path, number))
    if promised is not None and count != promised:
        raise InputError(
            f"{path}, line {number}: it ends after {count:,} words, but its first line says "
            f"{promised:,}. If it is cut off, fetch it again. If you changed it, remove that line."
        )
    if not (found and width):
        raise InputError(f"{path} holds no word vectors. Give a .vec file.")
    return WordVectors([*found], np.stack([*found.values()]))


def _vector(fields: list[bytes], path: Path, number: int) -> NDArray[np.float32]:
    try:
        with np.errstate(over="ignore"):
            return np.asarray_chkfinite([*map(float, fields)], dtype=np.float32)
    except ValueError:
        raise InputError(
            f"{path}, line {number}: it is not a word and then numbers such as -0.25. "
            "Give a .vec file, which is text."
        ) from None
