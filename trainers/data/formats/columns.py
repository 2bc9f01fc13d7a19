"""Inference of a table's layout from its first rows: column types, header and language order."""

import re
from collections.abc import Callable, Sequence
from itertools import combinations, zip_longest
from pathlib import Path

from trainers.data import languages
from trainers.data.identification import SideOrder, can_identify_both, detect_side_order
from trainers.data.languages import ColumnNames, is_language_tag
from trainers.data.lines import Pair
from trainers.data.settings import CorpusConfig
from trainers.errors import InputError

NUMBER = re.compile(r"\W*+\d[\W\d]*+([eE][-+]?\d+)?")
"""Digits and no letters, so dates, times and 1 000 too."""
CODE = re.compile(r"[\w.:/#+-]*\w", re.ASCII)
ID = re.compile(r"(?=.*(\d|\w[_.:/]\w|-\w+-))[\w.:/#+-]*[\w/]", re.ASCII)
"""Such as doc-7, menu.file.open or a-page-of-ours."""
ADDRESS = re.compile(r"(?:(?:[a-z]++://|www\.|/(?=\S)|(?:[a-z\d-]++\.)++[a-z]++/)\S*+ ?)++", re.I)
"""One or more URLs or paths."""
MOST = 0.9
ROWS_PER_LABEL = 20

Fields = Sequence[str | None]
"""None stands for a value that is missing, or can be no sentence."""
Record = tuple[int, Fields]
"""A row's line, and its fields."""
Places = tuple[int, int]
"""The source's column, and the target's."""


