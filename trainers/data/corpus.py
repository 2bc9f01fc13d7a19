"""An encoded corpus on disk, memory-mapped so that its size costs no memory."""

from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainers.data.tokens import PAD
from trainers.files import digest_of, name_of, read_json, write_json

Ints = NDArray[np.int64]
SOURCE, TARGET = 0, 1


def write_corpus(folder: Path, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> int:
    """Write pairs whose sides end with the end token, and return how many there were."""
    flat_lengths = array("i")
    with (folder / "tokens.bin").open("wb") as file:
        for source, target in pairs:
            array("i", [*source, *target]).tofile(file)
            flat_lengths.extend((len(source), len(target)))
    lengths = np.array(flat_lengths, dtype=np.int64).reshape(-1, 2)
    longest = lengths.max(axis=1)
    np.save(folder / "offsets.npy", np.concatenate([[0], lengths.cumsum()]))
    np.save(folder / "longest_first.npy", np.argsort(-longest, kind="stable"))
    summary = {
        "digest": name_of(digest_of(folder / "tokens.bin")),
        "tokens": lengths.sum(axis=0).tolist(),
        "pairs_by_length": np.bincount(longest).tolist(),
    }
    write_json(folder / "corpus.json", summary)
    return len(lengths)


class Corpus:
    def __init__(self, folder: Path) -> None:
        summary = read_json(folder / "corpus.json")
        self.digest: str = summary["digest"]
        self.length_ratio: float = summary["tokens"][TARGET] / summary["tokens"][SOURCE]
        self.pairs_by_length: list[int] = summary["pairs_by_length"]
        self.longest_first: Ints = np.load(folder / "longest_first.npy", mmap_mode="r")
        self._offsets: Ints = np.load(folder / "offsets.npy", mmap_mode="r")
        self._tokens = np.memmap(folder / "tokens.bin", dtype=np.int32, mode="r")

    def __len__(self) -> int:
        return len(self.longest_first)

    def sentence(self, pair: int, side: int) -> list[int]:
        start, end = self._offsets[2 * pair + side : 2 * pair + side + 2]
        return self._tokens[start:end].tolist()

    def lengths(self, pairs: Ints, side: int) -> Ints:
        return np.asarray(self._offsets[2 * pairs + side + 1] - self._offsets[2 * pairs + side])

    def padded(self, pairs: Ints, side: int, width: int) -> Ints:
        """One side of these pairs. [pairs, width]"""
        position = np.arange(width)
        real = position < self.lengths(pairs, side)[:, None]
        index = self._offsets[2 * pairs + side][:, None] + position
        return np.where(real, self._tokens[index * real], PAD).astype(np.int64)
