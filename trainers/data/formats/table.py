"""The pairs in a table of any format: its header, and which columns are the source and target."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path

from trainers.data import languages
from trainers.data.formats.columns import Columns, Fields
from trainers.data.languages import Names
from trainers.data.lines import Row, Warn
from trainers.data.settings import Pairing
from trainers.errors import InputError

TOP_ROWS, TITLE_ROWS = 1000, 10
Record = tuple[int, Fields]
"""A row's line, and its fields."""
Places = tuple[int, int]
"""The source's column, and the target's."""


class Table:
    def __init__(
        self,
        path: Path,
        records: Iterable[Record],
        data: Pairing,
        warn: Warn,
        keys: Fields | None = None,
    ) -> None:
        """`keys` are the columns' names, in a format that keeps them apart from the rows."""
        self._path, self._data, self._warn = path, data, warn
        records = iter(records)
        top = list(islice(records, TOP_ROWS))
        self._is_empty = not any(any(fields) for _, fields in top)
        self._header, top = (keys, top) if keys or self._is_empty else self._split_header(top)
        self._records, self._has_keys = chain(top, records), bool(keys)
        self._columns = Columns([fields for _, fields in top], data)

    def __iter__(self) -> Iterator[Row]:
        if self._is_empty:
            return iter(())
        sides, labels = self._sides()
        return self._labelled_rows(sides, labels) if labels else self._rows(sides, self._records)

    def _split_header(self, top: list[Record]) -> tuple[Fields | None, list[Record]]:
        # A spreadsheet may have a title above its header.
        wide = (n for n, (_, fields) in enumerate(top[:TITLE_ROWS]) if sum(map(bool, fields)) > 1)
        (line, first), *body = top[next(wide, 0) :]
        columns = Columns([fields for _, fields in body if any(fields)] or [first], self._data)
        names, sides = self._names(first, columns), (self._data.source, self._data.target)
        if languages.sides_by_language(names, self._data) or languages.sides_by_role(names):
            return first, body
        above_numbers = [first[place] or "" for place in columns.numbers if place < len(first)]
        if above_numbers and not re.search(r"\d", "".join(above_numbers)):
            return first, body
        if any(languages.place_of(names, side) is not None for side in sides):
            self._warn(
                f"{self._path}, line {line} is read as a pair. If it is a header, it must name "
                f"both {sides[0]} and {sides[1]}."
            )
        return None, top

    @staticmethod
    def _names(header: Fields | None, columns: Columns) -> Names:
        """Of the columns that may be text. So codes that recur under a row make it no header."""
        names = {p: name for p, name in enumerate(header or ()) if name}
        if len(columns.text) > 1:
            return {place: names[place] for place in names if place in columns.text}
        return {place: names[place] for place in names if place not in columns.languages}

    def _sides(self) -> tuple[Places, Places | None]:
        """The text's columns, and any that give each row's languages."""
        data, names, text = self._data, self._names(self._header, self._columns), self._columns.text
        key, given = f"{data.KEY_PREFIX}columns", data.given_columns
        if named := languages.sides_by_language(names, data):
            if given and named != self._fitted(given):
                self._warn(
                    f"{self._path}: its header has {data.source} in column {named[0] + 1} and "
                    f"{data.target} in column {named[1] + 1}, and overrules {key}."
                )
            return named, None
        roles = languages.sides_by_role(names)
        if given:
            fitted = self._fitted(given, roles)
            if fitted != given and len(data.columns or ()) > 2:
                self._warn(
                    f"{self._path}: {key} does not fit it. Its text is read from columns "
                    f"{fitted[0] + 1} and {fitted[1] + 1}."
                )
            return fitted, None
        if len(text) < 2 and not roles:
            raise InputError(
                f"{self._path} has no two columns of text, but numbers, codes or nothing. Check "
                f"the file, or say what each column holds in {key}, as in "
                f"[id, {data.source}, {data.target}]."
            )
        sides = roles or (text[0], text[1])
        labels = self._labels(sides)
        if not (roles or labels):
            self._doubt_order()
        return sides, labels

    def _fitted(self, given: Places, roles: Places | None = None) -> Places:
        """Where `data.columns` points at what is no text, it gives only the languages' order."""
        text = self._columns.text
        if len(text) < 2 or (set(given) <= set(text) and len(self._data.columns or ()) > 2):
            return given
        first, second = sorted(roles or text[:2])
        return (first, second) if given[0] < given[1] else (second, first)

    def _labels(self, sides: Places) -> Places | None:
        tagged = self._columns.languages
        if len(tagged) < 2:
            return None
        names = {p: name for p, name in enumerate(self._header or ()) if name and p in tagged}
        in_order = (tagged[0], tagged[1]) if sides[0] < sides[1] else (tagged[1], tagged[0])
        return languages.sides_by_role(names) or in_order

    def _doubt_order(self) -> None:
        """Nothing in the file says that its languages are the ones asked for."""
        path, data, key = self._path, self._data, f"{self._data.KEY_PREFIX}columns"
        found = ", ".join(name or "?" for name in (self._header or ())[:12])
        unnamed = f"{path} has {found}, and does not name {data.source} and {data.target}."
        if self._has_keys:  # their order is often only the alphabet's
            raise InputError(f"{unnamed} Check the codes, or say in {key} what each of them holds.")
        if self._header:
            self._warn(f"{unnamed} It is read with {data.source} first, unless {key} is set.")
        elif languages.named_backwards(path.name, data):
            self._warn(
                f"{path} is read with {data.source} first, but its name has {data.target} first. "
                f"If so do its columns, set {key} to [{data.target}, {data.source}]."
            )
        if doubtful := self._columns.codes.intersection(self._columns.text[:2]):
            self._warn(f"{path}: column {min(doubtful) + 1} looks like codes, and is read as text.")

    def _rows(self, sides: Places, records: Iterable[Record]) -> Iterator[Row]:
        for line, fields in records:
            yield (*self._at(sides, line, fields), line) if any(fields) else ("", "", line)

    def _labelled_rows(self, sides: Places, labels: Places) -> Iterator[Row]:
        data, others, found = self._data, Counter[str](), False
        order_of = cache(lambda tags: languages.sides_by_language(dict(enumerate(tags)), data))
        for line, fields in self._records:
            if not any(fields):
                yield "", "", line
            elif order := order_of(tags := self._at(labels, line, fields)):
                pair, found = self._at(sides, line, fields), True
                yield pair[order[0]], pair[order[1]], line
            else:
                others[" and ".join(tag[:20] for tag in tags)] += 1
        if others:
            problem = (
                f"{self._path}: {others.total():,} of the rows are marked as other languages than "
                f"{data.source} and {data.target}, such as {others.most_common(1)[0][0]}"
            )
            remedy = f"To read them, say what each column holds in {data.KEY_PREFIX}columns."
            if not found:
                raise InputError(f"{problem}. {remedy}")
            self._warn(f"{problem}, and are left out. {remedy}")

    def _at(self, places: Places, line: int, fields: Fields) -> tuple[str, str]:
        if len(fields) <= max(places):
            raise InputError(
                f"{self._path}, line {line}: expected at least {max(places) + 1} fields, and found "
                f"{len(fields)}. Mend or remove the line."
            )
        one, other = fields[places[0]], fields[places[1]]
        if one is None or other is None:
            place = places[one is not None]
            name = self._header[place] if self._header else f"column {place + 1}"
            raise InputError(f"{self._path}, line {line}: it has no text as {name}. Mend it.")
        return one, other
