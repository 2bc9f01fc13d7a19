"""The sentence pairs in a table of any format, read from its source and target columns."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path

from trainers.data import languages
from trainers.data.formats.columns import (
    ColumnPair,
    ColumnTypes,
    Fields,
    Record,
    TagColumns,
    find_tag_columns,
    order_from_tags,
    pairs_at,
    sides_by_identification,
    sides_by_language_heading,
    sides_by_role_heading,
    split_header,
    text_headings,
)
from trainers.data.identification import SideOrder, detect_side_order
from trainers.data.lines import MALFORMED, Row, Warn
from trainers.data.settings import NAME_BOTH_FILES_HINT, CorpusConfig
from trainers.errors import InputError

SAMPLE_ROWS = 1000
"""The number of leading rows from which a table's structure is inferred."""
MAX_WIDE_ROWS = 5
MAX_WIDE_SHARE = 0.1
"""Rows with a field too many mean a further column, not stray tabs, if they exceed both limits."""


def read_table(
    path: Path,
    records: Iterable[Record],
    data: CorpusConfig,
    warn: Warn,
    keys: Fields | None = None,
) -> Iterator[Row]:
    """Infer a table's structure from its first rows, and return an iterator over its pairs.

    `keys` are the columns' names, in a format such as JSON that keeps them apart from the rows.
    """
    records = iter(records)
    sample = list(islice(records, SAMPLE_ROWS))
    if not any(any(fields) for _, fields in sample):
        return iter(())
    header = keys
    if not keys:
        header, sample = split_header(sample, data)
    sample_rows = [fields for _, fields in sample if any(fields)]
    parser = TableParser(path, header, sample_rows, data, warn, has_keys=bool(keys))
    return parser.parse(chain(sample, records), *parser.choose_columns())


