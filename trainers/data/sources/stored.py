"""Vectors in the store: an artefact for each split, which is one plain array in fp16."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from trainers.data.sources.vectors import VectorReader, Vectors
from trainers.store import Store

VECTORS_FILE = "vectors.bin"

Listing = Mapping[str, Mapping[str, int]]
"""For each artefact's key, the names that it holds, in order, with their numbers of positions."""


def write_vectors(folder: Path, arrays: Iterable[Vectors]) -> None:
    with (folder / VECTORS_FILE).open("wb") as file:
        file.writelines(array.tobytes() for array in arrays)


class StoredVectors(VectorReader):
    def __init__(self, store: Store, listing: Listing, width: int) -> None:
        self._store, self._width = store, width
        self._files: dict[str, Path] = {}
        self._places: dict[str, tuple[str, int, int]] = {}
        for key, own in listing.items():
            start = 0
            for name, positions in own.items():
                self._places[name] = key, start, positions
                start += positions

    @property
    def width(self) -> int:
        return self._width

    def positions(self, name: str) -> int:
        return self._places[name][2]

    def read(self, names: Sequence[str]) -> list[Vectors]:
        """Mapped anew for each batch, so that no page that was read stays with the process."""
        places = [self._places[name] for name in names]
        mapped = {key: self._mapped(key) for key in {key for key, _, _ in places}}
        return [mapped[key][start : start + positions] for key, start, positions in places]

    def _mapped(self, key: str) -> Vectors:
        if key not in self._files:
            self._files[key] = self._store.get(key) / VECTORS_FILE
        return np.asarray(np.memmap(self._files[key], np.float16, "r")).reshape(-1, self._width)
