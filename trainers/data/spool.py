"""Temporary storage that lets a corpus be read once from its files and then iterated many times."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from typing import IO, Generic, TypeVar

from trainers.errors import InputError

CHUNK_SIZE = 1000
MAX_BYTES_IN_MEMORY = 8 << 20

T = TypeVar("T")


class Spool(Generic[T]):
    """A sequence in an unnamed temporary file, which is deleted with this object. See `spool`."""

    def __init__(self, file: IO[bytes], chunk_offsets: list[int], length: int) -> None:
        self._file = file
        self._chunk_offsets = chunk_offsets
        self._length = length
        self._lock = threading.Lock()  # all iterators share the file's position
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        for offset in self._chunk_offsets:
            with self._lock:
                self._file.seek(offset)
                chunk = pickle.load(self._file)
            yield from chunk


def spool(items: Iterable[T]) -> Spool[T]:
    """Consume the items into a `Spool`, with memory that does not grow with their number."""
    chunk_offsets = []
    length = 0
    with ExitStack() as on_error:
        file = on_error.enter_context(tempfile.SpooledTemporaryFile(MAX_BYTES_IN_MEMORY))
        for chunk in batched(items, CHUNK_SIZE):
            chunk_offsets.append(file.tell())
            length += len(chunk)
            try:
                pickle.dump(chunk, file)
                file.flush()
            except OSError as error:
                with suppress(OSError):  # closing tries to write the same bytes again
                    file.close()
                raise InputError(
                    f"Its text cannot be kept in {tempfile.gettempdir()}: {error.strerror}. Set "
                    "TMPDIR to a folder with room for twice the uncompressed corpus."
                ) from None
        on_error.pop_all()
    return Spool(file, chunk_offsets, length)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of up to `size` items, as `itertools.batched` does from Python 3.12."""
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])