class Columns:
    def __init__(self, rows: Sequence[Fields], languages: Sequence[str]) -> None:
        values = [list(filter(None, column)) for column in zip_longest(*rows)]

        def places(test: Callable[[str], object]) -> list[int]:
            return [
                place
                for place, own in enumerate(values)
                if own and sum(bool(test(value)) for value in own) >= MOST * len(own)
            ]

        def recurs(place: int) -> bool:
            own = values[place]
            return len(own) > 1 and len(set(own)) <= max(len(own) // ROWS_PER_LABEL, 1)

        def has_few(place: int) -> bool:
            """A list of short words may have `de` or `cat` in it, but has many others."""
            return len(set(values[place])) <= max(len(values[place]) // ROWS_PER_LABEL, 2)

        self.filled = places(bool)
        self.numbers = places(NUMBER.fullmatch)
        tags = places(lambda value: value in languages or is_language_tag(value))
        self.languages = list(filter(has_few, tags))
        """The columns that say which language a row's sentences are in."""
        addresses, ids = places(ADDRESS.fullmatch), places(ID.fullmatch)
        self.codes = {*ids, *filter(recurs, places(CODE.fullmatch))}
        """The columns of ids and labels. They are taken for text only if there is no other."""
        never = {*self.numbers, *self.languages, *addresses}
        possible = [place for place in self.filled if place not in never]
        likely = [place for place in possible if place not in self.codes]
        varied = [place for place in likely if not recurs(place)]
        self.text = next((own for own in (varied, likely) if len(own) > 1), possible)
        self._patterns = (
            dict.fromkeys(ids, ID)
            | dict.fromkeys(addresses, ADDRESS)
            | dict.fromkeys(self.numbers, NUMBER)
        )

    def is_shifted(self, fields: Fields) -> bool:
        """Whether a row that is short of fields lacks one before its end."""
        last = max(self._patterns.keys() - set(self.text), default=0)
        if last >= len(fields) and self._patterns[last].fullmatch(fields[-1] or ""):
            return True
        patterns = ((self._patterns.get(place), field) for place, field in enumerate(fields))
        return any(own and field and not own.fullmatch(field) for own, field in patterns)


TITLE_ROWS, WORDS_IN_A_NAME = 10, 3
NO_NUMBER = {"", "-", "na", "n/a", "nan", "null", "none", "inf", "infinity"}


def split_header(top: list[Record], data: CorpusConfig) -> tuple[Fields | None, list[Record]]:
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


def text_names(header: Fields | None, columns: Columns) -> ColumnNames:
    """Of the columns that may be text. So codes that recur under a row make it no header."""
    names = {place: name for place, name in enumerate(header or ()) if name}
    if len(columns.text) > 1:
        return {place: names[place] for place in names if place in columns.text}
    return {place: names[place] for place in names if place not in columns.languages}


def named_sides(header: Fields | None, columns: Columns, data: CorpusConfig) -> Places | None:
    """The columns that have the two languages' names."""
    found = (languages.columns_by_language(names, data) for names in _candidates(header, columns))
    return next(filter(None, found), None)


def named_roles(header: Fields | None, columns: Columns) -> Places | None:
    """The columns that are called source and target, or the like."""
    return next(filter(None, map(languages.columns_by_role, _candidates(header, columns))), None)


def _candidates(header: Fields | None, columns: Columns) -> tuple[ColumnNames, ColumnNames]:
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


def _are_short(names: ColumnNames) -> bool:
    return all(len(name.split()) <= WORDS_IN_A_NAME for name in names.values())


def _names_only(language: str, names: ColumnNames) -> bool:
    """As in `French, English`. A word list's `Deutsch, German` is a pair."""
    naming = [
        p for p in names if languages.find_language_column({p: names[p]}, language) is not None
    ]
    return len(naming) == 1 and _are_short(names)


PAIR_NAME = re.compile(r"lp|lang(uage)?[\W_]?pair", re.IGNORECASE)

Marks = tuple[int, ...]
"""The columns with the first and the second side's language, or the one that has both."""


def find_marks(
    header: Fields | None,
    rows: Sequence[Fields],
    columns: Columns,
    sides: Places,
    data: CorpusConfig,
) -> Marks:
    names = {place: name for place, name in enumerate(header or ()) if name}
    for place in (place for place in columns.filled if place not in sides):
        values = {row[place] or "" for row in rows if place < len(row)}
        is_named = PAIR_NAME.fullmatch(names.get(place, ""))
        # Only a name tells another pair of languages from a language and its region, as in pt-br.
        if all(languages.split_language_pair(value) for value in values if value) and (
            is_named or any(marked_order((value,), data) for value in values)
        ):
            return (place,)
    tagged = columns.languages
    if len(tagged) < 2:
        return ()
    in_order = (tagged[0], tagged[1]) if sides[0] < sides[1] else (tagged[1], tagged[0])
    return languages.columns_by_role({p: names[p] for p in names if p in tagged}) or in_order


def marked_order(tags: tuple[str, ...], data: CorpusConfig) -> Places | None:
    """(0, 1) if a row with these marks has the source first, or None if it has other languages."""
    both = tags if len(tags) > 1 else languages.split_language_pair(tags[0])
    return languages.columns_by_language(dict(enumerate(both or ())), data)


MOST_COLUMNS = 8


def pairs_at(places: Places, rows: Sequence[Fields]) -> list[Pair]:
    return [(row[places[0]] or "", row[places[1]] or "") for row in rows if len(row) > max(places)]


def sides_by_text(
    path: Path,
    text: Sequence[int],
    rows: Sequence[Fields],
    header: languages.ColumnNames,
    data: CorpusConfig,
) -> Places:
    """`text` has the columns of text, in the order that holds if nothing speaks against it.

    The text counts for more than the file's name, which often has its languages by the alphabet.
    """
    first = text[0], text[1]
    for places in combinations(text[:MOST_COLUMNS], 2) if can_identify_both(data) else [first]:
        verdict = detect_side_order(pairs_at(places, rows), data)
        if verdict.is_settled:
            return places if verdict is SideOrder.SOURCE_FIRST else (places[1], places[0])
    verdict, named = (
        detect_side_order(pairs_at(first, rows), data),
        languages.first_language_in_path(path, data),
    )
    in_header = [
        languages.find_language_column(header, side) for side in (data.source, data.target)
    ]
    if verdict is SideOrder.CONFLICTING:
        doubt = f"some of its rows seem to have {data.target} first, or another language"
    elif named == data.target:
        doubt = f"its name has {data.target} first"
    elif any(found not in (None, place) for found, place in zip(in_header, first, strict=True)):
        doubt = "its header names only one of them"
    elif verdict is SideOrder.OTHER_LANGUAGES and not named:
        doubt = "its text was not recognised as those languages"
    else:
        return first
    raise InputError(
        f"{path}: it is unclear which column is {data.source} and which {data.target}, since "
        f"{doubt}. Check the file, and set {data.KEY_PREFIX}columns to [{data.source}, "
        f"{data.target}] or [{data.target}, {data.source}], as its columns are."
    )
