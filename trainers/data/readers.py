"""Reading of corpus files into aligned rows, with the parser chosen by each file's suffix.

A `Row` is (source, target, line number, *further references).
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import cast

from trainers.data.formats.delimited import read_delimited
from trainers.data.formats.records import RECORD_SUFFIXES, read_record_pairs, read_sentences
from trainers.data.formats.xml import MARKUP_SUFFIXES, read_segments, read_xml
from trainers.data.identification import SAMPLE_PAIRS, SideOrder, detect_side_order
from trainers.data.languages import language_in_file_name
from trainers.data.lines import MALFORMED, Row, Segment, Warn, format_suffix, read_lines
from trainers.data.settings import CorpusConfig, CorpusFiles, ParallelFiles
from trainers.errors import InputError

READERS_BY_SUFFIX: dict[str, Callable[[Path, CorpusConfig, Warn], Iterator[Row]]] = {
    **dict.fromkeys((".tsv", ".csv"), read_delimited),
    **dict.fromkeys(RECORD_SUFFIXES, read_record_pairs),
    **dict.fromkeys((".tmx", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".xml"), read_xml),
}
TABLE_SUFFIXES = READERS_BY_SUFFIX.keys() - MARKUP_SUFFIXES
UNSUPPORTED_FORMATS = {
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
    """Return the rows of one shard: a table with both sides, or a file for each side."""
    if isinstance(files, ParallelFiles):
        for path in files.paths:
            _refuse_bilingual_file(path, data)
        return _read_parallel_files(files, data)
    _refuse_unsupported(files)
    read = READERS_BY_SUFFIX.get(format_suffix(files), read_delimited)
    rows = read(files, data, warn)
    return _drop_trailing_blanks(rows) if read is read_delimited else rows


def read_side(path: Path, encoding: str, language: str | None = None) -> Iterator[Segment]:
    """Return the sentences of a file in one language. `language` selects a field of records."""
    _refuse_unsupported(path)
    if format_suffix(path) in RECORD_SUFFIXES:
        return read_sentences(path, encoding, language)
    if format_suffix(path) in MARKUP_SUFFIXES:
        return read_segments(path, encoding)
    lines = enumerate(read_lines(path, encoding), 1)
    return (Segment(line.strip(), number) for number, line in lines)


def refuse_swapped(files: ParallelFiles, data: CorpusConfig) -> None:
    """Raise InputError if the files that the user gave as source and target seem swapped."""
    source, target = files.paths[:2]
    named_languages = language_in_file_name(source, data), language_in_file_name(target, data)
    if named_languages == (data.source, data.target):
        return
    # A New Testament begins with thousands of blank lines.
    complete_pairs = (
        row[:2] for row in read_rows(files, data, lambda _: None) if row[0] and row[1]
    )
    pairs = list(islice(complete_pairs, SAMPLE_PAIRS))
    order = detect_side_order(pairs, data)
    if order is SideOrder.TARGET_FIRST or (
        named_languages == (data.target, data.source) and order is not SideOrder.SOURCE_FIRST
    ):
        raise InputError(
            f"{source} is given as the source, but seems to be {data.target}, and {target} to be "
            f"{data.source}. Swap them. If they are right, end their names with .{data.source} "
            f"and .{data.target}."
        )


def _refuse_unsupported(path: Path) -> None:
    if format_suffix(path) in UNSUPPORTED_FORMATS:
        raise InputError(f"{path} is {UNSUPPORTED_FORMATS[format_suffix(path)]}.")


def _refuse_bilingual_file(path: Path, data: CorpusConfig) -> None:
    """Raise InputError if a file that was given as one side parses as a table of both sides."""
    suffix = format_suffix(path)
    if suffix not in READERS_BY_SUFFIX or suffix == ".csv":  # sentences with commas look like CSV
        return
    if suffix in RECORD_SUFFIXES:  # given `columns`, any two keys would pass for the languages
        data = data.model_copy(update={"columns": None})
    try:
        first_row = next(READERS_BY_SUFFIX[suffix](path, data, lambda _: None), None)
    except InputError:
        return
    if first_row:
        raise InputError(f"{path} is not plain text in one language. Give it alone, as a corpus.")


def _read_parallel_files(files: ParallelFiles, data: CorpusConfig) -> Iterator[Row]:
    """Return the rows of a source file and its reference files, less IWSLT's metadata lines."""
    source, *targets = files.paths
    rows, *extra_references = (_zip_sides(source, target, data) for target in targets)
    for reference_rows in extra_references:
        rows = _append_reference(rows, reference_rows)
    rows = _drop_trailing_blanks(rows)
    if source.name.startswith("train.tags."):
        return (row for row in rows if not (TALK_TAG.match(row[0]) and TALK_TAG.match(row[1])))
    return rows


def _append_reference(rows: Iterable[Row], reference_rows: Iterable[Row]) -> Iterator[Row]:
    """Append the target of each of `reference_rows` to the corresponding row.

    Both have the same sources, so only trailing blank lines can be missing from either.
    """
    for row, reference_row in zip_longest(rows, reference_rows):
        if row and reference_row:
            yield cast(Row, (*row, reference_row[1]))


def _zip_sides(source: Path, target: Path, data: CorpusConfig) -> Iterator[Row]:
    """Pair the segments of two files, raising InputError if their counts or their ids differ."""

    def open_sides() -> tuple[Iterator[Segment], Iterator[Segment]]:
        encoding = data.encoding
        return read_side(source, encoding, data.source), read_side(target, encoding, data.target)

    for left, right in zip_longest(*open_sides()):
        if left and right:
            if left.name != right.name and left.name and right.name:
                raise InputError(
                    f"{source}, line {left.line} has {left.name}, where {target}, line "
                    f"{right.line} has {right.name}. Both need the same segments in the same order."
                )
            yield left.text, right.text, left.line
        elif (left or right).text:
            counts = [sum(1 for _ in side) for side in open_sides()]
            unit = "segment" if format_suffix(source) in MARKUP_SUFFIXES else "line"
            raise InputError(
                f"{source} has {counts[0]:,} {unit}s, but {target} has {counts[1]:,}. "
                f"Each {unit} of one must translate the same {unit} of the other."
            )


def _drop_trailing_blanks(rows: Iterable[Row]) -> Iterator[Row]:
    """Drop the blank rows at the end of a file. Those elsewhere stay, to keep the alignment."""
    num_blanks = 0
    for row in rows:
        if row[0] or row[1] or row[0] is MALFORMED:
            if num_blanks:
                yield from (("", "", line) for line in range(row[2] - num_blanks, row[2]))
            yield row
            num_blanks = 0
        else:
            num_blanks += 1
