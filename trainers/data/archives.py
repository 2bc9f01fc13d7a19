"""Files that may be compressed, or inside a zip. `corpus.zip/train.de` is a path like any other."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from trainers.errors import InputError


def _zstd(file: IO[bytes]) -> Any:
    import pyarrow

    return pyarrow.BufferedInputStream(pyarrow.CompressedInputStream(file, "zstd"), 1 << 16)


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstd,
}


def suffix_of(path: Path) -> str:
    """`.tsv` for `a.TSV.gz`."""
    return (Path(path.stem) if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def is_file(path: Path) -> bool:
    archive = _archive_of(path)
    return path in members(archive) if archive else path.is_file()


def members(archive: Path) -> list[Path]:
    with named_faults(archive), zipfile.ZipFile(archive) as opened:
        return [archive / entry.filename for entry in opened.infolist() if not entry.is_dir()]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A fault while the block reads is put down to the file."""
    archive = _archive_of(path)
    place = zipfile.Path(archive, path.relative_to(archive).as_posix()) if archive else path
    with named_faults(path), place.open("rb") as file:
        decompress = DECOMPRESSORS.get(path.suffix.lower())
        yield decompress(file) if decompress else file


def _archive_of(path: Path) -> Path | None:
    return next(filter(is_zip, path.parents), None)


@contextmanager
def named_faults(path: Path) -> Iterator[None]:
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
