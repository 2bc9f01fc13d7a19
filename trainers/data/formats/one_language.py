"""JSON and Parquet files with the sentences of one language, as FLORES+ has them."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from trainers.data import languages
from trainers.data.formats.columns import Columns
from trainers.data.formats.records import read_records
from trainers.data.formats.table import TOP_ROWS
from trainers.data.lines import Segment
from trainers.errors import InputError

TEXT_KEYS = ("text", "sentence", "segment")


def read_sentences(path: Path, encoding: str, language: str | None) -> Iterator[Segment]:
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
    named = languages.place_of({p: names[p] for p in columns.text}, language) if language else None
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
