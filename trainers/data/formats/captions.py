"""Files of captions: tables, Flickr's lines and lists, COCO's annotations and Karpathy's splits."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trainers.data.archives import suffix_of
from trainers.data.formats.columns import Fields, Record
from trainers.data.formats.delimited import delimited_records
from trainers.data.formats.header import TITLE_ROWS
from trainers.data.formats.records import RECORDS, json_items, read_records
from trainers.data.lines import Pair, Warn, as_line, read_lines
from trainers.data.settings import Files, Pairing, Sides, Split
from trainers.errors import InputError

NAME_HEADING = re.compile(
    r"(image|img|picture|photo|audio|features?|file|source)[ _]?(file)?(name|path|id)?|name|path",
    re.IGNORECASE,
)
CAPTION_HEADING = re.compile(
    r"(caption|comment|sentence|text|description|transcript(ion)?|target)s?[ _]?\d*", re.IGNORECASE
)
CAPTION_NUMBER = re.compile(r"(\.\w+)#\d+$")
KARPATHY_SPLITS = {"train": ("train", "restval"), "valid": ("val",), "test": ("test",)}


def read_captions(files: Files, data: Pairing, split: Split, warn: Warn) -> Iterator[Pair]:
    """A picture's name with each of its captions. Of two files, the first lists the pictures."""
    if not isinstance(files, Sides):
        return _pairs(files, data, KARPATHY_SPLITS[split.partition(".")[0]], warn)
    names = filter(None, map(str.strip, read_lines(files.source, data.encoding)))
    listed: dict[str, list[str]] = {name: [] for name in names}
    for path in files.paths[1:]:
        for name, caption in _pairs(path, data, [*chain(*KARPATHY_SPLITS.values())], warn):
            listed.get(name, []).append(caption)
    for name in (name for name, captions in listed.items() if not captions):
        raise InputError(
            f"{files.source} lists {name}, and {files.paths[1]} has no caption under that name. "
            "Add one, or take the name out."
        )
    return ((name, caption) for name, captions in listed.items() for caption in captions)


def _pairs(path: Path, data: Pairing, splits: Sequence[str], warn: Warn) -> Iterator[Pair]:
    if suffix_of(path) == ".json" and (first := _first_image(path, data)):
        pairs = _annotated(path, data, first, splits)
    elif suffix_of(path) in RECORDS:
        keys, records = read_records(path, data.encoding)
        pairs = _in_table(path, data, chain([(0, [*map(str, keys)])], records), has_header=True)
    else:
        pairs = _in_table(path, data, delimited_records(path, data, warn))
    for name, caption in pairs:
        yield CAPTION_NUMBER.sub(r"\1", name), " ".join(caption.split())


def _first_image(path: Path, data: Pairing) -> Any:
    try:
        return next(json_items(path, "images.item", data.encoding), None)
    except InputError:  # JSON Lines have this ending too, and their reader names any fault
        return None


def _annotated(path: Path, data: Pairing, first: Any, splits: Sequence[str]) -> Iterator[Pair]:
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
            yield as_line(name, path, number), as_line(caption, path, number)
    except (AttributeError, KeyError, TypeError, UnicodeError) as error:
        lack = f": it lacks {error}" if isinstance(error, KeyError) else ""
        raise InputError(
            f"{path} has neither COCO's captions nor Karpathy's splits{lack}. Give one of those, "
            "such as captions_train2017.json."
        ) from None


def _in_table(
    path: Path, data: Pairing, records: Iterable[Record], has_header: bool = False
) -> Iterator[Pair]:
    rows = ((number, fields) for number, fields in records if any(fields))
    top = [*islice(rows, TITLE_ROWS)]
    # A spreadsheet may have a title above its header, or above its first pair.
    headers = (place for place, row in enumerate(top) if _named_columns(row[1], data))
    wide = (place for place, row in enumerate(top) if sum(map(bool, row[1])) > 1)
    if not (top := top[next(chain(headers, wide), 0) :]):
        return
    first, named = top[0][1], _named_columns(top[0][1], data)
    if data.given_columns and not named:
        name, *captions = data.given_columns
    elif named or _filled(first) <= 2:
        name, *captions = named or (0, 1)
    else:
        raise InputError(
            f"{path} has {_filled(first)} columns, and no header that says which have the names "
            f"and the captions. Set data.columns, as in [{data.source}, id, {data.target}]."
        )
    width = max(_filled(first), name + 1, max(captions) + 1)
    for number, fields in chain(top[1:] if named or has_header else top, rows):
        wanted = [fields[p] if p < len(fields) else None for p in (name, *captions)]
        if _filled(fields) > width or not wanted[0] or wanted[1] is None:
            raise InputError(
                f"{path}, line {number}: expected a name and a caption, in the fields of the "
                "first row. If the caption has a tab in it, make that a space."
            )
        yield from ((wanted[0], caption) for caption in wanted[1:] if caption is not None)


def _named_columns(header: Fields, data: Pairing) -> list[int] | None:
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
