"""Sentence pairs from corpus files, with neither side ever shifted against the other."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import cast

from trainers.data.formats.delimited import read_delimited
from trainers.data.formats.records import RECORD_SUFFIXES, read_record_pairs, read_sentences
from trainers.data.formats.xml import MARKUP_SUFFIXES, read_segments, read_xml
from trainers.data.identification import SAMPLE_PAIRS, SideOrder, detect_side_order
from trainers.data.languages import last_in_name
from trainers.data.lines import MALFORMED, Row, Segment, Warn, format_suffix, read_lines
from trainers.data.settings import CorpusConfig, CorpusFiles, ParallelFiles
from trainers.errors import InputError

BY_SUFFIX: dict[str, Callable[[Path, CorpusConfig, Warn], Iterator[Row]]] = {
    **dict.fromkeys((".tsv", ".csv"), read_delimited),
    **dict.fromkeys(RECORD_SUFFIXES, read_record_pairs),
    **dict.fromkeys((".tmx", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".xml"), read_xml),
}
TABLES = BY_SUFFIX.keys() - MARKUP_SUFFIXES
UNREAD = {
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "an archive. Unpack it"),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet. Save it as CSV, in UTF-8"),
    **dict.fromkeys(
        (".po", ".pot", ".mo"), "a gettext catalogue, which is not read. Convert it to TMX or XLIFF"
    ),
    ".arrow": "an Arrow file, which is not read. Save the dataset as Parquet",
}
# IWSLT's `train.tags` files have a line of each talk's metadata among the sentences.
TALK_TAG = re.compile(
    r"</?(doc|url|talkid|keywords|speaker|title|description|reviewer|translator)\b"
)


def read_rows(files: CorpusFiles, data: CorpusConfig, warn: Warn) -> Iterator[Row]:
    if isinstance(files, ParallelFiles):
        for path in files.paths:
            _refuse_both_sides(path, data)
        return _read_sides(files, data)
    _refuse_unread(files)
    read = BY_SUFFIX.get(format_suffix(files), read_delimited)
    rows = read(files, data, warn)
    return _without_blank_tail(rows) if read is read_delimited else rows


def read_side(path: Path, encoding: str, language: str | None = None) -> Iterator[Segment]:
    _refuse_unread(path)
    if format_suffix(path) in RECORD_SUFFIXES:
        return read_sentences(path, encoding, language)
    if format_suffix(path) in MARKUP_SUFFIXES:
        return read_segments(path, encoding)
    lines = enumerate(read_lines(path, encoding), 1)
    return (Segment(line.strip(), number) for number, line in lines)


def refuse_swapped(files: ParallelFiles, data: CorpusConfig) -> None:
    """For two files that the user has named one by one."""
    source, target = files.paths[:2]
    named = last_in_name(source, data), last_in_name(target, data)
    if named == (data.source, data.target):
        return
    # A New Testament begins with thousands of blank lines.
    complete = (row[:2] for row in read_rows(files, data, lambda _: None) if row[0] and row[1])
    pairs = list(islice(complete, SAMPLE_PAIRS))
    verdict = detect_side_order(pairs, data)
    if verdict is SideOrder.TARGET_FIRST or (
        named == (data.target, data.source) and verdict is not SideOrder.SOURCE_FIRST
    ):
        raise InputError(
            f"{source} is given as the source, but seems to be {data.target}, and {target} to be "
            f"{data.source}. Swap them. If they are right, end their names with .{data.source} "
            f"and .{data.target}."
        )


def _refuse_unread(path: Path) -> None:
    if remedy := UNREAD.get(format_suffix(path)):
        raise InputError(f"{path} is {remedy}.")


def _refuse_both_sides(path: Path, data: CorpusConfig) -> None:
    """A CSV is let through, since a file of sentences with commas in them looks like one."""
    read, row = BY_SUFFIX.get(format_suffix(path)), None
    if (
        format_suffix(path) in RECORD_SUFFIXES
    ):  # with an order, any two keys would pass for the languages
        data = data.model_copy(update={"columns": None})
    with suppress(InputError):
        if read and format_suffix(path) != ".csv":
            row = next(read(path, data, lambda _: None), None)
    if row:
        raise InputError(f"{path} is not plain text in one language. Give it alone, as a corpus.")


def _read_sides(files: ParallelFiles, data: CorpusConfig) -> Iterator[Row]:
    source, *targets = files.paths
    rows, *others = (_zip_sides(source, target, data) for target in targets)
    for other in others:
        rows = _with_reference(rows, other)
    rows = _without_blank_tail(rows)
    if source.name.startswith("train.tags."):
        return (row for row in rows if not (TALK_TAG.match(row[0]) and TALK_TAG.match(row[1])))
    return rows


def _with_reference(rows: Iterable[Row], others: Iterable[Row]) -> Iterator[Row]:
    """Both have the same sources, so only blank lines at the end can be missing from one."""
    for row, other in zip_longest(rows, others):
        if row and other:
            yield cast(Row, (*row, other[1]))


def _zip_sides(source: Path, target: Path, data: CorpusConfig) -> Iterator[Row]:
    def sides() -> tuple[Iterator[Segment], Iterator[Segment]]:
        encoding = data.encoding
        return read_side(source, encoding, data.source), read_side(target, encoding, data.target)

    for left, right in zip_longest(*sides()):
        if left and right:
            if left.name != right.name and left.name and right.name:
                raise InputError(
                    f"{source}, line {left.line} has {left.name}, where {target}, line "
                    f"{right.line} has {right.name}. Both need the same segments in the same order."
                )
            yield left.text, right.text, left.line
        elif (left or right).text:
            counts = [sum(1 for _ in side) for side in sides()]
            unit = "segment" if format_suffix(source) in MARKUP_SUFFIXES else "line"
            raise InputError(
                f"{source} has {counts[0]:,} {unit}s, but {target} has {counts[1]:,}. "
                f"Each {unit} of one must translate the same {unit} of the other."
            )


def _without_blank_tail(rows: Iterable[Row]) -> Iterator[Row]:
    """Blank lines at the end of a file are not pairs; anywhere else they are."""
    blanks = 0
    for row in rows:
        if row[0] or row[1] or row[0] is MALFORMED:
            if blanks:
                yield from (("", "", line) for line in range(row[2] - blanks, row[2]))
            yield row
            blanks = 0
        else:
            blanks += 1