class TableParser:
    """Finds a table's "sides", its source and target columns, and extracts its sentence pairs.

    It goes by the header, by the user's `data.columns` setting, by columns of language tags, and
    by language identification on a sample of the non-empty rows.
    """

    def __init__(
        self,
        path: Path,
        header: Fields | None,
        sample_rows: list[Fields],
        data: CorpusConfig,
        warn: Warn,
        has_keys: bool,
    ) -> None:
        """`has_keys` says that the header is the keys of records, whose order means nothing."""
        self._path = path
        self._header = header
        self._data = data
        self._warn = warn
        self._has_keys = has_keys
        self._columns_key = f"{data.KEY_PREFIX}columns"
        self._width = self._infer_width(sample_rows)
        self._sample = [fields for fields in sample_rows if not any(fields[self._width :])]
        self._types = ColumnTypes(self._sample, (data.source, data.target))
        num_wide = len(sample_rows) - len(self._sample)
        if num_wide > max(MAX_WIDE_ROWS, MAX_WIDE_SHARE * len(sample_rows)):
            raise InputError(
                f"{path}: {num_wide:,} of its first {len(sample_rows):,} rows have "
                f"more than {self._width} fields. Take the tabs out of its sentences, or if that "
                f"is a further column, name each in {self._columns_key}, as in "
                f"[{data.source}, {data.target}, note]."
            )

    def _infer_width(self, rows: list[Fields]) -> int:
        """Return the commonest number of fields in a row, or that of the column names if larger."""
        counts = Counter(len(fields) for fields in rows if len(fields) > 1)
        commonest = max(sorted(counts), key=counts.__getitem__, default=2)
        configured = self._data.given_columns
        names = self._data.columns if configured and max(configured) < commonest else None
        return max(commonest, len(self._header or ()), len(names or ()))

    def choose_columns(self) -> tuple[ColumnPair, TagColumns]:
        """Return the two columns of sentences, and any whose language tags order them by row."""
        data = self._data
        configured = data.given_columns
        by_language = sides_by_language_heading(self._header, self._types, data)
        if by_language:
            if configured and by_language != self._align_with_text(configured):
                self._warn(
                    f"{self._path}: its header has {data.source} in column {by_language[0] + 1} "
                    f"and {data.target} in column {by_language[1] + 1}, and overrules "
                    f"{self._columns_key}."
                )
            return by_language, ()
        by_role = sides_by_role_heading(self._header, self._types)
        text_columns = by_role or self._types.text
        if len(text_columns) < 2:
            if configured:
                return self._configured_sides(configured, by_role), ()
            raise self._no_text_error()
        sides = text_columns[0], text_columns[1]
        tag_columns = find_tag_columns(self._header, self._sample, self._types, sides, data)
        # A `data.columns` of just the two languages is only an order for tables that state none.
        if configured and not (len(data.columns or ()) == 2 and self._has_pair_tags(tag_columns)):
            return self._configured_sides(configured, by_role), ()
        if tag_columns and (by_role or not self._tag_contradicts_text(tag_columns, sides)):
            return sides, tag_columns
        headings = text_headings(self._header, self._types)
        if not by_role:
            self._check_unnamed_sides(sides, headings)
        return sides_by_identification(self._path, text_columns, self._sample, headings, data), ()

    def _has_pair_tags(self, tag_columns: TagColumns) -> bool:
        """Return whether any sample row is tagged with the source and the target language."""
        if not tag_columns:
            return False
        return any(order_from_tags(tags, self._data) for tags in self._distinct_tags(tag_columns))

    def _tag_contradicts_text(self, tag_columns: TagColumns, sides: ColumnPair) -> bool:
        """Return whether all rows have one tag such as `en-de`, but their text is in reverse order.

        Such a tag may be only the corpus's name, and not the order of its columns.
        """
        tags = self._distinct_tags(tag_columns)
        if len(tag_columns) > 1 or len(tags) > 1:
            return False
        order = order_from_tags(tags.pop(), self._data)
        return order is not None and self._looks_swapped((sides[order[0]], sides[order[1]]))

    def _distinct_tags(self, tag_columns: TagColumns) -> set[tuple[str, ...]]:
        rows = (row for row in self._sample if len(row) > max(tag_columns))
        return {tuple(row[column] or "" for column in tag_columns) for row in rows}

    def _looks_swapped(self, sides: ColumnPair) -> bool:
        """Return whether language identification finds the target language in the first column."""
        order = detect_side_order(pairs_at(sides, self._sample), self._data)
        return order is SideOrder.TARGET_FIRST

    def _configured_sides(self, configured: ColumnPair, by_role: ColumnPair | None) -> ColumnPair:
        """Return the columns that `data.columns` selects, and warn if the table disagrees."""
        data = self._data
        sides = self._align_with_text(configured, by_role)
        if sides != configured and len(data.columns or ()) > 2:
            self._warn(
                f"{self._path}: {self._columns_key} does not fit it. Its text is read from columns "
                f"{sides[0] + 1} and {sides[1] + 1}."
            )
        if self._looks_swapped(sides):
            self._warn(
                f"{self._path}: column {sides[0] + 1} is read as {data.source}, as "
                f"{self._columns_key} says, but looks like {data.target}. Without that key, its "
                "text settles the order."
            )
        return sides

    def _align_with_text(
        self, configured: ColumnPair, by_role: ColumnPair | None = None
    ) -> ColumnPair:
        """Return the columns of `data.columns`, moved onto the columns that hold text.

        The setting gives only the languages' order if it lists nothing but them, or points at
        columns without text. `by_role` are the columns headed `source` and `target`, if any.
        """
        text_columns = self._types.text
        points_at_text = set(configured) <= set(text_columns)
        if len(text_columns) < 2 or (points_at_text and len(self._data.columns or ()) > 2):
            return configured
        left, right = sorted(by_role or text_columns[:2])
        return (left, right) if configured[0] < configured[1] else (right, left)

    def _no_text_error(self) -> InputError:
        width = max(map(len, self._sample), default=0)
        empty = [column for column in range(width) if column not in self._types.non_empty]
        cause = "but numbers, codes, addresses or nothing"
        if empty and all(row[empty[0]] == "" for row in self._sample if len(row) == width):
            cause = f"since {self._column_name(empty[0])} is empty"
        return InputError(f"{self._path} has no two columns of text, {cause}. {self._hint()}")

    def _check_unnamed_sides(self, sides: ColumnPair, headings: languages.ColumnNames) -> None:
        """Raise InputError if columns that no heading names as source and target are unsafe to use.

        Keys have no order to trust, and a column may be headed with a third language, or hold ids.
        """
        data = self._data
        side_headings = (headings.get(column, "") for column in sides)
        if self._has_keys or any(languages.is_other_language(name, data) for name in side_headings):
            names = ", ".join(name or "?" for name in (self._header or ())[:12])
            raise InputError(
                f"{self._path} has {names}, and does not name {data.source} and {data.target}. "
                f"{self._hint()}"
            )
        id_columns = self._types.ids_and_labels.intersection(sides)
        if id_columns:
            raise InputError(
                f"{self._path}: {self._column_name(min(id_columns))} looks like ids or labels, and "
                f"there is no other column of text. {self._hint()}"
            )

    def _hint(self) -> str:
        """Return the advice that ends an error about the choice of columns."""
        return (
            "Check the file and the language codes, or say what each column holds in "
            f"{self._columns_key}, as in [id, {self._data.source}, {self._data.target}]. If each "
            f"language has its own file, {NAME_BOTH_FILES_HINT}."
        )

    def parse(
        self, records: Iterable[Record], sides: ColumnPair, tag_columns: TagColumns
    ) -> Iterator[Row]:
        """Yield each record's source, target and line number.

        With `tag_columns`, each row's language tags order its sentences or exclude it.
        """
        data = self._data
        skipped_tags = Counter[str]()
        has_match = False
        cached_order = cache(lambda tags: order_from_tags(tags, data))
        for line, fields in records:
            if not any(fields):
                yield "", "", line
            elif len(fields) != self._width and self._is_malformed(fields, sides):
                yield MALFORMED, MALFORMED, line
            elif not tag_columns:
                yield *self._cells(sides, line, fields), line
            else:
                cells = self._cells((tag_columns[0], tag_columns[-1]), line, fields)
                tags = cells[: len(tag_columns)]
                order = cached_order(tags)
                if order:
                    has_match = True
                    pair = self._cells(sides, line, fields)
                    yield pair[order[0]], pair[order[1]], line
                else:
                    skipped_tags[" and ".join(tag[:20] for tag in tags)] += 1
        if skipped_tags:
            problem = (
                f"{self._path}: {skipped_tags.total():,} of the rows are marked as other languages "
                f"than {data.source} and {data.target}, such as {skipped_tags.most_common(1)[0][0]}"
            )
            hint = f"To read them, say what each column holds in {self._columns_key}."
            if not has_match:
                raise InputError(f"{problem}. {hint}")
            self._warn(f"{problem}, and are left out. {hint}")

    def _is_malformed(self, fields: Fields, sides: ColumnPair) -> bool:
        """Return whether a row of the wrong width has text in an extra field, or shifted fields."""
        if len(fields) > self._width:
            return any(fields[self._width :])
        return len(fields) > max(sides) and self._types.is_shifted(fields)

    def _cells(self, columns: ColumnPair, line: int, fields: Fields) -> tuple[str, str]:
        """Return a row's text in two columns. Raise InputError if either is missing."""
        if len(fields) <= max(columns):
            raise InputError(
                f"{self._path}, line {line}: expected at least {max(columns) + 1} fields, and "
                f"found {len(fields)}. Mend or remove the line."
            )
        first = fields[columns[0]]
        second = fields[columns[1]]
        if first is None or second is None:
            name = self._column_name(columns[0] if first is None else columns[1])
            raise InputError(f"{self._path}, line {line}: it has no text as {name}. Mend it.")
        return first, second

    def _column_name(self, column: int) -> str:
        return dict(enumerate(self._header or ())).get(column) or f"column {column + 1}"
