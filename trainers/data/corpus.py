"""An encoded corpus on disk, memory-mapped so that its size costs no memory."""

import math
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
"""The values of a `side` argument."""
PAIRS_PER_CHUNK = 100_000
REBUILD_HINT = "Delete its folder, and run again."


def write_corpus(
    folder: Path, pairs: Iterable[tuple[Sequence[int], Sequence[int]]], prefix: str = ""
) -> int:
    """Write pairs of token ids, each side ending in EOS, as a `Corpus`. Return their number."""
    flat_lengths = array("i")
    with (folder / f"{prefix}tokens.bin").open("wb") as file:
        for source, target in pairs:
            array("i", [*source, *target]).tofile(file)
            flat_lengths.extend((len(source), len(target)))
    lengths = np.array(flat_lengths, dtype=np.int64).reshape(-1, 2)
    pair_lengths = lengths.max(axis=1)
    np.save(folder / f"{prefix}offsets.npy", np.concatenate([[0], lengths.cumsum()]))
    np.save(folder / f"{prefix}longest_first.npy", np.argsort(-pair_lengths, kind="stable"))
    summary = {
        "digest": content_hash(file_sha256(folder / f"{prefix}tokens.bin")),
        "tokens": lengths.sum(axis=0).tolist(),
        "pairs_by_length": np.bincount(pair_lengths).tolist(),
    }
    write_json(folder / f"{prefix}corpus.json", summary)
    return len(lengths)


class Corpus:
    """Pairs of token id sequences, in the files of `folder` whose names begin with `prefix`.

    All tokens lie in one flat array, each source followed by its target. A pair's length is that of
    its longer side.

    Attributes:
        source: The kind of source, which says whether its ids are tokens or refer to vectors.
        digest: The content hash of the tokens.
        length_ratio: The number of target tokens per source token, over the whole corpus.
        pairs_by_length: The number of pairs of each length.
        longest_first: The pair indices, sorted by decreasing length.
        annotations: A corpus with a label for each source token, such as an alignment count.
    """

    def __init__(self, folder: Path, prefix: str = "", source: Source = TEXT_SOURCE) -> None:
        self.source = source
        summary = read_json(folder / f"{prefix}corpus.json")
        self.digest: str = summary["digest"]
        self.length_ratio: float = summary["tokens"][TARGET] / max(summary["tokens"][SOURCE], 1)
        self.target_tokens: int = summary["tokens"][TARGET]
        self.pairs_by_length: list[int] = summary["pairs_by_length"]
        self.longest_first = _load_memory_mapped(folder / f"{prefix}longest_first.npy")
        self._offsets = _load_memory_mapped(folder / f"{prefix}offsets.npy")
        path = folder / f"{prefix}tokens.bin"
        if path.stat().st_size != 4 * self._offsets[-1]:  # an old corpus has no checksum
            raise Damaged(path, REBUILD_HINT)
        # A part of a distillation may be empty, and an empty file cannot be mapped.
        self._tokens = np.memmap(path, np.int32, "r") if len(self) else np.empty(0, np.int32)
        self.annotations: Corpus | None = None

    def annotated(self, annotations: "Corpus") -> Self:
        """Return a copy with `annotations`, which holds a label for each source token."""
        corpus = copy(self)
        corpus.annotations = annotations
        corpus.digest = content_hash(self.digest, annotations.digest)
        return corpus

    def __len__(self) -> int:
        return len(self.longest_first)

    def strided_indices(self, max_pairs: int) -> Ints:
        """Return up to `max_pairs` pair indices, evenly spaced over the corpus."""
        return np.arange(0, len(self), math.ceil(len(self) / max_pairs))

    def distillation_indices(self) -> Ints:
        """Return the indices of the pairs whose sources the teacher translates.

        A picture with several captions counts once, since the teacher has one caption for it.
        """
        if self.source.is_text:
            return self.longest_first
        source_ids = self.padded(np.arange(len(self)), SOURCE, 1)
        return np.unique(source_ids, return_index=True)[1]

    def length_ratio_p99(self) -> float:
        """Return the 99th percentile of a pair's target length divided by its source length."""
        indices = self.strided_indices(100_000)
        ratios = self.lengths(indices, TARGET) / self.lengths(indices, SOURCE)
        return float(np.quantile(ratios, 0.99, method="higher"))

    def target_counts(self, vocab_size: int) -> tuple[Ints, Ints]:
        """Count each token in the targets, and its immediate repeats there. Each [vocab_size]."""
        counts, repeats = np.zeros((2, vocab_size), dtype=np.int64)
        for start in range(0, 2 * len(self), 2 * PAIRS_PER_CHUNK):
            offsets = self._offsets[start : start + 2 * PAIRS_PER_CHUNK + 1]
            is_target = np.repeat(np.arange(len(offsets) - 1) % 2 == TARGET, np.diff(offsets))
            tokens = self._tokens[offsets[0] : offsets[-1]][is_target]
            counts += np.bincount(tokens, minlength=vocab_size)
            repeats += np.bincount(tokens[1:][tokens[1:] == tokens[:-1]], minlength=vocab_size)
        return counts, repeats

    def sentence(self, index: int, side: int) -> list[int]:
        """Return the token ids of one side of a pair, with EOS."""
        start, end = self._offsets[2 * index + side : 2 * index + side + 2]
        return self._tokens[start:end].tolist()

    def lengths(self, indices: Ints, side: int) -> Ints:
        """Return the length of one side of each indexed pair, with EOS. [len(indices)]"""
        return np.asarray(self._offsets[2 * indices + side + 1] - self._offsets[2 * indices + side])

    def padded(self, indices: Ints, side: int, width: int) -> Ints:
        """Return one side of the indexed pairs, padded or truncated. [len(indices), width]"""
        positions = np.arange(width)
        is_token = positions < self.lengths(indices, side)[:, None]
        offsets = self._offsets[2 * indices + side][:, None] + positions
        return np.where(is_token, self._tokens[offsets * is_token], PAD).astype(np.int64)


def _load_memory_mapped(path: Path) -> Ints:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise Damaged(path, REBUILD_HINT) from None
