"""Readers for captions: tables, Flickr's lines and lists, COCO's annotations, Karpathy's splits.

Each yields (name, caption) pairs, where the name is that of a picture or an array of features.
`known_names` are the names of those that exist, which help to tell a name from a caption.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trainers.data.formats.columns import MAX_TITLE_ROWS, Fields, Record, has_several_values
from trainers.data.formats.delimited import SAMPLE_LINES, delimited_records
from trainers.data.formats.records import RECORD_SUFFIXES, json_items, read_flat_records
from trainers.data.formats.table import SAMPLE_ROWS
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
"""The suffix of a name in Flickr's `1.jpg#0`, and in its translations' `1.jpg#enc#0`."""
PICTURE_NAME = re.compile(r".+?\.(jpe?g|png|webp|gif|bmp|tiff?)(#\w+)*(?!\S)", re.IGNORECASE)
NEXT_FIELD = re.compile(r"[,;|]|\d+\s")
"""Text after a name that suggests a further field of a table, rather than a caption."""
NESTED_CAPTION_KEYS = "raw", "caption", "text"
KARPATHY_SPLITS = {"train": ("train", "restval"), "valid": ("val",), "test": ("test",)}


def read_captions(
    files: CorpusFiles, data: CorpusConfig, split: Split, known_names: Container[str], warn: Warn
) -> Iterator[Pair]:
    """Return the (name, caption) pairs of a split.

    Given several files, the first lists the split's pictures and the others have the captions.
    """
    if not isinstance(files, ParallelFiles):
        return _read_file(files, data, KARPATHY_SPLITS[split.partition(".")[0]], known_names, warn)
    names = filter(None, map(str.strip, read_lines(files.source, data.encoding)))
    captions_by_name: dict[str, list[str]] = {name: [] for name in names}
    all_splits = list(chain(*KARPATHY_SPLITS.values()))
    for path in files.paths[1:]:
        for name, caption in _read_file(path, data, all_splits, known_names, warn):
            captions_by_name.get(name, []).append(caption)
    uncaptioned = [name for name, captions in captions_by_name.items() if not captions]
    if uncaptioned:
        raise InputError(
            f"{files.source} lists {uncaptioned[0]}, and {files.paths[1]} has no caption under "
            "that name. Add one, or take the name out."
        )
    return ((name, caption) for name, captions in captions_by_name.items() for caption in captions)


def _read_file(
    path: Path,
    data: CorpusConfig,
    karpathy_splits: Sequence[str],
    known_names: Container[str],
    warn: Warn,
) -> Iterator[Pair]:
    """Detect a file's format, and yield its (name, caption) pairs with whitespace normalised."""
    first_image = _first_image(path, data) if format_suffix(path) == ".json" else None
    if first_image:
        pairs = _read_annotations(path, data, first_image, karpathy_splits)
    elif format_suffix(path) in RECORD_SUFFIXES:
        pairs = _read_records(path, data, known_names)
    elif _is_space_separated(path, data, known_names):
        records = enumerate(map(_split_after_name, read_lines(path, data.encoding)), 1)
        pairs = _read_table(path, data, records, known_names)
    else:
        pairs = _read_table(path, data, delimited_records(path, data, warn), known_names)
    for name, caption in pairs:
        yield _strip_caption_number(name, known_names), " ".join(caption.split())


def _strip_caption_number(name: str, known_names: Container[str]) -> str:
    """Return `1.jpg` for `1.jpg#0`, unless something exists under the longer name."""
    stripped = CAPTION_NUMBER.sub("", name)
    return stripped if stripped == name or name not in known_names else name


def _is_name(text: str | None, known_names: Container[str]) -> bool:
    """Return whether the text names a picture or an array, even a picture that is missing."""
    if not text:
        return False
    is_known = _strip_caption_number(text, known_names) in known_names
    return is_known or bool(PICTURE_NAME.fullmatch(text))


def _is_space_separated(path: Path, data: CorpusConfig, known_names: Container[str]) -> bool:
    """Return whether most of the first lines are a name, a space and a caption."""

    def is_pair(line: str) -> bool:
        name, caption = _split_after_name(line)
        if "\t" in line or not caption or NEXT_FIELD.match(caption):
            return False
        return _is_name(name, known_names)

    if format_suffix(path) == ".csv":
        return False
    lines = list(islice(filter(str.strip, read_lines(path, data.encoding)), SAMPLE_LINES))
    return len(list(filter(is_pair, lines))) > len(lines) / 2


def _split_after_name(line: str) -> tuple[str, str]:
    """Split a line after its picture's file name, which may have spaces, or else its first word."""
    line = line.strip()
    match = PICTURE_NAME.match(line) or re.match(r"\S+", line)
    end = match.end() if match else 0
    return line[:end], line[end:].strip()


def _first_image(path: Path, data: CorpusConfig) -> Any:
    """Return the first entry of a JSON file's `images`, as in COCO's or Karpathy's, or None."""
    try:
        return next(json_items(path, "images.item", data.encoding), None)
    except InputError:  # JSON Lines have this suffix too, and their reader reports any fault
        return None


