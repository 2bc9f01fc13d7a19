"""Files of captions: tables, Flickr's lines and lists, COCO's annotations and Karpathy's splits."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trainers.data.formats.columns import TITLE_ROWS, Fields, Record
from trainers.data.formats.delimited import TOP_LINES, delimited_records
from trainers.data.formats.records import (
    RECORD_SUFFIXES,
    flatten_record,
    json_items,
    numbered_records,
)
from trainers.data.formats.table import TOP_ROWS
from trainers.data.lines import Pair, Warn, format_suffix, read_lines, to_single_line
from trainers.data.settings import CorpusConfig, CorpusFiles, ParallelFiles, Split
from trainers.errors import InputError

NAME_HEADING = re.compile(
    r"(image|img|picture|photo|audio|features?|file|source)[ _]?(file)?(name|path|id)?|name|path",
    re.IGNORECASE,
)
CAPTION_HEADING = re.compile(
    r"(caption|comment|sentence|text|description|transcript(ion)?|target)s?[ _]?\d*", re.IGNORECASE
)
CAPTION_NUMBER = re.compile(r"(#[a-z]+)?#\d+$")
"""What follows a name in Flickr's `1.jpg#0`, and in its translations' `1.jpg#enc#0`."""
PICTURE_NAME = re.compile(r".+?\.(jpe?g|png|webp|gif|bmp|tiff?)(#\w+)*(?!\S)", re.IGNORECASE)
ANOTHER_FIELD = re.compile(r"[,;|]|\d+\s")
"""The start of a line's rest that suggests a table, rather than a caption."""
NESTED_CAPTION_KEYS = "raw", "caption", "text"
KARPATHY_SPLITS = {"train": ("train", "restval"), "valid": ("val",), "test": ("test",)}


def read_captions(
    files: CorpusFiles, data: CorpusConfig, split: Split, known: Container[str], warn: Warn
) -> Iterator[Pair]:
    """Yield a picture's name with each of its captions. Of two files, the first lists the pictures.

    `known` has the names of the pictures or arrays that exist, which tell a name from a caption.
    """
    if not isinstance(files, ParallelFiles):
        return _pairs(files, data, KARPATHY_SPLITS[split.partition(".")[0]], known, warn)
    names = filter(None, map(str.strip, read_lines(files.source, data.encoding)))
    listed: dict[str, list[str]] = {name: [] for name in names}
    for path in files.paths[1:]:
        for name, caption in _pairs(path, data, [*chain(*KARPATHY_SPLITS.values())], known, warn):
            listed.get(name, []).append(caption)
    for name in (name for name, captions in listed.items() if not captions):
        raise InputError(
            f"{files.source} lists {name}, and {files.paths[1]} has no caption under that name. "
            "Add one, or take the name out."
        )
    return ((name, caption) for name, captions in listed.items() for caption in captions)


def _pairs(
    path: Path, data: CorpusConfig, splits: Sequence[str], known: Container[str], warn: Warn
) -> Iterator[Pair]:
    if format_suffix(path) == ".json" and (first := _first_image(path, data)):
        pairs = _annotated(path, data, first, splits)
    elif format_suffix(path) in RECORD_SUFFIXES:
        pairs = _in_records(path, data, known)
    elif _is_space_separated(path, data, known):
        lines = enumerate(read_lines(path, data.encoding), 1)
        records = ((number, _split_after_name(line)) for number, line in lines)
        pairs = _in_table(path, data, records, known)
    else:
        pairs = _in_table(path, data, delimited_records(path, data, warn), known)
    for name, caption in pairs:
        yield _without_caption_number(name, known), " ".join(caption.split())


def _without_caption_number(name: str, known: Container[str]) -> str:
    bare = CAPTION_NUMBER.sub("", name)
    return bare if bare == name or name not in known else name


def _is_name(text: str | None, known: Container[str]) -> bool:
    """Whether the text names a picture or an array, even one that is missing."""
    if not text:
        return False
    return _without_caption_number(text, known) in known or bool(PICTURE_NAME.fullmatch(text))


def _is_space_separated(path: Path, data: CorpusConfig, known: Container[str]) -> bool:
    """Whether most of the first lines are a name, a space and a caption."""

    def is_pair(line: str) -> bool:
        name, caption = _split_after_name(line)
        if "\t" in line or not caption or ANOTHER_FIELD.match(caption):
            return False
        return _is_name(name, known)

    if format_suffix(path) == ".csv":
        return False
    top = [*islice(filter(str.strip, read_lines(path, data.encoding)), TOP_LINES)]
    return sum(map(is_pair, top)) > len(top) / 2


def _split_after_name(line: str) -> tuple[str, str]:
    """Split a line after its picture's file name, which may have spaces, or else its first word."""
    line = line.strip()
    name = PICTURE_NAME.match(line) or re.match(r"\S+", line)
    end = name.end() if name else 0
    return line[:end], line[end:].strip()


def _first_image(path: Path, data: CorpusConfig) -> Any:
    try:
        return next(json_items(path, "images.item", data.encoding), None)
    except InputError:  # JSON Lines have this ending too, and their reader names any fault
        return None


