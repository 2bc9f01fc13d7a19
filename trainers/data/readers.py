"""Sentence pairs from corpus files, with neither side ever shifted against the other."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from trainers.data.lines import Row, Warn, read_lines, suffix_of
from trainers.data.markup import Segment, read_segments
from trainers.data.settings import NAME_BOTH, Files, Pairing, Sides
from trainers.data.table import read_table
from trainers.errors import InputError

MARKUP, JSON_LINES = (".xml", ".sgm", ".sgml"), (".jsonl", ".ndjson", ".json")
ENDINGS = [kind + packing for kind in ("", ".txt", *MARKUP) for packing in ("", ".gz")]
# IWSLT's `train.tags` files have a line of each talk's metadata among the sentences.
TALK_TAG = re.compile(
    r"</?(doc|url|talkid|keywords|speaker|title|description|reviewer|translator)\b"
)


def locate(files: Files, data: Pairing) -> Files:
    """One file with both sides, or the two files that a path stands for."""
    if isinstance(files, Sides):
        return files
    languages = "|".join(map(re.escape, (data.source, data.target)))
    endings = "|".join(map(re.escape, ENDINGS))
    # Users also give one of the two files, or as much of it as the shell completes.
    stem = re.sub(rf"((-src|-ref)?\.({languages})({endings})|\.)$", "", str(files))
    for prefix in (str(files), stem):
        source = _side(prefix, data.source, ("", "-src", "-ref"))
        target = _side(prefix, data.target, ("", "-ref", "-src"))
        if source and target:
            return Sides(source=source, target=target)
    if found := source or target:
        missing = data.target if source else data.source
        raise InputError(
            f"Found {found}, but no {Path(stem).name}.{missing} beside it. Check the language "
            f"codes, or {NAME_BOTH}."
        )
    if files.is_file():
        return files
    raise InputError(
        f"Found neither the file {files} nor {files.name}.{data.source} and {files.name}."
        f"{data.target} beside it. Check the path, and the folder that --data names."
    )


def read_rows(files: Files, data: Pairing, warn: Warn) -> Iterator[Row]:
    """The rows of files that have been located."""
    if isinstance(files, Sides):
        return read_sides(files.source, files.target, data.encoding)
    if suffix_of(files) in JSON_LINES:
        return _read_jsonl(files, data)
    return _without_blank_tail(read_table(files, data, warn))


def read_sides(source: Path, target: Path, encoding: str = "utf-8") -> Iterator[Row]:
    rows = _without_blank_tail(_zip_sides(source, target, encoding))
    if source.name.startswith("train.tags."):
        return (row for row in rows if not (TALK_TAG.match(row[0]) and TALK_TAG.match(row[1])))
    return rows


def read_side(path: Path, encoding: str) -> Iterator[Segment]:
    if suffix_of(path) in MARKUP:
        return read_segments(path, encoding)
    lines = enumerate(read_lines(path, encoding), 1)
    return (Segment(line.strip(), number) for number, line in lines)


def _side(prefix: str, language: str, roles: Iterable[str]) -> Path | None:
    paths = (Path(f"{prefix}{role}.{language}{ending}") for role in roles for ending in ENDINGS)
    return next(filter(Path.is_file, paths), None)


def _zip_sides(source: Path, target: Path, encoding: str) -> Iterator[Row]:
    for left, right in zip_longest(read_side(source, encoding), read_side(target, encoding)):
        if left and right:
            if left.name != right.name and left.name and right.name:
                raise InputError(
                    f"{source}, line {left.line} has {left.name}, where {target}, line "
                    f"{right.line} has {right.name}. Both need the same segments in the same order."
                )
            yield left.text, right.text, left.line
        elif (left or right).text:
            counts = [sum(1 for _ in read_side(path, encoding)) for path in (source, target)]
            unit = "segment" if suffix_of(source) in MARKUP else "line"
            raise InputError(
                f"{source} has {counts[0]:,} {unit}s, but {target} has {counts[1]:,}. "
                f"Each {unit} of one must translate the same {unit} of the other."
            )


def _read_jsonl(path: Path, data: Pairing) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path, data.encoding), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            row = row.get("translation", row)
            source, target = (_json_text(row[side]) for side in (data.source, data.target))
        except (ValueError, KeyError, AttributeError, TypeError, RecursionError):
            raise InputError(
                f'{path}, line {number}: expected {{"translation": {{"{data.source}": "…", '
                f'"{data.target}": "…"}}}} on one line. Mend or remove the line.'
            ) from None
        yield source, target, number


def _json_text(value: str | None) -> str:
    """Encoding it refuses half a surrogate pair, which JSON can spell."""
    return "" if value is None else value.replace("\n", " ").strip().encode().decode()


def _without_blank_tail(rows: Iterable[Row]) -> Iterator[Row]:
    """Blank lines at the end of a file are not pairs; anywhere else they are."""
    blanks = 0
    for row in rows:
        if row[0] or row[1]:
            if blanks:
                yield from (("", "", line) for line in range(row[2] - blanks, row[2]))
            yield row
            blanks = 0
        else:
            blanks += 1
