"""Readers for TSV and CSV. In a TSV, quotes are text unless the whole file is quoted as CSV is."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from trainers.data.formats.columns import Record, has_several_values
from trainers.data.formats.table import read_table
from trainers.data.lines import MAX_LINE_BYTES, Row, Warn, format_suffix, read_lines
from trainers.data.settings import NAME_BOTH_FILES_HINT, CorpusConfig
from trainers.errors import InputError

SAMPLE_LINES = 50
"""The number of leading lines from which the delimiter is detected."""
QUOTED_FIELD = re.compile(r'"(?:[^"]++|"")*+"')
FIELD = rf'(?:{QUOTED_FIELD.pattern}|[^"\t]*+)'
WELL_QUOTED_RECORD = re.compile(rf"{FIELD}(?:\t{FIELD})*+")
FIELD_WITH_ESCAPED_QUOTE = re.compile(r'(?:^|\t)"(?:[^"\t]*+"")++[^"\t]*+"(?:\t|$)')


def read_delimited(path: Path, data: CorpusConfig, warn: Warn) -> Iterator[Row]:
    """Return an iterator over the sentence pairs of a TSV or CSV file."""
    return read_table(path, delimited_records(path, data, warn), data, warn)


def delimited_records(path: Path, data: CorpusConfig, warn: Warn) -> Iterator[Record]:
    """Detect the delimiter and the quoting, and return each row's line number and fields."""
    delimiter = _detect_delimiter(path, data)
    lines = read_lines(path, data.encoding)
    if data.quoting == "none":
        records = _split_lines(lines, delimiter)
    elif data.quoting or delimiter != "\t" or _has_csv_quoting(path, data):
        records = _parse_csv(lines, delimiter, path, data)
    elif _has_r_quoting(path, data):
        records = _parse_csv(map(_with_csv_escapes, lines), delimiter, path, data)
    else:
        records = _split_lines(_warn_on_escaped_quotes(lines, path, data, warn), delimiter)
    return records if delimiter == "\t" else _reject_extra_fields(records, delimiter, path)


def _detect_delimiter(path: Path, data: CorpusConfig) -> str:
    """Return the delimiter that splits the most lines into the same number of fields.

    Only a file that is named .csv may have another delimiter than the tab.
    """
    lines = [line for line in islice(read_lines(path, data.encoding), SAMPLE_LINES) if line.strip()]
    outside_quotes = QUOTED_FIELD.sub("", "\n".join(lines)).split("\n")

    def num_consistent_lines(delimiter: str) -> int:
        searched_lines = lines if delimiter == "\t" else outside_quotes
        histogram = Counter(line.count(delimiter) for line in searched_lines)
        return max((num_lines for count, num_lines in histogram.items() if count), default=0)

    is_csv = format_suffix(path) == ".csv"
    delimiter = max("\t;,|" if is_csv else "\t", key=num_consistent_lines)
    if lines and not num_consistent_lines(delimiter):
        hint = "Check the file" if is_csv else "Use tabs, or end a CSV's name with .csv"
        raise InputError(f"{path} has only one column. {hint}, or {NAME_BOTH_FILES_HINT}.")
    return delimiter


def _has_csv_quoting(path: Path, data: CorpusConfig) -> bool:
    """Return whether the quotes in a TSV are CSV's quoting, and not part of its text.

    They are if all of them are well formed, and either some field needs them or all text has them.
    Raise InputError if only fields with a comma or a semicolon have them, which is ambiguous:
    Excel quotes those in a TSV too.
    """
    first_quoted_line = 0
    needs_quotes = False
    is_all_quoted = True
    could_be_excel = True
    record = ""  # the lines so far of a record with an open quote
    for line_number, line in enumerate(read_lines(path, data.encoding), 1):
        if not record and '"' not in line:
            is_all_quoted = is_all_quoted and not line.strip()
            continue
        first_quoted_line = first_quoted_line or line_number
        record = f"{record}\n{line}" if record else line
        if record.count('"') % 2:
            opens_field = '\t"' in f"\t{record}"
            if not opens_field or len(record) > MAX_LINE_BYTES:
                return False
            continue
        if not WELL_QUOTED_RECORD.fullmatch(record):
            return False
        quoted_fields = QUOTED_FIELD.findall(record)
        needs_quotes = needs_quotes or any(map(_needs_quotes, quoted_fields))
        is_all_quoted = is_all_quoted and _is_all_text_quoted(record)
        could_be_excel = could_be_excel and all(re.search("[,;]", text) for text in quoted_fields)
        record = ""
    if record or not first_quoted_line:
        return False
    if could_be_excel and not (needs_quotes or is_all_quoted):
        raise InputError(
            f"{path}, line {first_quoted_line}: a field is in quotes. {_quoting_hint(data)}"
        )
    return needs_quotes or is_all_quoted