def _annotated(path: Path, data: CorpusConfig, first: Any, splits: Sequence[str]) -> Iterator[Pair]:
    def items(key: str) -> Iterator[Any]:
        return json_items(path, f"{key}.item", data.encoding)

    try:
        if "sentences" in first:
            images = (image for image in items("images") if image["split"] in splits)
            pairs = ((own["filename"], one["raw"]) for own in images for one in own["sentences"])
        else:
            names = {image["id"]: image["file_name"] for image in items("images")}
            pairs = ((names[own["image_id"]], own["caption"]) for own in items("annotations"))
        for number, (name, caption) in enumerate(pairs, 1):
            yield to_single_line(name, path, number), to_single_line(caption, path, number)
    except (AttributeError, KeyError, TypeError, UnicodeError) as error:
        lack = f": it lacks {error}" if isinstance(error, KeyError) else ""
        raise InputError(
            f"{path} has neither COCO's captions nor Karpathy's splits{lack}. Give one of those, "
            "such as captions_train2017.json."
        ) from None


def _in_records(path: Path, data: CorpusConfig, known: Container[str]) -> Iterator[Pair]:
    """Yield the pairs of JSON or Parquet records, each of which has a caption or a list of them."""
    records = (
        (number, flatten_record(record)) for number, record in numbered_records(path, data.encoding)
    )
    top = [*islice(records, TOP_ROWS)]
    keys = [*dict.fromkeys(key for _, record in top for key in record)]
    if not keys:
        return
    rows = [[_as_text(record.get(key)) for key in keys] for _, record in top]
    named_columns = _named_columns([*map(str, keys)], data)
    columns = named_columns or _unnamed_columns(path, data, rows, len(keys), known)
    if max(columns) >= len(keys):
        raise InputError(
            f"{path}: its records have only the keys {', '.join(map(str, keys))}. Give each a name "
            'and a caption, as in {"file_name": "1.jpg", "text": "A dog."}, or check data.columns.'
        )
    name_key, *caption_keys = (keys[column] for column in columns)
    for number, record in chain(top, records):
        if all(value in (None, "") for value in record.values()):
            continue
        name = _as_text(record.get(name_key))
        values = [record[key] for key in caption_keys if key in record]
        captions = [caption for value in values for caption in _listed_captions(value)]
        if not name or not captions or None in captions:
            raise InputError(
                f"{path}, line {number}: expected a name under '{name_key}', and a caption or a "
                f"list of captions under '{caption_keys[0]}'. Mend or remove the record."
            )
        try:
            for caption in captions:
                yield (
                    to_single_line(name, path, number),
                    to_single_line(caption or "", path, number),
                )
        except UnicodeError:  # JSON can spell half a surrogate pair
            raise InputError(f"{path}, line {number}: it is not Unicode text. Mend it.") from None


def _listed_captions(value: Any) -> list[str | None]:
    """Return the captions in a record's value, with None for an item that is no text."""
    captions = []
    for item in (value or [""]) if isinstance(value, list) else [value]:
        mapping = item if isinstance(item, dict) else {}
        nested = (mapping[key] for key in NESTED_CAPTION_KEYS if key in mapping)
        captions.append(_as_text(next(nested, item)))
    return captions


def _as_text(value: Any) -> str | None:
    """Return a scalar as text, and None for a list, a mapping or bytes."""
    if value is None:
        return ""
    return str(value).strip() if isinstance(value, str | int | float) else None


def _in_table(
    path: Path, data: CorpusConfig, records: Iterable[Record], known: Container[str]
) -> Iterator[Pair]:
    rows = ((number, fields) for number, fields in records if any(fields))
    top = [*islice(rows, TITLE_ROWS)]
    # A spreadsheet may have a title above its header, or above its first pair.
    headers = (place for place, row in enumerate(top) if _named_columns(row[1], data))
    wide = (place for place, row in enumerate(top) if sum(map(bool, row[1])) > 1)
    if not (top := top[next(chain(headers, wide), 0) :]):
        return
    first = top[0][1]
    named = _named_columns(first, data)
    top_rows = [fields for _, fields in top]
    name, *captions = named or _unnamed_columns(path, data, top_rows, _filled(first), known)
    width = max(_filled(first), name + 1, max(captions) + 1)
    for number, fields in chain(top[1:] if named else top, rows):
        wanted = [fields[p] if p < len(fields) else None for p in (name, *captions)]
        if _filled(fields) > width or not wanted[0] or wanted[1] is None:
            raise InputError(
                f"{path}, line {number}: expected a name and a caption, in the fields of the "
                "first row. If the caption has a tab in it, make that a space."
            )
        yield from ((wanted[0], caption) for caption in wanted[1:] if caption is not None)


def _unnamed_columns(
    path: Path, data: CorpusConfig, rows: Sequence[Fields], width: int, known: Container[str]
) -> Sequence[int]:
    """Return the column of the names and that of the captions, where no header gives them."""
    if data.given_columns:
        return data.given_columns
    if width > 2:
        raise InputError(
            f"{path} has {width} columns, and no header that says which have the names "
            f"and the captions. Set data.columns, as in [{data.source}, id, {data.target}]."
        )
    names_first = sum(_is_name(row[0], known) for row in rows)
    names_second = sum(_is_name(row[1], known) for row in rows if len(row) > 1)
    return (1, 0) if names_second > names_first else (0, 1)


def _named_columns(header: Fields, data: CorpusConfig) -> list[int] | None:
    """If the row is a header, the column of the names, and then those of captions."""
    cells = [cell or "" for cell in header]
    names = [place for place, cell in enumerate(cells) if NAME_HEADING.fullmatch(cell)]
    captions = [place for place, cell in enumerate(cells) if cell == data.target]
    captions = captions or [p for p, cell in enumerate(cells) if CAPTION_HEADING.fullmatch(cell)]
    names.sort(key=lambda place: cells[place].lower().endswith("id"))
    return [names[0], *captions] if names and captions else None


def _filled(fields: Fields) -> int:
    """How many fields there are, without empty ones at the end."""
    return max(place for place, field in enumerate(fields, 1) if field)
