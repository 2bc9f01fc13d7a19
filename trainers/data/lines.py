"""Opening and decoding of corpus files, and the row types that every reader yields.

A file may be compressed, or inside a zip: `corpus.zip/train.de` is a path like any other.
"""

import bz2
import gzip
import io
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, NamedTuple

from trainers.errors import InputError

MAX_LINE_BYTES = 1 << 20

Pair = tuple[str, str]
Row = tuple[str, str, int, *tuple[str, ...]]
"""A pair, its line in the file that has its source, and any further references."""
Warn = Callable[[str], object]


class Segment(NamedTuple):
    text: str
    line: int
    name: str | None = None
    """The segment's id, which is the same in a source and in its translation."""


class _Placeholder(str):
    """An empty side that tells, by its identity, why it is empty."""

    def __reduce__(self) -> str:
        """Pickle by the constant's name, so that the identity survives a `Spool`."""
        return "MALFORMED" if self is MALFORMED else "MERGED"


MALFORMED: str = _Placeholder()
"""Each side of a row whose fields cannot be told apart, as with a tab in a sentence.

It is empty, so nothing learns from it, and the row keeps its place for `data.distilled`.
"""
MERGED: str = _Placeholder()
"""Each side of a row whose verse was joined to the row before. It keeps its place likewise."""


class WrongEncoding(InputError):
    """Whoever has a setting for the encoding adds that to the remedy."""

    def __init__(self, where: Path | str, encoding: str) -> None:
        super().__init__(f"{where}: not {encoding.upper()}. Save the file as {encoding.upper()}.")


def line_too_long_error(where: Path | str, number: int) -> InputError:
    return InputError(
        f"{where}, line {number}: over the limit of 1 MB for a line. "
        "Put one sentence on each, with a line feed after it."
    )


def to_single_line(sentence: str, path: Path, number: int) -> str:
    """A sentence from a format in which it may have line breaks, and be of any length."""
    if len(sentence.encode()) > MAX_LINE_BYTES:
        raise InputError(f"{path}, pair {number}: over the limit of 1 MB for a sentence. Split it.")
    return sentence.replace("\n", " ").strip()


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Only a line feed ends a line. Space around it stays, since a tab may part two fields."""
    number = 1
    try:
        with open_bytes(path) as content:
            # A bad byte is let through, to fail in `encode` once its line is known.
            file = io.TextIOWrapper(content, encoding, "surrogateescape", newline="\n")
            while line := file.readline(MAX_LINE_BYTES + 3):
                text = line.removesuffix("\n").removesuffix("\r")
                if len(text.encode()) > MAX_LINE_BYTES:
                    raise line_too_long_error(path, number)
                if number == 1:
                    _check_first(path, line)
                yield text.removeprefix("\ufeff")
                number += 1
    except UnicodeError:
        raise WrongEncoding(f"{path}, line {number}", encoding) from None


def _check_first(path: Path, line: str) -> None:
    """Refuse two kinds of file that would decode without an error, into nonsense."""
    if "\0" in line:  # as in UTF-16
        raise UnicodeError
    if line.count("\r") > 1 and not line.endswith("\n"):
        raise InputError(
            f"{path}: its lines end with a carriage return alone. Save it with line feeds."
        )


def _zstd(file: IO[bytes]) -> Any:
    import pyarrow

    return pyarrow.BufferedInputStream(pyarrow.CompressedInputStream(file, "zstd"), 1 << 16)


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstd,
}


def format_suffix(path: Path) -> str:
    """`.tsv` for `a.TSV.gz`."""
    return (Path(path.stem) if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def is_file(path: Path) -> bool:
    archive = _archive_of(path)
    return path in members(archive) if archive else path.is_file() or path.is_fifo()


def members(archive: Path) -> list[Path]:
    with file_error_context(archive), zipfile.ZipFile(archive) as opened:
        return [archive / entry.filename for entry in opened.infolist() if not entry.is_dir()]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A fault while the block reads is put down to the file."""
    archive = _archive_of(path)
    place = zipfile.Path(archive, path.relative_to(archive).as_posix()) if archive else path
    with (
        file_error_context(path),
        (_copy_of_pipe(path) if path.is_fifo() else place).open("rb") as file,
    ):
        decompress = DECOMPRESSORS.get(path.suffix.lower())
        yield decompress(file) if decompress else file


_pipe_copies: ContextVar[dict[Path, IO[bytes]]] = ContextVar("pipe_copies")


@contextmanager
def buffering_pipes() -> Iterator[None]:
    """Let `open_bytes` open a pipe any number of times, as detecting a file's format needs.

    A pipe is copied to a temporary file when it is first opened. The copies last for this block.
    """
    token = _pipe_copies.set({})
    try:
        yield
    finally:
        for copy in _pipe_copies.get().values():
            copy.close()
        _pipe_copies.reset(token)


def _copy_of_pipe(path: Path) -> Path:
    copies = _pipe_copies.get(None)
    if copies is None:  # opening it would wait for a writer that may be long gone
        raise InputError(f"{path} is a pipe, which cannot be read again. Give a file.")
    if path not in copies:
        copies[path] = tempfile.NamedTemporaryFile()  # noqa: SIM115 (closed by buffering_pipes)
        with path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copies[path])
        copies[path].flush()
    return Path(copies[path].name)


def _archive_of(path: Path) -> Path | None:
    return next(filter(is_zip, path.parents), None)


@contextmanager
def file_error_context(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: No such file or directory. Check the path.") from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        # Decompressors raise OSError too, but with no number.
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{path}: {error.strerror}. Check the path.") from None
        raise InputError(f"{path} is damaged or cut off. Fetch the file again.") from None
    except RuntimeError as error:
        if not _archive_of(path):
            raise
        raise InputError(f"{path} cannot be unpacked ({error}). Unpack it first.") from None
