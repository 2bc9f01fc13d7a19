"""An encoded corpus on disk, memory-mapped so that its size costs no memory."""

from array import array
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from trainers.data.sources.base import TEXT_SOURCE, Source
from trainers.data.vocabulary import PAD
from trainers.errors import Damaged
from trainers.files import content_hash, file_sha256, read_json, write_json

Ints = NDArray[np.int64]
SOURCE, TARGET = 0, 1
CHUNK = 100_000
MAKE_AGAIN = "Delete its folder, and run again."


def write_corpus(
    folder: Path, pairs: Iterable[tuple[Sequence[int], Sequence[int]]], prefix: str = ""
) -> int:
    """Write pairs whose sides end with the end token, and return how many there were."""
    flat_lengths = array("i")
    with (folder / f"{prefix}tokens.bin").open("wb") as file:
        for source, target in pairs:
            array("i", [*source, *target]).tofile(file)
            flat_lengths.extend((len(source), len(target)))
    lengths = np.array(flat_lengths, dtype=np.int64).reshape(-1, 2)
    longest = lengths.max(axis=1)
    np.save(folder / f"{prefix}offsets.npy", np.concatenate([[0], lengths.cumsum()]))
    np.save(folder / f"{prefix}longest_first.npy", np.argsort(-longest, kind="stable"))
    summary = {
        "digest": content_hash(file_sha256(folder / f"{prefix}tokens.bin")),
        "tokens": lengths.sum(axis=0).tolist(),
        "pairs_by_length": np.bincount(longest).tolist(),
    }
    write_json(folder / f"{prefix}corpus.json", summary)
    return len(lengths)


class Corpus:
    def __init__(self, folder: Path, prefix: str = "", source: Source = TEXT_SOURCE) -> None:
        self.source = source
        summary = read_json(folder / f"{prefix}corpus.json")
        self.digest: str = summary["digest"]
        self.length_ratio: float = summary["tokens"][TARGET] / max(summary["tokens"][SOURCE], 1)
        self.target_tokens: int = summary["tokens"][TARGET]
        self.pairs_by_length: list[int] = summary["pairs_by_length"]
        self.longest_first = _mapped(folder / f"{prefix}longest_first.npy")
        self._offsets = _mapped(folder / f"{prefix}offsets.npy")
        tokens = folder / f"{prefix}tokens.bin"
        if tokens.stat().st_size != 4 * self._offsets[-1]:  # an old corpus has no checksum
            raise Damaged(tokens, MAKE_AGAIN)
        # A part of a distillation may be empty, and an empty file cannot be mapped.
        self._tokens = np.memmap(tokens, np.int32, "r") if len(self) else np.empty(0, np.int32)
        self.annotations: Corpus | None = None

    def annotated(self, annotations: "Corpus") -> Self:
        """`annotations` has a number in the place of each source token."""
        both = copy(self)
        both.annotations, both.digest = annotations, content_hash(self.digest, annotations.digest)
        return both

    def __len__(self) -> int:
        return len(self.longest_first)

    def strided_indices(self, most: int) -> Ints:
        """The numbers of up to so many pairs, from all along the corpus."""
        return np.arange(0, len(self), -(-len(self) // most))

    def distillation_indices(self) -> Ints:
        """Return the indices of the pairs whose sources the teacher translates.

        A picture with several captions counts once, since the teacher has one caption for it.
        """
        if self.source.is_text:
            return self.longest_first
        serial_numbers = self.padded(np.arange(len(self)), SOURCE, 1)
        return np.unique(serial_numbers, return_index=True)[1]

    def length_ratio_p99(self) -> float:
        """The target tokens for each source token that 99% of the pairs stay within."""
        pairs = self.strided_indices(100_000)
        ratios = self.lengths(pairs, TARGET) / self.lengths(pairs, SOURCE)
        return float(np.quantile(ratios, 0.99, method="higher"))

    def target_counts(self, vocab_size: int) -> tuple[Ints, Ints]:
        """How often the targets have each token, and how often it follows itself there."""
        counts, doubles = np.zeros((2, vocab_size), dtype=np.int64)
        for first in range(0, 2 * len(self), 2 * CHUNK):
            offsets = self._offsets[first : first + 2 * CHUNK + 1]
            is_target = np.repeat(np.arange(len(offsets) - 1) % 2 == TARGET, np.diff(offsets))
            tokens = self._tokens[offsets[0] : offsets[-1]][is_target]
            counts += np.bincount(tokens, minlength=vocab_size)
            doubles += np.bincount(tokens[1:][tokens[1:] == tokens[:-1]], minlength=vocab_size)
        return counts, doubles

    def sentence(self, pair: int, side: int) -> list[int]:
        start, end = self._offsets[2 * pair + side : 2 * pair + side + 2]
        return self._tokens[start:end].tolist()

    def lengths(self, pairs: Ints, side: int) -> Ints:
        return np.asarray(self._offsets[2 * pairs + side + 1] - self._offsets[2 * pairs + side])

    def padded(self, pairs: Ints, side: int, width: int) -> Ints:
        """One side of these pairs. [pairs, width]"""
        position = np.arange(width)
        mask = position < self.lengths(pairs, side)[:, None]
        index = self._offsets[2 * pairs + side][:, None] + position
        return np.where(mask, self._tokens[index * mask], PAD).astype(np.int64)


def _mapped(path: Path) -> Ints:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise Damaged(path, MAKE_AGAIN) from None
