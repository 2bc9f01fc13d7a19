"""Readers for JSON, JSON Lines and Parquet: files of records, whose keys are a table's columns."""

import codecs
import json
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from trainers.data import languages
from trainers.data.formats.columns import ColumnTypes, Record
from trainers.data.formats.table import SAMPLE_ROWS, read_table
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

RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
CHUNK_BYTES = 1 << 16
PARQUET_BATCH_ROWS = 4096
MAX_JSON_DEPTH = 100
DEPTH_CHANGE_BY_EVENT = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
CHAT_MESSAGE_KEYS = ({"role", "content"}, {"from", "value"})
TEXT_KEYS = ("text", "sentence", "segment")

NumberedRecords = Iterator[tuple[int, Any]]
"""Parsed records, each after its line number or, in an array or Parquet, its number from 1."""


def read_record_pairs(path: Path, data: CorpusConfig, warn: Warn) -> Iterator[Row]:
    """Return an iterator over the sentence pairs of a JSON or Parquet file."""
    keys, records = _read_as_table(path, data.encoding)
    # Records that are lists have indices for keys, and those name no column.
    header = keys if all(isinstance(key, str) for key in keys) else None
    try:
        return read_table(path, records, data, warn, header)
    except InputError:
        if any(_is_chat(record) for _, record in islice(_parse_records(path, data.encoding), 1)):
            raise InputError(
                f"{path} holds chat messages, as for tuning a language model, and a prompt cannot "
                f"be told from its sentence. Write each pair as "
                f'{{"{data.source}": "…", "{data.target}": "…"}}.'
            ) from None
        raise


def read_sentences(path: Path, encoding: str, language: str | None) -> Iterator[Segment]:
    """Yield the sentences of a JSON or Parquet file in one language, as FLORES+ has them."""
    keys, records = _read_as_table(path, encoding)
    sample = list(islice(records, SAMPLE_ROWS))
    if not sample:
        return
    names = [str(key) for key in keys]
    types = ColumnTypes([fields for _, fields in sample], [language] if language else [])
    text_column = _find_text_column(path, names, types, language)
    # Only numeric ids are used. Others, such as de-7, need not be the same in two languages.
    id_column = next((column for column in types.numbers if names[column].lower() == "id"), None)
    for line, fields in chain(sample, records):
        sentence = fields[text_column]
        if sentence is None:
            raise InputError(
                f"{path}, line {line}: it has no text as {names[text_column]}. Mend it."
            )
        # pandas may write a whole number as a float.
        name = None if id_column is None else f"id {fields[id_column]}".removesuffix(".0")
        yield Segment(sentence, line, name)


def _find_text_column(
    path: Path, names: Sequence[str], types: ColumnTypes, language: str | None
) -> int:
    """Return the column of sentences: the one named for the language, or the only candidate."""
    if language:
        text_names = {column: names[column] for column in types.text}
        language_column = languages.find_language_column(text_names, language)
        if language_column is not None:
            return language_column
    by_key = [column for column, name in enumerate(names) if name.lower() in TEXT_KEYS]
    likely = [column for column in types.text if column not in types.ids_and_labels]
    for candidates in (by_key, likely, types.text):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(
        f"{path} has {', '.join(names[:12])}, and it is unclear which holds its sentences. "
        "Call that one text."
    )


def read_flat_records(path: Path, encoding: str) -> tuple[list[Any], NumberedRecords]:
    """Return the keys that the first records have, and all the records as flat dictionaries."""
    records = ((number, _flatten(record)) for number, record in _parse_records(path, encoding))
    sample = list(islice(records, SAMPLE_ROWS))
    keys = list(dict.fromkeys(key for _, record in sample for key in record))
    return keys, chain(sample, records)


def _read_as_table(path: Path, encoding: str) -> tuple[list[Any], Iterator[Record]]:
    """Return the keys that the first records have, and each record's values for them as text."""
    keys, records = read_flat_records(path, encoding)
    return keys, _records_to_rows(records, keys, path)


def json_items(path: Path, prefix: str, encoding: str) -> Iterator[Any]:
    """Stream the values at one of ijson's prefixes, such as `images.item`."""
    import ijson

    try:
        yield from ijson.items(_json_events(_utf8_chunks(path, encoding)), prefix)
    except (ijson.JSONError, UnicodeError):
        raise InputError(f"{path}: the JSON is broken or cut off. Fetch it again.") from None


def _parse_records(path: Path, encoding: str) -> NumberedRecords:
    """Return an iterator over the records of a Parquet file, a JSON array or JSON Lines."""
    if format_suffix(path) == ".parquet":
        return enumerate(_read_parquet(path), 1)
    prefix = None if _is_json_lines(path, encoding) else _find_array_prefix(path, encoding)
    if prefix is None:
        return _read_json_lines(path, encoding)
    return _read_json_array(path, prefix, encoding)


def _is_chat(record: Any) -> bool:
    """Return whether the record, or one of its values, is a chat message or a list of them."""
    values = [record, *record.values()] if isinstance(record, dict) else [record]
    first_items = (value[0] if isinstance(value, list) and value else value for value in values)
    mappings = (item for item in first_items if isinstance(item, dict))
    return any(keys <= mapping.keys() for mapping in mappings for keys in CHAT_MESSAGE_KEYS)


