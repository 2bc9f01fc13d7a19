"""A table's header: whether its first row is one, and what it calls the columns."""

import re

from trainers.data import languages
from trainers.data.formats.columns import Columns, Fields, Places, Record
from trainers.data.languages import Names
from trainers.data.settings import Pairing

TITLE_ROWS, WORDS_IN_A_NAME = 10, 3
NO_NUMBER = {"", "-", "na", "n/a", "nan", "null", "none", "inf", "infinity"}


def split_header(top: list[Record], data: Pairing) -> tuple[Fields | None, list[Record]]:
    """The header, if there is one, and the rows below it."""
    # A spreadsheet may have a title above its header.
    wide = (n for n, (_, fields) in enumerate(top[:TITLE_ROWS]) if sum(map(bool, fields)) > 1)
    (_, first), *body = top[next(wide, 0) :]
    sides = data.source, data.target
    columns = Columns([fields for _, fields in body if any(fields)] or [first], sides)
    names = text_names(first, columns)
    is_header = (
        named_sides(first, columns, data)
        or named_roles(first, columns)
        or _names_numbers(first, body, columns)
        or any(_names_only(side, names) for side in sides)
    )
    return (first, body) if is_header else (None, top)


def text_names(header: Fields | None, columns: Columns) -> Names:
    """Of the columns that may be text. So codes that recur under a row make it no header."""
    names = {place: name for place, name in enumerate(header or ()) if name}
    if len(columns.text) > 1:
        return {place: names[place] for place in names if place in columns.text}
    return {place: names[place] for place in names if place not in columns.languages}


def named_sides(header: Fields | None, columns: Columns, data: Pairing) -> Places | None:
    """The columns that have the two languages' names."""
    found = (languages.sides_by_language(names, data) for names in _candidates(header, columns))
    return next(filter(None, found), None)


def named_roles(header: Fields | None, columns: Columns) -> Places | None:
    """The columns that are called source and target, or the like."""
    return next(filter(None, map(languages.sides_by_role, _candidates(header, columns))), None)


def _candidates(header: Fields | None, columns: Columns) -> tuple[Names, Names]:
    """An empty column is still the one that its name says, so no other is read in its place."""
    names = text_names(header, columns)
    empty = {p: name for p, name in enumerate(header or ()) if name and p not in columns.filled}
    return names, {**names, **empty}


def _names_numbers(first: Fields, body: list[Record], columns: Columns) -> bool:
    """Whether a row has names above the columns of numbers, rather than a gap or a stray tab."""
    above = [(first[place] or "").lower() for place in columns.numbers if place < len(first)]
    if not above or re.search(r"\d", "".join(above)):
        return False
    if all(len(fields) < len(first) for _, fields in body):
        return False
    return not NO_NUMBER.issuperset(above) or _are_short(text_names(first, columns))


def _are_short(names: Names) -> bool:
    return all(len(name.split()) <= WORDS_IN_A_NAME for name in names.values())


def _names_only(language: str, names: Names) -> bool:
    """As in `French, English`. A word list's `Deutsch, German` is a pair."""
    naming = [p for p in names if languages.place_of({p: names[p]}, language) is not None]
    return len(naming) == 1 and _are_short(names)
