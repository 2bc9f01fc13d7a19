"""The pairs of a TSV file. Quotes are text."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from trainers.data import columns
from trainers.data.lines import Row, Warn, read_lines
from trainers.data.settings import NAME_BOTH, Pairing
from trainers.errors import InputError

TOP_ROWS = 10
Fields = list[str]


def read_table(path: Path, data: Pairing, warn: Warn) -> Iterator[Row]:
    lines = enumerate(read_lines(path, data.encoding), 1)
    rows = ((number, [field.strip() for field in line.split("\t")]) for number, line in lines)
    top = list(islice(rows, TOP_ROWS))
    # A spreadsheet may have a title above its header.
    number, first = next((row for row in top if sum(map(bool, row[1])) > 1), (0, []))
    if header := columns.header_columns(first, data):
        top = top[number:]
    else:
        _doubt_columns(path, number, first, data, warn)
    (source, target), uneven, first_uneven = header or columns.given_columns(data), 0, 0
    if len(top) > 2 and all(_quoted(fields) for _, fields in top):
        warn(f"{path}: every field is in quotes, which are read as text. Save it without them.")
    for number, fields in chain(top, rows):
        if not any(fields):
            yield "", "", number
            continue
        if len(fields) <= max(source, target):
            raise InputError(
                f"{path}, line {number}: expected at least {max(source, target) + 1} fields with "
                f"tabs between them, and found {len(fields)}. "
                + ("Mend or remove the line." if first else f"Use tabs, or {NAME_BOTH}.")
            )
        if len(fields) != len(first) and len(fields) > 2 and fields[-1]:
            uneven, first_uneven = uneven + 1, first_uneven or number
        yield fields[source], fields[target], number
    if uneven:
        warn(
            f"{path}: {uneven:,} of the rows do not have the {len(first)} fields of the first, "
            f"from line {first_uneven}. If a sentence has a tab in it, its pair is cut wrongly."
        )


def _quoted(fields: Fields) -> bool:
    return all(field.startswith('"') and field.endswith('"') for field in fields)


def _doubt_columns(path: Path, number: int, fields: Fields, data: Pairing, warn: Warn) -> None:
    """With no header, nothing in the file says that its languages are the ones asked for."""
    if any(columns.column_of(fields, side) is not None for side in (data.source, data.target)):
        warn(
            f"{path}, line {number} is read as a pair. If it is a header, it must name "
            f"both {data.source} and {data.target}."
        )
    if not data.columns and columns.named_backwards(path.name, data):
        warn(
            f"{path} is read with {data.source} first, but its name has {data.target} first. "
            f"If so do its columns, set {data.KEY_PREFIX}columns to "
            f"[{data.target}, {data.source}]."
        )