def _flatten(record: Any) -> dict[Any, Any]:
    """Flatten one level of nested dictionaries into dotted keys. A list is keyed by its indices.

    The keys under `translation`, as in Hugging Face's datasets, get no prefix.
    """
    if not isinstance(record, dict):
        return dict(enumerate(record if isinstance(record, list) else [record]))
    flat = {key: value for key, value in record.items() if not isinstance(value, dict)}
    for key in [key for key in record if key not in flat]:
        prefix = "" if key == "translation" else f"{key}."
        flat |= {f"{prefix}{name}": value for name, value in record[key].items()}
    return flat


def _records_to_rows(records: NumberedRecords, keys: list[Any], path: Path) -> Iterator[Record]:
    """Yield each record's number and its values as text, with None for a key that it lacks."""
    for number, record in records:
        try:
            fields = [
                _to_field(record[key], path, number) if key in record else None for key in keys
            ]
        except UnicodeError:  # JSON can spell half a surrogate pair
            raise InputError(f"{path}, line {number}: it is not Unicode text. Mend it.") from None
        if record and not any(fields) and None in fields:
            raise InputError(f"{path}, line {number}: it lacks the others' keys. Mend it.")
        yield number, fields


def _to_field(value: Any, path: Path, record_number: int) -> str | None:
    """Return a scalar as one line of text, a null as empty text, and None for any other value."""
    if isinstance(value, str):
        return to_single_line(value, path, record_number)
    if value is None:
        return ""
    return str(value) if isinstance(value, int | float) else None


def _is_json_lines(path: Path, encoding: str) -> bool:
    """Return whether the first line is a whole JSON value and another line follows it.

    The suffix does not tell, since `.json` is used for both formats.
    """
    with suppress(InputError, ValueError, RecursionError):
        first_line, _ = islice(filter(str.strip, read_lines(path, encoding)), 2)
        json.loads(first_line)
        return True
    return False


def _read_json_lines(path: Path, encoding: str) -> NumberedRecords:
    for line_number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            try:
                yield line_number, json.loads(line)
            except (ValueError, RecursionError):
                raise InputError(
                    f"{path}, line {line_number}: expected a JSON object on one line. Mend or "
                    "remove the line."
                ) from None


def _find_array_prefix(path: Path, encoding: str) -> str | None:
    """Return ijson's prefix for the items of the first array of records, which may be nested."""
    import ijson

    with closing(_utf8_chunks(path, encoding)) as chunks, suppress(ijson.JSONError):
        events = _json_events(islice(chunks, MAX_LINE_BYTES // CHUNK_BYTES))
        for (_, event, _), (prefix, next_event, _) in pairwise(islice(events, SAMPLE_ROWS)):
            if event == "start_array" and next_event in ("start_map", "start_array"):
                return str(prefix)
    return None


def _read_json_array(path: Path, prefix: str, encoding: str) -> NumberedRecords:
    """Stream the records at ijson's `prefix`. Raise InputError before a huge one fills memory."""
    import ijson

    num_records = 0

    def limit_record_size(chunks: Iterable[bytes]) -> Iterator[bytes]:
        previous_num_records = num_records
        record_bytes = 0
        for chunk in chunks:
            if num_records != previous_num_records:
                previous_num_records = num_records
                record_bytes = 0
            record_bytes += len(chunk)
            if record_bytes > 16 * MAX_LINE_BYTES:  # escapes take up to six times a text's bytes
                raise InputError(
                    f"{path}, pair {num_records + 1}: over the limit of 1 MB. Split it."
                )
            yield chunk

    try:
        events = _json_events(limit_record_size(_utf8_chunks(path, encoding)))
        for num_records, record in enumerate(ijson.items(events, prefix), 1):
            yield num_records, record
    except (ijson.JSONError, UnicodeError):
        raise InputError(
            f"{path}: the JSON is broken or cut off after {num_records:,} records. Mend the file, "
            "or fetch it again."
        ) from None


def _json_events(chunks: Iterator[bytes]) -> Any:
    """Return ijson's (prefix, event, value) triples, up to a limited depth of nesting.

    The limit is needed because the prefixes take memory as the square of the depth.
    """
    import ijson

    def depth_limited_events() -> Iterator[tuple[str, Any]]:
        depth = 0
        for event in ijson.basic_parse(ijson.from_iter(chunks), use_float=True):
            depth += DEPTH_CHANGE_BY_EVENT.get(event[0], 0)
            if depth > MAX_JSON_DEPTH:
                raise ijson.JSONError
            yield event

    return ijson.parse(depth_limited_events())


def _utf8_chunks(path: Path, encoding: str) -> Generator[bytes, None, None]:
    """Yield the file as UTF-8 with no BOM, in chunks: an array may be one line of any length."""
    try:
        with open_bytes(path) as file:
            chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
            for index, text in enumerate(codecs.iterdecode(chunks, encoding)):
                yield (text.removeprefix("\ufeff") if index == 0 else text).encode()
    except UnicodeError:
        raise WrongEncoding(path, encoding) from None


def _read_parquet(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    from pyarrow import parquet

    try:
        with open_bytes(path) as file:
            table = parquet.ParquetFile(file, buffer_size=CHUNK_BYTES, pre_buffer=False)
            for batch in table.iter_batches(PARQUET_BATCH_ROWS, use_threads=False):
                yield from batch.to_pylist(maps_as_pydicts="lossy")
    except (pyarrow.ArrowException, UnicodeError):
        raise InputError(f"{path} is not Parquet, or is damaged. Fetch the file again.") from None
