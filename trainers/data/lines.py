"""The lines of a plain or gzipped text file."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from trainers.errors import InputError

MAX_LINE_BYTES = 1 << 20

Pair = tuple[str, str]
Row = tuple[str, str, int]
"""A pair, and its line in the file that has its source."""
Warn = Callable[[str], object]


class WrongEncoding(InputError):
    """Whoever has a setting for the encoding adds that to the remedy."""


def overlong(where: Path | str, number: int) -> InputError:
    return InputError(
        f"{where}, line {number}: over the limit of 1 MB for a line. "
        "Put one sentence on each, with a line feed after it."
    )


def suffix_of(path: Path) -> str:
    """`.tsv` for `a.TSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Only a line feed ends a line. Space around it stays, since a tab may part two fields."""
    number, opener = 1, gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # A bad byte is let through, to fail in `encode` once its line is known.
        with opener(path, "rt", encoding=encoding, errors="surrogateescape", newline="\n") as file:
            while line := file.readline(MAX_LINE_BYTES + 3):
                text = line.removesuffix("\n").removesuffix("\r")
                if len(text.encode()) > MAX_LINE_BYTES:
                    raise overlong(path, number)
                if number == 1:
                    _check_first(path, line)
                yield text.removeprefix("\ufeff")
                number += 1
    except UnicodeError:
        raise WrongEncoding(
            f"{path}, line {number}: not {encoding.upper()}. Save the file as {encoding.upper()}."
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(
            f"{path}, line {number}: the gzip data is damaged or cut off. Fetch the file again."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def _check_first(path: Path, line: str) -> None:
    """Refuse two kinds of file that would decode without an error, into nonsense."""
    if "\0" in line:  # as in UTF-16
        raise UnicodeError
    if line.count("\r") > 1 and not line.endswith("\n"):
        raise InputError(
            f"{path}: its lines end with a carriage return alone. Save it with line feeds."
        )
