"""Inference of a table's structure from its first rows: column types, header and language order.

A table has a sentence pair in each row. Its two "sides" are the source and the target language.
"""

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
LABEL = re.compile(r"[\w.:/#+-]*\w", re.ASCII)
ID = re.compile(r"(?=.*(\d|\w[_.:/]\w|-\w+-))[\w.:/#+-]*[\w/]", re.ASCII)
"""An identifier such as doc-7, menu.file.open or a-page-of-ours."""
URLS = re.compile(r"(?:(?:[a-z]++://|www\.|/(?=\S)|(?:[a-z\d-]++\.)++[a-z]++/)\S*+ ?)++", re.I)
"""One or more URLs or paths."""
LANGUAGE_PAIR_HEADING = re.compile(r"lp|lang(uage)?[\W_]?pair", re.IGNORECASE)
MISSING_NUMBERS = {"", "-", "na", "n/a", "nan", "null", "none", "inf", "infinity"}
MIN_MATCH_SHARE = 0.9
"""The share of a column's values that must match a type for the column to have that type."""
MIN_ROWS_PER_LABEL = 20
MAX_TITLE_ROWS = 10
"""The rows that are searched for the header, since a spreadsheet may have a title above it."""
MAX_HEADING_WORDS = 3
MAX_IDENTIFIED_COLUMNS = 8
"""The number of text columns that language identification is tried on."""

Fields = Sequence[str | None]
"""A row's fields. None stands for a value that is missing, or cannot be a sentence."""
Record = tuple[int, Fields]
"""A row's line number, and its fields."""
ColumnPair = tuple[int, int]
"""The indices of the source's column and the target's."""
TagColumns = tuple[int, ...]
"""The columns that state each row's languages: one for each side, one for both (`en-de`), or none.
"""


