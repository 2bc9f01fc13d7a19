"""Sentence pairs from corpus files, with neither side ever shifted against the other."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from trainers.errors import InputError

Pair = tuple[str, str]


def read_pairs(path: Path, source: str, target: str) -> Iterator[Pair]:
    """The pairs of one .tsv or .jsonl file, or of the two files `path.source` and `path.target`."""
    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".tsv":
            return _without_blank_tail(_read_tsv(path, source, target))
        case ".jsonl":
            return _read_jsonl(path, source, target)
        case _:
            return read_sides(_side(path, source), _side(path, target))


def read_sides(source: Path, target: Path) -> Iterator[Pair]:
    return _without_blank_tail(_zip_sides(source, target))


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a plain or gzipped UTF-8 file, with their tabs. Only a line feed ends one."""
    number = 0
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            for number, line in enumerate(file, 1):  # noqa: B007 (the handlers report it)
                yield line.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InputError(f"{path}, line {number}: not UTF-8. Save the file as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(
            f"{path}, line {number + 1}: the gzip data is damaged or cut off. Fetch the file again."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def _side(prefix: Path, language: str) -> Path:
    plain, gzipped = Path(f"{prefix}.{language}"), Path(f"{prefix}.{language}.gz")
    for path in (plain, gzipped):
        if path.is_file():
            return path
    raise InputError(
        f"Found neither {plain} nor {gzipped.name} beside it. Give the path without its language "
        "ending, and the folder that it is relative to with --data."
    )


def _zip_sides(source: Path, target: Path) -> Iterator[Pair]:
    for left, right in zip_longest(read_lines(source), read_lines(target)):
        pair = (left or "").strip(), (right or "").strip()
        if None in (left, right) and any(pair):
            counts = [sum(1 for _ in read_lines(path)) for path in (source, target)]
            raise InputError(
                f"{source} has {counts[0]:,} lines, but {target} has {counts[1]:,}. "
                "Each line of one must translate the same line of the other."
            )
        yield pair


def _read_tsv(path: Path, source: str, target: str) -> Iterator[Pair]:
    """Source then target, unless a header names the languages. Quotes are text."""
    columns = (0, 1)
    for number, line in enumerate(read_lines(path), 1):
        fields = [field.strip() for field in line.split("\t")]
        names = [field.lower() for field in fields] if number == 1 else []
        if source.lower() in names and target.lower() in names:
            columns = names.index(source.lower()), names.index(target.lower())
        elif not any(fields):
            yield "", ""
        elif len(fields) <= max(columns):
            raise InputError(
                f"{path}, line {number}: expected at least {max(columns) + 1} fields with tabs "
                f"between them, and found {len(fields)}. Mend or remove the line."
            )
        else:
            yield fields[columns[0]], fields[columns[1]]


def _read_jsonl(path: Path, source: str, target: str) -> Iterator[Pair]:
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            row = row.get("translation", row)
            left, right = (row[side].replace("\n", " ").strip() for side in (source, target))
        except (ValueError, KeyError, AttributeError, TypeError):
            raise InputError(
                f'{path}, line {number}: expected {{"translation": {{"{source}": "…", '
                f'"{target}": "…"}}}} on one line. Mend or remove the line.'
            ) from None
        yield left, right


def _without_blank_tail(pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Blank lines at the end of a file are not pairs; anywhere else they are."""
    blanks = 0
    for pair in pairs:
        if any(pair):
            yield from [("", "")] * blanks
            yield pair
        blanks = 0 if any(pair) else blanks + 1
