"""JSON, JSON Lines and Parquet: records, whose keys are a table's columns."""

import codecs
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from trainers.data import languages
from trainers.data.formats.columns import Columns, Record
from trainers.data.formats.table import TOP_ROWS, Table
from trainers.data.lines import (
    MAX_LINE_BYTES,
    Row,
    Segment,
    Warn,
    WrongEncoding,
    format_suffix,
    open_bytes,
    read_lines,
    to_single_line,
)
from trainers.data.settings import CorpusConfig
from trainers.errors import InputError

CHUNK_BYTES, PARQUET_ROWS = 1 << 16, 4096
MAX_DEPTH, NESTING = 100, {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
MESSAGE_KEYS = ({"role", "content"}, {"from", "value"})
Numbered = Iterator[tuple[int, Any]]


def read_record_pairs(path: Path, data: CorpusConfig, warn: Warn) -> Iterator[Row]:
    keys, records = read_records(path, data.encoding)
    names = keys if all(isinstance(key, str) for key in keys) else None  # a list has only places
    try:
        return iter(Table(path, records, data, warn, names))
    except InputError:
        if any(_is_chat(record) for _, record in islice(numbered_records(path, data.encoding), 1)):
            raise InputError(
                f"{path} holds chat messages, as for tuning a language model, and a prompt cannot "
                f"be told from its sentence. Write each pair as "
                f'{{"{data.source}": "…", "{data.target}": "…"}}.'
            ) from None
        raise


def read_records(path: Path, encoding: str) -> tuple[list[Any], Iterator[Record]]:
    """The keys of the first records, and each record's values for them."""
    flat = ((number, flatten_record(record)) for number, record in numbered_records(path, encoding))
    top = list(islice(flat, TOP_ROWS))
    keys = list(dict.fromkeys(key for _, record in top for key in record))
    return keys, _fields(chain(top, flat), keys, path)


def json_items(path: Path, prefix: str, encoding: str) -> Iterator[Any]:
    """The values at one of ijson's prefixes, such as `images.item`, without the rest in memory."""
    import ijson

    try:
        yield from ijson.items(_events(_utf8(path, encoding)), prefix)
    except (ijson.JSONError, UnicodeError):
        raise InputError(f"{path}: the JSON is broken or cut off. Fetch it again.") from None


def numbered_records(path: Path, encoding: str) -> Numbered:
    if format_suffix(path) == ".parquet":
        return enumerate(_parquet_rows(path), 1)
    prefix = None if _is_json_lines(path, encoding) else _array_prefix(path, encoding)
    return _json_lines(path, encoding) if prefix is None else _json_array(path, prefix, encoding)


def _is_chat(record: Any) -> bool:
    """Whether it is a message or a list of them, or has such a list under a key."""
    values = [record, *record.values()] if isinstance(record, dict) else [record]
    firsts = (value[0] if isinstance(value, list) and value else value for value in values)
    return any(
        isinstance(own, dict) and keys <= own.keys() for own in firsts for keys in MESSAGE_KEYS
    )


def flatten_record(record: Any) -> dict[Any, Any]:
    """One level deep. The `translation` of Hugging Face's datasets adds nothing to its keys."""
    if not isinstance(record, dict):
        return dict(enumerate(record if isinstance(record, list) else [record]))
    flat = {key: value for key, value in record.items() if not isinstance(value, dict)}
    for key in [key for key in record if key not in flat]:
        prefix = "" if key == "translation" else f"{key}."
        flat |= {f"{prefix}{name}": value for name, value in record[key].items()}
    return flat


def _fields(records: Numbered, keys: list[Any], path: Path) -> Iterator[Record]:
    def text(value: Any) -> str | None:
        if isinstance(value, str):
            return to_single_line(value, path, number)
        return "" if value is None else str(value) if isinstance(value, int | float) else None

    for number, record in records:
        try:
            fields = [text(record.get(key, ...)) for key in keys]
        except UnicodeError:  # JSON can spell half a surrogate pair
            raise InputError(f"{path}, line {number}: it is not Unicode text. Mend it.") from None
        if record and not any(fields) and None in fields:
            raise InputError(f"{path}, line {number}: it lacks the others' keys. Mend it.")
        yield number, fields


def _is_json_lines(path: Path, encoding: str) -> bool:
    """Whether a second value follows the first line's. The name `.json` is used for both."""
    with suppress(InputError, ValueError, RecursionError):
        first, _ = islice(filter(str.strip, read_lines(path, encoding)), 2)
        json.loads(first)
        return True
    return False


def _json_lines(path: Path, encoding: str) -> Numbered:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError):
                raise InputError(
                    f"{path}, line {number}: expected a JSON object on one line. Mend or "
                    "remove the line."
                ) from None


