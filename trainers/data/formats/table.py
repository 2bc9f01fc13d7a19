"""The pairs in a table of any format, from the columns that are its source and target."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path

from trainers.data import languages
from trainers.data.formats.columns import (
    Columns,
    Fields,
    Marks,
    Places,
    Record,
    find_marks,
    marked_order,
    named_roles,
    named_sides,
    pairs_at,
    sides_by_text,
    split_header,
    text_names,
)
from trainers.data.identification import SideOrder, detect_side_order
from trainers.data.lines import MALFORMED, Row, Warn
from trainers.data.settings import NAME_BOTH_FILES_HINT, CorpusConfig
from trainers.errors import InputError

TOP_ROWS = 1000
FEW_WIDE_ROWS, WIDE_SHARE = 5, 0.1
"""More rows than both with a field too many are a further column, rather than stray tabs."""


class Table:
    def __init__(
        self,
        path: Path,
        records: Iterable[Record],
        data: CorpusConfig,
        warn: Warn,
        keys: Fields | None = None,
    ) -> None:
        """`keys` are the columns' names, in a format that keeps them apart from the rows."""
        self._path, self._data, self._warn = path, data, warn
        self._key = f"{data.KEY_PREFIX}columns"
        records = iter(records)
        top = list(islice(records, TOP_ROWS))
        self._is_empty = not any(any(fields) for _, fields in top)
        self._header, top = (keys, top) if keys or self._is_empty else split_header(top, data)
        self._records, self._has_keys = chain(top, records), bool(keys)
        filled = [fields for _, fields in top if any(fields)]
        self._width = self._commonest_width(filled)
        self._top = [fields for fields in filled if not any(fields[self._width :])]
        self._columns = Columns(self._top, (data.source, data.target))
        if len(filled) - len(self._top) > max(FEW_WIDE_ROWS, WIDE_SHARE * len(filled)):
            raise InputError(
                f"{path}: {len(filled) - len(self._top):,} of its first {len(filled):,} rows have "
                f"more than {self._width} fields. Take the tabs out of its sentences, or if that "
                f"is a further column, name each in {self._key}, as in "
                f"[{data.source}, {data.target}, note]."
            )

    def __iter__(self) -> Iterator[Row]:
        if self._is_empty:
            return iter(())
        return self._rows(*self._sides())

    def _commonest_width(self, rows: list[Fields]) -> int:
        """The fields of most rows, or as many as have names."""
        counts = Counter(len(fields) for fields in rows if len(fields) > 1)
        commonest = max(sorted(counts), key=counts.__getitem__, default=2)
        given = self._data.given_columns
        named = self._data.columns if given and max(given) < commonest else None
        return max(commonest, len(self._header or ()), len(named or ()))

    def _sides(self) -> tuple[Places, Marks]:
        """The text's columns, and any that give each row's languages."""
        data, given = self._data, self._data.given_columns
        if named := named_sides(self._header, self._columns, data):
            if given and named != self._fitted(given):
                self._warn(
                    f"{self._path}: its header has {data.source} in column {named[0] + 1} and "
                    f"{data.target} in column {named[1] + 1}, and overrules {self._key}."
                )
            return named, ()
        roles = named_roles(self._header, self._columns)
        text = roles or self._columns.text
        sides = (text[0], text[1]) if len(text) > 1 else None
        marks = find_marks(self._header, self._top, self._columns, sides, data) if sides else ()
        # Two languages alone are an order for the tables that do not state their own.
        if given and not (len(data.columns or ()) == 2 and self._marks_both(marks)):
            return self._given_sides(given, roles), ()
        if not sides:
            raise self._lacking_text()
        if marks and (roles or not self._contradicts(marks, sides)):
            return sides, marks
        names = text_names(self._header, self._columns)
        if not roles:
            self._refuse_unnamed(sides, names)
        return sides_by_text(self._path, text, self._top, names, data), ()

    def _marks_both(self, marks: Marks) -> bool:
        return bool(marks) and any(marked_order(tags, self._data) for tags in self._tags(marks))

    def _contradicts(self, marks: Marks, sides: Places) -> bool:
        """An `en-de` in every row may be only the corpus's name, and not its columns' order."""
        tags = self._tags(marks)
        if len(marks) > 1 or len(tags) > 1 or not (order := marked_order(tags.pop(), self._data)):
            return False
        return self._looks_swapped((sides[order[0]], sides[order[1]]))

    def _tags(self, marks: Marks) -> set[tuple[str, ...]]:
        return {tuple(row[p] or "" for p in marks) for row in self._top if len(row) > max(marks)}

    def _looks_swapped(self, sides: Places) -> bool:
        return detect_side_order(pairs_at(sides, self._top), self._data) is SideOrder.TARGET_FIRST

    def _given_sides(self, given: Places, roles: Places | None) -> Places:
        data, fitted = self._data, self._fitted(given, roles)
        if fitted != given and len(data.columns or ()) > 2:
            self._warn(
                f"{self._path}: {self._key} does not fit it. Its text is read from columns "
                f"{fitted[0] + 1} and {fitted[1] + 1}."
            )
        if self._looks_swapped(fitted):
            self._warn(
                f"{self._path}: column {fitted[0] + 1} is read as {data.source}, as {self._key} "
                f"says, but looks like {data.target}. Without that key, its text settles the order."
            )
        return fitted

    def _fitted(self, given: Places, roles: Places | None = None) -> Places:
        """Where `data.columns` points at what is no text, it gives only the languages' order."""
        text = self._columns.text
        if len(text) < 2 or (set(given) <= set(text) and len(self._data.columns or ()) > 2):
            return given
        first, second = sorted(roles or text[:2])
        return (first, second) if given[0] < given[1] else (second, first)

    def _lacking_text(self) -> InputError:
        width = max(map(len, self._top), default=0)
        empty = [place for place in range(width) if place not in self._columns.filled]
        cause = "but numbers, codes, addresses or nothing"
        if empty and all(row[empty[0]] == "" for row in self._top if len(row) == width):
            cause = f"since {self._name_of(empty[0])} is empty"
        return InputError(f"{self._path} has no two columns of text, {cause}. {self._remedy()}")

    def _refuse_unnamed(self, sides: Places, names: languages.ColumnNames) -> None:
        """Keys have no order to trust, and a column may be named for a third language."""
        path, data = self._path, self._data
        if self._has_keys or any(
            languages.is_other_language(names.get(p, ""), data) for p in sides
        ):
            found = ", ".join(name or "?" for name in (self._header or ())[:12])
            raise InputError(
                f"{path} has {found}, and does not name {data.source} and {data.target}. "
                f"{self._remedy()}"
            )
        if codes := self._columns.codes.intersection(sides):
            raise InputError(
                f"{path}: {self._name_of(min(codes))} looks like ids or labels, and there is no "
                f"other column of text. {self._remedy()}"
            )

    def _remedy(self) -> str:
        return (
            f"Check the file and the language codes, or say what each column holds in {self._key}, "
            f"as in [id, {self._data.source}, {self._data.target}]. If each language has its own "
            f"file, {NAME_BOTH_FILES_HINT}."
        )

    def _rows(self, sides: Places, marks: Marks) -> Iterator[Row]:
        """Yield the rows. With `marks`, each row's own language tags order it or exclude it."""
        data, others, found = self._data, Counter[str](), False
        order_of = cache(lambda tags: marked_order(tags, data))
        for line, fields in self._records:
            if not any(fields):
                yield "", "", line
            elif len(fields) != self._width and self._is_miscut(fields, sides):
                yield MALFORMED, MALFORMED, line
            elif not marks:
                yield *self._at(sides, line, fields), line
            else:
                tags = self._at((marks[0], marks[-1]), line, fields)[: len(marks)]
                order = order_of(tags)
                if order:
                    found = True
                    pair = self._at(sides, line, fields)
                    yield pair[order[0]], pair[order[1]], line
                else:
                    others[" and ".join(tag[:20] for tag in tags)] += 1
        if others:
            problem = (
                f"{self._path}: {others.total():,} of the rows are marked as other languages than "
                f"{data.source} and {data.target}, such as {others.most_common(1)[0][0]}"
            )
            remedy = f"To read them, say what each column holds in {self._key}."
            if not found:
                raise InputError(f"{problem}. {remedy}")
            self._warn(f"{problem}, and are left out. {remedy}")

    def _is_miscut(self, fields: Fields, sides: Places) -> bool:
        if len(fields) > self._width:
            return any(fields[self._width :])
        return len(fields) > max(sides) and self._columns.is_shifted(fields)

    def _at(self, places: Places, line: int, fields: Fields) -> tuple[str, str]:
        if len(fields) <= max(places):
            raise InputError(
                f"{self._path}, line {line}: expected at least {max(places) + 1} fields, and found "
                f"{len(fields)}. Mend or remove the line."
            )
        one, other = fields[places[0]], fields[places[1]]
        if one is None or other is None:
            name = self._name_of(places[one is not None])
            raise InputError(f"{self._path}, line {line}: it has no text as {name}. Mend it.")
        return one, other

    def _name_of(self, place: int) -> str:
        return dict(enumerate(self._header or ())).get(place) or f"column {place + 1}"
