"""TSV and CSV. In a TSV, quotes are text unless the whole file is quoted as CSV is."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from trainers.data.formats.columns import Record
from trainers.data.formats.table import Table
from trainers.data.lines import MAX_LINE_BYTES, Row, Warn, format_suffix, read_lines
from trainers.data.settings import NAME_BOTH_FILES_HINT, CorpusConfig
from trainers.errors import InputError

TOP_LINES = 50
QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
FIELD = rf'(?:{QUOTED.pattern}|[^"\t]*+)'
WELL_QUOTED = re.compile(rf"{FIELD}(?:\t{FIELD})*+")
DOUBLED = re.compile(r'(?:^|\t)"(?:[^"\t]*+"")++[^"\t]*+"(?:\t|$)')


def read_delimited(path: Path, data: CorpusConfig, warn: Warn) -> Iterator[Row]:
    return iter(Table(path, delimited_records(path, data, warn), data, warn))


def delimited_records(path: Path, data: CorpusConfig, warn: Warn) -> Iterator[Record]:
    delimiter = _delimiter(path, data)
    lines = read_lines(path, data.encoding)
    if data.quoting == "none":
        records = _split(lines, delimiter)
    elif data.quoting or delimiter != "\t" or _is_quoted_as_csv(path, data):
        records = _unquoted(lines, delimiter, path, data)
    elif _is_quoted_as_r_does(path, data):
        records = _unquoted((line.replace('\\"', '""') for line in lines), delimiter, path, data)
    else:
        records = _split(_doubting_quotes(lines, path, data, warn), delimiter)
    return records if delimiter == "\t" else _without_bare_delimiters(records, delimiter, path)


def _delimiter(path: Path, data: CorpusConfig) -> str:
    """Of those that the file's name allows, the one that parts the most rows evenly."""
    top = [line for line in islice(read_lines(path, data.encoding), TOP_LINES) if line.strip()]
    bare = QUOTED.sub("", "\n".join(top)).split("\n")

    def even_rows(delimiter: str) -> int:
        counts = Counter(line.count(delimiter) for line in (top if delimiter == "\t" else bare))
        return max((rows for count, rows in counts.items() if count), default=0)

    is_csv = format_suffix(path) == ".csv"
    delimiter = max("\t;,|" if is_csv else "\t", key=even_rows)
    if top and not even_rows(delimiter):
        remedy = "Check the file" if is_csv else "Use tabs, or end a CSV's name with .csv"
        raise InputError(f"{path} has only one column. {remedy}, or {NAME_BOTH_FILES_HINT}.")
    return delimiter


def _is_quoted_as_csv(path: Path, data: CorpusConfig) -> bool:
    """Whether each quote is as a CSV writer leaves it, and some field needed its quotes."""
    first, needed, everywhere, record = 0, False, True, ""
    as_excel_does = True  # which also quotes a TSV's field for a comma
    for number, line in enumerate(read_lines(path, data.encoding), 1):
        if not record and '"' not in line:
            everywhere = everywhere and not line.strip()
            continue
        first, record = first or number, f"{record}\n{line}" if record else line
        if record.count('"') % 2:
            opens_field = '\t"' in f"\t{record}"
            if not opens_field or len(record) > MAX_LINE_BYTES:
                return False
            continue
        if not WELL_QUOTED.fullmatch(record):
            return False
        needed = needed or any(map(_needs_quotes, QUOTED.findall(record)))
        everywhere = everywhere and _is_all_quoted(record)
        as_excel_does = as_excel_does and all(re.search("[,;]", f) for f in QUOTED.findall(record))
        record = ""
    if record or not first:
        return False
    if as_excel_does and not (needed or everywhere):
        raise InputError(f"{path}, line {first}: a field is in quotes. {_remedy(data)}")
    return needed or everywhere


def _is_quoted_as_r_does(path: Path, data: CorpusConfig) -> bool:
    """R's `write.table` quotes all text, and puts a backslash before a quote inside it."""
    lines = (line.replace('\\"', '""') for line in read_lines(path, data.encoding))
    return all(WELL_QUOTED.fullmatch(line) and _is_all_quoted(line) for line in lines)


def _is_all_quoted(record: str) -> bool:
    return not re.search(r"[^\d\s.]", QUOTED.sub("", record))


def _needs_quotes(field: str) -> bool:
    """With both a tab and a line break, it may be a quotation that goes on in the next row."""
    return '""' in field[1:-1] or ("\t" in field) != ("\n" in field)


def _doubting_quotes(
    lines: Iterable[str], path: Path, data: CorpusConfig, warn: Warn
) -> Iterator[str]:
    doubled = 0
    for number, line in enumerate(lines, 1):
        if not doubled and ('\\"' in line or '""' in line) and _has_escaped_quotes(line):
            doubled = number
            warn(
                f"{path}, line {number}: a field is quoted as in a CSV, but other lines are not, "
                f"so quotes are read as text. {_remedy(data)}"
            )
        yield line


def _has_escaped_quotes(line: str) -> bool:
    return bool(DOUBLED.search(line.replace('\\"', '""')))


def _remedy(data: CorpusConfig) -> str:
    return (
        f"If they are CSV's, set {data.KEY_PREFIX}quoting to csv. If they are text, set it to none."
    )


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        yield number, [field.strip() for field in line.split(delimiter)]


def _unquoted(
    lines: Iterable[str], delimiter: str, path: Path, data: CorpusConfig
) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE_BYTES)
    ended, number = (f"{line}\n" for line in lines), 1
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for fields in reader:
            yield number, [field.replace("\n", " ").strip() for field in fields]
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: its quotes are not as CSV has them ({error}). Mend the line, "
            f"or if quotes are text in this file, set {data.KEY_PREFIX}quoting to none."
        ) from None


def _without_bare_delimiters(
    records: Iterable[Record], delimiter: str, path: Path
) -> Iterator[Record]:
    """A CSV's row with a field too many means that the file was not written as a CSV."""
    width = 0
    for number, fields in records:
        if not width and sum(map(bool, fields)) > 1:
            width = len(fields)
        elif width and len(fields) > width and fields[-1]:
            raise InputError(
                f"{path}, line {number} has {len(fields)} fields, and the first row has "
                f"{width}. Put quotes round a sentence that has '{delimiter}' in it."
            )
        yield number, fields
