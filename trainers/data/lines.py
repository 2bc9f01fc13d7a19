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
"""A source, its target, its line number in the source's file, and any further references."""
Warn = Callable[[str], object]
"""A callback that receives a warning for the user."""


class Segment(NamedTuple):
    """One sentence of a file in a single language, with its line number."""

    text: str
    line: int
    name: str | None = None
    """The segment's id, which is the same in a source and in its translation."""


class _Placeholder(str):
    """An empty string whose object identity says why a side is empty. Compare it with `is`."""

    def __reduce__(self) -> str:
        """Pickle by the constant's name, so that the identity survives a `Spool`."""
        return "MALFORMED" if self is MALFORMED else "MERGED"


MALFORMED: str = _Placeholder()
"""The placeholder for both sides of a row whose fields are ambiguous, as with a tab in a sentence.

It is empty, so it is not trained on, but later rows stay aligned with the file `data.distilled`.
"""
MERGED: str = _Placeholder()
"""The placeholder for both sides of a row whose Bible verse was joined to the previous row."""


class WrongEncoding(InputError):
    """A file that does not decode. A caller that has an encoding setting adds it to the remedy."""

    def __init__(self, location: Path | str, encoding: str) -> None:
        super().__init__(
            f"{location}: not {encoding.upper()}. Save the file as {encoding.upper()}."
        )


def line_too_long_error(location: Path | str, line_number: int) -> InputError:
    return InputError(
        f"{location}, line {line_number}: over the limit of 1 MB for a line. "
        "Put one sentence on each, with a line feed after it."
    )


def to_single_line(sentence: str, path: Path, pair_number: int) -> str:
    """Replace the line breaks in a sentence from a structured format, and check its size."""
    if len(sentence.encode()) > MAX_LINE_BYTES:
        raise InputError(
            f"{path}, pair {pair_number}: over the limit of 1 MB for a sentence. Split it."
        )
    return sentence.replace("\n", " ").strip()


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Yield a file's lines, without line endings or a byte-order mark.

    Only a line feed ends a line. Other whitespace is kept, since a tab may separate two fields.
    """
    line_number = 1
    try:
        with open_bytes(path) as content:
            # A bad byte is let through, to fail in `encode` once its line is known.
            file = io.TextIOWrapper(content, encoding, "surrogateescape", newline="\n")
            while line := file.readline(MAX_LINE_BYTES + 3):
                text = line.removesuffix("\n").removesuffix("\r")
                if len(text.encode()) > MAX_LINE_BYTES:
                    raise line_too_long_error(path, line_number)
                if line_number == 1:
                    _check_first_line(path, line)
                yield text.removeprefix("\ufeff")
                line_number += 1
    except UnicodeError:
        raise WrongEncoding(f"{path}, line {line_number}", encoding) from None


def _check_first_line(path: Path, line: str) -> None:
    """Refuse two kinds of file that would decode without an error, into nonsense."""
    if "\0" in line:  # as in UTF-16
        raise UnicodeError
    if line.count("\r") > 1 and not line.endswith("\n"):
        raise InputError(
            f"{path}: its lines end with a carriage return alone. Save it with line feeds."
        )


def _open_zstd(file: IO[bytes]) -> Any:
    import pyarrow

    return pyarrow.BufferedInputStream(pyarrow.CompressedInputStream(file, "zstd"), 1 << 16)


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
}


def format_suffix(path: Path) -> str:
    """Return the lower-case suffix under any compression suffix: `.tsv` for `a.TSV.gz`."""
    return (Path(path.stem) if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def is_file(path: Path) -> bool:
    """Return whether the path is a regular file, a named pipe or a member of a zip."""
    archive = _enclosing_zip(path)
    return path in zip_members(archive) if archive else path.is_file() or path.is_fifo()


def zip_members(archive: Path) -> list[Path]:
    """Return the files in a zip, as paths below the zip's own path."""
    with file_error_context(archive), zipfile.ZipFile(archive) as zip_file:
        return [archive / entry.filename for entry in zip_file.infolist() if not entry.is_dir()]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, zip member or pipe, decompressed. A read error becomes an InputError."""
    archive = _enclosing_zip(path)
    readable = zipfile.Path(archive, path.relative_to(archive).as_posix()) if archive else path
    with file_error_context(path):
        if path.is_fifo():
            readable = _copy_of_pipe(path)
        with readable.open("rb") as file:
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
    """Return the path of a pipe's temporary copy, draining the pipe into it on first use."""
    copies = _pipe_copies.get(None)
    if copies is None:  # opening it would wait for a writer that may be long gone
        raise InputError(f"{path} is a pipe, which cannot be read again. Give a file.")
    if path not in copies:
        copies[path] = tempfile.NamedTemporaryFile()  # noqa: SIM115 (closed by buffering_pipes)
        with path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copies[path])
        copies[path].flush()
    return Path(copies[path].name)


def _enclosing_zip(path: Path) -> Path | None:
    """Return the zip among the path's parents, if there is one."""
    return next(filter(is_zip, path.parents), None)


@contextmanager
def file_error_context(path: Path) -> Iterator[None]:
    """Turn an I/O or decompression error in the block into an InputError that names the file."""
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
        if not _enclosing_zip(path):
            raise
        raise InputError(f"{path} cannot be unpacked ({error}). Unpack it first.") from None