def _array_prefix(path: Path, encoding: str) -> str | None:
    """Where the first array of records is, in ijson's terms: at the top, or under a key."""
    import ijson

    with closing(_utf8(path, encoding)) as chunks, suppress(ijson.JSONError):
        start = _events(islice(chunks, MAX_LINE_BYTES // CHUNK_BYTES))
        for (_, event, _), (prefix, inner, _) in pairwise(islice(start, TOP_ROWS)):
            if event == "start_array" and inner in ("start_map", "start_array"):
                return str(prefix)
    return None


def _json_array(path: Path, prefix: str, encoding: str) -> Numbered:
    import ijson

    number = 0

    def limited(chunks: Iterable[bytes]) -> Iterator[bytes]:
        since, size = number, 0
        for chunk in chunks:
            since, size = number, (size if since == number else 0) + len(chunk)
            if size > 16 * MAX_LINE_BYTES:  # escapes take up to six times a sentence's bytes
                raise InputError(f"{path}, pair {number + 1}: over the limit of 1 MB. Split it.")
            yield chunk

    try:
        events = _events(limited(_utf8(path, encoding)))
        for number, record in enumerate(ijson.items(events, prefix), 1):
            yield number, record
    except (ijson.JSONError, UnicodeError):
        raise InputError(
            f"{path}: the JSON is broken or cut off after {number:,} records. Mend the file, or "
            "fetch it again."
        ) from None


def _events(chunks: Iterator[bytes]) -> Any:
    """ijson's events. The paths in them take memory as the square of the depth, hence its limit."""
    import ijson

    def shallow() -> Iterator[tuple[str, Any]]:
        depth = 0
        for event in ijson.basic_parse(ijson.from_iter(chunks), use_float=True):
            depth += NESTING.get(event[0], 0)
            if depth > MAX_DEPTH:
                raise ijson.JSONError
            yield event

    return ijson.parse(shallow())


def _utf8(path: Path, encoding: str) -> Any:
    """The file in chunks, as ijson needs them. An array may be one line of any length."""
    try:
        with open_bytes(path) as file:
            chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
            for number, text in enumerate(codecs.iterdecode(chunks, encoding)):
                yield (text if number else text.removeprefix("\ufeff")).encode()
    except UnicodeError:
        raise WrongEncoding(path, encoding) from None


def _parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    from pyarrow import parquet

    try:
        with open_bytes(path) as file:
            table = parquet.ParquetFile(file, buffer_size=CHUNK_BYTES, pre_buffer=False)
            for batch in table.iter_batches(PARQUET_ROWS, use_threads=False):
                yield from batch.to_pylist(maps_as_pydicts="lossy")
    except (pyarrow.ArrowException, UnicodeError):
        raise InputError(f"{path} is not Parquet, or is damaged. Fetch the file again.") from None


TEXT_KEYS = ("text", "sentence", "segment")


def read_sentences(path: Path, encoding: str, language: str | None) -> Iterator[Segment]:
    """Yield the sentences of a JSON or Parquet file in one language, as FLORES+ has them."""
    keys, records = read_records(path, encoding)
    if not (top := list(islice(records, TOP_ROWS))):
        return
    names = [str(key) for key in keys]
    columns = Columns([fields for _, fields in top], [language] if language else [])
    place = _text_column(path, names, columns, language)
    # Other ids, such as de-7, need not be the same in two languages.
    ids = next((own for own in columns.numbers if names[own].lower() == "id"), None)
    for line, fields in chain(top, records):
        if (sentence := fields[place]) is None:
            raise InputError(f"{path}, line {line}: it has no text as {names[place]}. Mend it.")
        name = None if ids is None else f"id {fields[ids]}".removesuffix(".0")  # as pandas writes
        yield Segment(sentence, line, name)


def _text_column(path: Path, names: Sequence[str], columns: Columns, language: str | None) -> int:
    named = (
        languages.find_language_column({p: names[p] for p in columns.text}, language)
        if language
        else None
    )
    if named is not None:
        return named
    by_key = [place for place, name in enumerate(names) if name.lower() in TEXT_KEYS]
    likely = [place for place in columns.text if place not in columns.codes]
    for places in (by_key, likely, columns.text):
        if len(places) == 1:
            return places[0]
    raise InputError(
        f"{path} has {', '.join(names[:12])}, and it is unclear which holds its sentences. "
        "Call that one text."
    )
