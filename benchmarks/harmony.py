"""A toy language in which each word's ending depends on all the words before it.

Some words flip the vowel of the ending, and the others pass it on. One token at a time, that is a
rule about two neighbours. At k, it is the parity of k words, which is easier to learn by way of
smaller groups.
"""

import random
from itertools import accumulate, product
from operator import xor
from pathlib import Path

SIZES = {"train": 8000, "valid": 300}
SOURCE_WORDS = ["".join(letters) for letters in product("kpt", "ai", "sh")]
STEMS = ["".join(letters) for letters in product("bdl", "eo", "mn")]
FEWEST_WORDS, MOST_WORDS = 10, 14


def write_corpus(folder: Path) -> None:
    draw = random.Random(0).random  # whose sequence Python keeps between versions
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in SIZES.items():
        lines = []
        for _ in range(size):
            length = FEWEST_WORDS + int(draw() * (MOST_WORDS + 1 - FEWEST_WORDS))
            words = [int(draw() * len(STEMS)) for _ in range(length)]
            flipped = accumulate((word % 2 for word in words), xor)
            target = (STEMS[word] + "uy"[flip] for word, flip in zip(words, flipped, strict=True))
            lines.append(f"{' '.join(SOURCE_WORDS[word] for word in words)}\t{' '.join(target)}\n")
        (folder / f"{split}.tsv").write_text("".join(lines), encoding="utf-8")