def _has_r_quoting(path: Path, data: CorpusConfig) -> bool:
    """Return whether all text is quoted, with backslash escapes, as by R's `write.table`."""
    lines = map(_with_csv_escapes, read_lines(path, data.encoding))
    return all(WELL_QUOTED_RECORD.fullmatch(line) and _is_all_text_quoted(line) for line in lines)


def _with_csv_escapes(line: str) -> str:
    """Replace each backslash-escaped quote by CSV's doubled quote."""
    return line.replace('\\"', '""')


def _is_all_text_quoted(record: str) -> bool:
    """Return whether only numbers and whitespace are outside quotes."""
    return not re.search(r"[^\d\s.]", QUOTED_FIELD.sub("", record))


def _needs_quotes(field: str) -> bool:
    """Return whether a quoted field contains a quote, or either a tab or a line break.

    With both a tab and a line break, it may be a quotation that continues in the next row.
    """
    return '""' in field[1:-1] or ("\t" in field) != ("\n" in field)


def _warn_on_escaped_quotes(
    lines: Iterable[str], path: Path, data: CorpusConfig, warn: Warn
) -> Iterator[str]:
    """Yield the lines unchanged, and warn at the first whose field has CSV's escaped quotes."""
    has_warned = False
    for line_number, line in enumerate(lines, 1):
        if not has_warned and _has_escaped_quotes(line):
            has_warned = True
            warn(
                f"{path}, line {line_number}: a field is quoted as in a CSV, but other lines are "
                f"not, so quotes are read as text. {_quoting_hint(data)}"
            )
        yield line


def _has_escaped_quotes(line: str) -> bool:
    line = _with_csv_escapes(line)
    return '""' in line and bool(FIELD_WITH_ESCAPED_QUOTE.search(line))


def _quoting_hint(data: CorpusConfig) -> str:
    return (
        f"If they are CSV's, set {data.KEY_PREFIX}quoting to csv. If they are text, set it to none."
    )


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Yield each line's number and fields, with quotes read as text."""
    for line_number, line in enumerate(lines, 1):
        yield line_number, [field.strip() for field in line.split(delimiter)]


def _parse_csv(
    lines: Iterable[str], delimiter: str, path: Path, data: CorpusConfig
) -> Iterator[Record]:
    """Yield the number of each record's first line, and its unquoted fields."""
    csv.field_size_limit(MAX_LINE_BYTES)
    terminated_lines = (f"{line}\n" for line in lines)
    reader = csv.reader(terminated_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for fields in reader:
            yield line_number, [field.replace("\n", " ").strip() for field in fields]
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line_number}: its quotes are not as CSV has them ({error}). Mend the "
            f"line, or if quotes are text in this file, set {data.KEY_PREFIX}quoting to none."
        ) from None


def _reject_extra_fields(records: Iterable[Record], delimiter: str, path: Path) -> Iterator[Record]:
    """Yield a CSV's records, and raise InputError at one that has more fields than the first.

    Such a row means that a sentence has an unquoted delimiter, so the file was not written as CSV.
    """
    width = 0
    for line_number, fields in records:
        if not width and has_several_values(fields):
            width = len(fields)
        elif width and len(fields) > width and fields[-1]:
            raise InputError(
                f"{path}, line {line_number} has {len(fields)} fields, and the first row has "
                f"{width}. Put quotes round a sentence that has '{delimiter}' in it."
            )
        yield line_number, fields