class ColumnTypes:
    """The indices of a table's columns, grouped by the type of value that sample rows have there.

    Attributes:
        non_empty: Columns with any value.
        numbers: Columns of numbers, dates or times.
        language_tags: Columns that say which language a row's sentences are in.
        ids_and_labels: Columns that are taken for text only if there are no two others.
        text: Columns that may hold sentences.
    """

    def __init__(self, rows: Sequence[Fields], language_codes: Sequence[str]) -> None:
        values = [list(filter(None, column)) for column in zip_longest(*rows)]

        def matching_columns(predicate: Callable[[str], object]) -> list[int]:
            return [
                column
                for column, cells in enumerate(values)
                if cells and len(list(filter(predicate, cells))) >= MIN_MATCH_SHARE * len(cells)
            ]

        def has_few_values(column: int, min_limit: int) -> bool:
            limit = max(len(values[column]) // MIN_ROWS_PER_LABEL, min_limit)
            return len(set(values[column])) <= limit

        def is_categorical(column: int) -> bool:
            return len(values[column]) > 1 and has_few_values(column, min_limit=1)

        self.non_empty = matching_columns(bool)
        self.numbers = matching_columns(NUMBER.fullmatch)
        tags = matching_columns(lambda value: value in language_codes or is_language_tag(value))
        # A list of short words may have `de` or `cat` in it, but has many other values too.
        self.language_tags = [column for column in tags if has_few_values(column, min_limit=2)]
        urls = matching_columns(URLS.fullmatch)
        ids = matching_columns(ID.fullmatch)
        self.ids_and_labels = {*ids, *filter(is_categorical, matching_columns(LABEL.fullmatch))}
        never_text = {*self.numbers, *self.language_tags, *urls}
        possible = [column for column in self.non_empty if column not in never_text]
        likely = [column for column in possible if column not in self.ids_and_labels]
        varied = [column for column in likely if not is_categorical(column)]
        self.text = next((columns for columns in (varied, likely) if len(columns) > 1), possible)
        self._patterns = (
            dict.fromkeys(ids, ID) | dict.fromkeys(urls, URLS) | dict.fromkeys(self.numbers, NUMBER)
        )

    def is_shifted(self, fields: Fields) -> bool:
        """Return whether a row with too few fields lacks one before its end, going by the types."""
        last_typed = max(self._patterns.keys() - set(self.text), default=0)
        if last_typed >= len(fields) and self._patterns[last_typed].fullmatch(fields[-1] or ""):
            return True
        return any(
            field and column in self._patterns and not self._patterns[column].fullmatch(field)
            for column, field in enumerate(fields)
        )


def has_several_values(fields: Fields) -> bool:
    """Return whether a row has at least two non-empty fields, unlike a title or a blank line."""
    return len(list(filter(None, fields))) > 1


def split_header(records: list[Record], data: CorpusConfig) -> tuple[Fields | None, list[Record]]:
    """Return the header and the rows below it, or None and all the rows if there is no header."""
    title_area = enumerate(records[:MAX_TITLE_ROWS])
    start = next((index for index, (_, fields) in title_area if has_several_values(fields)), 0)
    (_, first_row), *body = records[start:]
    language_codes = data.source, data.target
    types = ColumnTypes(
        [fields for _, fields in body if any(fields)] or [first_row], language_codes
    )
    headings = text_headings(first_row, types)
    is_header = (
        sides_by_language_heading(first_row, types, data)
        or sides_by_role_heading(first_row, types)
        or _has_headings_above_numbers(first_row, body, types)
        or any(_names_language_once(language, headings) for language in language_codes)
    )
    return (first_row, body) if is_header else (None, records)


def text_headings(header: Fields | None, types: ColumnTypes) -> ColumnNames:
    """Return the headings of the columns that may hold text.

    Columns of language tags are left out, so that a first row with such tags is no header.
    """
    headings = _headings(header)
    if len(types.text) > 1:
        return {column: name for column, name in headings.items() if column in types.text}
    return {column: name for column, name in headings.items() if column not in types.language_tags}


def sides_by_language_heading(
    header: Fields | None, types: ColumnTypes, data: CorpusConfig
) -> ColumnPair | None:
    """Return the columns that are headed with the source and the target language, if both exist."""
    text, text_or_empty = _candidate_headings(header, types)
    sides = languages.columns_by_language(text, data)
    return sides or languages.columns_by_language(text_or_empty, data)


def sides_by_role_heading(header: Fields | None, types: ColumnTypes) -> ColumnPair | None:
    """Return the columns that are headed `source` and `target` or the like, if both exist."""
    text, text_or_empty = _candidate_headings(header, types)
    return languages.columns_by_role(text) or languages.columns_by_role(text_or_empty)


def _headings(header: Fields | None) -> dict[int, str]:
    return {column: name for column, name in enumerate(header or ()) if name}


def _candidate_headings(
    header: Fields | None, types: ColumnTypes
) -> tuple[ColumnNames, ColumnNames]:
    """Return the headings of the text columns, first without and then with the empty columns'.

    An empty column is still the one that its heading says, so no other is read in its place.
    """
    text = text_headings(header, types)
    headings = _headings(header)
    empty = {column: name for column, name in headings.items() if column not in types.non_empty}
    return text, {**text, **empty}


def _has_headings_above_numbers(first_row: Fields, body: list[Record], types: ColumnTypes) -> bool:
    """Return whether the row has words above the numeric columns, and not a gap or a stray tab."""
    cells = [(first_row[index] or "").lower() for index in types.numbers if index < len(first_row)]
    if not cells or re.search(r"\d", "".join(cells)):
        return False
    if all(len(fields) < len(first_row) for _, fields in body):
        return False
    return not MISSING_NUMBERS.issuperset(cells) or _are_short(text_headings(first_row, types))


def _are_short(headings: ColumnNames) -> bool:
    return all(len(name.split()) <= MAX_HEADING_WORDS for name in headings.values())


def _names_language_once(language: str, headings: ColumnNames) -> bool:
    """Return whether all the headings are short, and exactly one of them names the language.

    That holds for the header `French, English`, but not for a word list's pair `Deutsch, German`.
    """
    naming_columns = [
        column
        for column, name in headings.items()
        if languages.find_language_column({column: name}, language) is not None
    ]
    return len(naming_columns) == 1 and _are_short(headings)


def find_tag_columns(
    header: Fields | None,
    rows: Sequence[Fields],
    types: ColumnTypes,
    sides: ColumnPair,
    data: CorpusConfig,
) -> TagColumns:
    """Return the columns that state the languages of the sentences in `sides`, if there are any."""
    headings = _headings(header)
    for column in types.non_empty:
        if column in sides:
            continue
        values = {row[column] or "" for row in rows if column < len(row)}
        if not all(languages.split_language_pair(value) for value in values if value):
            continue
        # Only a heading tells another pair of languages from a language and its region: pt-br.
        has_heading = LANGUAGE_PAIR_HEADING.fullmatch(headings.get(column, ""))
        if has_heading or any(order_from_tags((value,), data) for value in values):
            return (column,)
    if len(types.language_tags) < 2:
        return ()
    left, right = types.language_tags[:2]
    by_position = (left, right) if sides[0] < sides[1] else (right, left)
    tag_headings = {index: name for index, name in headings.items() if index in types.language_tags}
    return languages.columns_by_role(tag_headings) or by_position


def order_from_tags(tags: tuple[str, ...], data: CorpusConfig) -> ColumnPair | None:
    """Return (0, 1) if a row's language tags put the source first, and (1, 0) if the target.

    Return None if they name other languages.
    """
    pair = tags if len(tags) > 1 else languages.split_language_pair(tags[0])
    return languages.columns_by_language(dict(enumerate(pair or ())), data)


def pairs_at(sides: ColumnPair, rows: Sequence[Fields]) -> list[Pair]:
    """Return the sentence pairs in two columns, skipping the rows that are too short."""
    return [(row[sides[0]] or "", row[sides[1]] or "") for row in rows if len(row) > max(sides)]


def sides_by_identification(
    path: Path,
    text_columns: Sequence[int],
    rows: Sequence[Fields],
    headings: ColumnNames,
    data: CorpusConfig,
) -> ColumnPair:
    """Return the source's and the target's column, by identifying the languages of their text.

    Where that is inconclusive, return the first two of `text_columns`, or raise InputError if
    anything speaks against that order. The text counts for more than the file's name, which often
    has its languages in alphabetical order.
    """
    default = text_columns[0], text_columns[1]
    column_pairs = combinations(text_columns[:MAX_IDENTIFIED_COLUMNS], 2)
    for sides in column_pairs if can_identify_both(data) else [default]:
        order = detect_side_order(pairs_at(sides, rows), data)
        if order.is_settled:
            return sides if order is SideOrder.SOURCE_FIRST else (sides[1], sides[0])
    order = detect_side_order(pairs_at(default, rows), data)
    first_in_path = languages.first_language_in_path(path, data)
    contradicts_header = any(
        languages.find_language_column(headings, language) not in (None, column)
        for language, column in zip((data.source, data.target), default, strict=True)
    )
    if order is SideOrder.CONFLICTING:
        reason = f"some of its rows seem to have {data.target} first, or another language"
    elif first_in_path == data.target:
        reason = f"its name has {data.target} first"
    elif contradicts_header:
        reason = "its header names only one of them"
    elif order is SideOrder.OTHER_LANGUAGES and not first_in_path:
        reason = "its text was not recognised as those languages"
    else:
        return default
    raise InputError(
        f"{path}: it is unclear which column is {data.source} and which {data.target}, since "
        f"{reason}. Check the file, and set {data.KEY_PREFIX}columns to [{data.source}, "
        f"{data.target}] or [{data.target}, {data.source}], as its columns are."
    )