def _read_annotations(
    path: Path, data: CorpusConfig, first_image: Any, karpathy_splits: Sequence[str]
) -> Iterator[Pair]:
    """Yield the pairs of Karpathy's splits or of COCO's captions, as `first_image` suggests."""
    images = json_items(path, "images.item", data.encoding)
    try:
        if "sentences" in first_image:
            pairs = (
                (image["filename"], sentence["raw"])
                for image in images
                if image["split"] in karpathy_splits
                for sentence in image["sentences"]
            )
        else:
            names = {image["id"]: image["file_name"] for image in images}
            annotations = json_items(path, "annotations.item", data.encoding)
            pairs = ((names[entry["image_id"]], entry["caption"]) for entry in annotations)
        for number, (name, caption) in enumerate(pairs, 1):
            yield to_single_line(name, path, number), to_single_line(caption, path, number)
    except (AttributeError, KeyError, TypeError, UnicodeError) as error:
        detail = f": it lacks {error}" if isinstance(error, KeyError) else ""
        raise InputError(
            f"{path} has neither COCO's captions nor Karpathy's splits{detail}. Give one of those, "
            "such as captions_train2017.json."
        ) from None


def _read_records(path: Path, data: CorpusConfig, known_names: Container[str]) -> Iterator[Pair]:
    """Yield the pairs of JSON or Parquet records, each of which has a caption or a list of them."""
    keys, records = read_flat_records(path, data.encoding)
    if not keys:
        return
    sample = list(islice(records, SAMPLE_ROWS))
    rows = [[_as_text(record.get(key)) for key in keys] for _, record in sample]
    header_columns = _columns_from_header(list(map(str, keys)), data)
    columns = header_columns or _columns_without_header(path, data, rows, len(keys), known_names)
    if max(columns) >= len(keys):
        raise InputError(
            f"{path}: its records have only the keys {', '.join(map(str, keys))}. Give each a name "
            'and a caption, as in {"file_name": "1.jpg", "text": "A dog."}, or check data.columns.'
        )
    name_key, *caption_keys = (keys[column] for column in columns)
    for number, record in chain(sample, records):
        if all(value in (None, "") for value in record.values()):
            continue
        name = _as_text(record.get(name_key))
        values = [record[key] for key in caption_keys if key in record]
        captions = [caption for value in values for caption in _captions_in_value(value)]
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


def _captions_in_value(value: Any) -> list[str | None]:
    """Return the captions in a record's value, with None for an item that is not text."""
    items = value if isinstance(value, list) else [value]
    captions = []
    for item in items or [""]:
        mapping = item if isinstance(item, dict) else {}
        nested_captions = (mapping[key] for key in NESTED_CAPTION_KEYS if key in mapping)
        captions.append(_as_text(next(nested_captions, item)))
    return captions


def _as_text(value: Any) -> str | None:
    """Return a scalar as text, and None for a list, a mapping or bytes."""
    if value is None:
        return ""
    return str(value).strip() if isinstance(value, str | int | float) else None


def _read_table(
    path: Path, data: CorpusConfig, records: Iterable[Record], known_names: Container[str]
) -> Iterator[Pair]:
    """Yield the pairs of a table that has a column of names and one or more of captions."""
    records = ((number, fields) for number, fields in records if any(fields))
    sample = _skip_title(list(islice(records, MAX_TITLE_ROWS)), data)
    if not sample:
        return
    rows = [fields for _, fields in sample]
    first_width = _trimmed_width(rows[0])
    header_columns = _columns_from_header(rows[0], data)
    columns = header_columns or _columns_without_header(path, data, rows, first_width, known_names)
    width = max(first_width, max(columns) + 1)
    for number, fields in chain(sample[1:] if header_columns else sample, records):
        name, *captions = (fields[column] if column < len(fields) else None for column in columns)
        if _trimmed_width(fields) > width or not name or captions[0] is None:
            raise InputError(
                f"{path}, line {number}: expected a name and a caption, in the fields of the "
                "first row. If the caption has a tab in it, make that a space."
            )
        yield from ((name, caption) for caption in captions if caption is not None)


def _skip_title(records: list[Record], data: CorpusConfig) -> list[Record]:
    """Drop a spreadsheet's title: the rows above the header, or else above the first pair."""
    rows = [fields for _, fields in records]
    header_indices = (index for index, row in enumerate(rows) if _columns_from_header(row, data))
    pair_indices = (index for index, row in enumerate(rows) if has_several_values(row))
    start = next(chain(header_indices, pair_indices), 0)
    return records[start:]


def _columns_without_header(
    path: Path, data: CorpusConfig, rows: Sequence[Fields], width: int, known_names: Container[str]
) -> Sequence[int]:
    """Return the column of the names and that of the captions, by `data.columns` or by content."""
    if data.given_columns:
        return data.given_columns
    if width > 2:
        raise InputError(
            f"{path} has {width} columns, and no header that says which have the names "
            f"and the captions. Set data.columns, as in [{data.source}, id, {data.target}]."
        )
    name_first = [row for row in rows if _is_name(row[0], known_names)]
    name_second = [row for row in rows if len(row) > 1 and _is_name(row[1], known_names)]
    return (1, 0) if len(name_second) > len(name_first) else (0, 1)


def _columns_from_header(row: Fields, data: CorpusConfig) -> list[int] | None:
    """Return the column of the names and then those of captions, or None if `row` is no header."""
    cells = [cell or "" for cell in row]
    name_columns = [column for column, cell in enumerate(cells) if NAME_HEADING.fullmatch(cell)]
    name_columns.sort(key=lambda column: cells[column].lower().endswith("id"))  # ids come last
    by_language = [column for column, cell in enumerate(cells) if cell == data.target]
    by_heading = [column for column, cell in enumerate(cells) if CAPTION_HEADING.fullmatch(cell)]
    caption_columns = by_language or by_heading
    return [name_columns[0], *caption_columns] if name_columns and caption_columns else None


def _trimmed_width(fields: Fields) -> int:
    """Return the number of fields, not counting empty ones at the end."""
    return max(count for count, field in enumerate(fields, 1) if field)
