"""What the columns of a table hold, judged by its first rows."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest

from trainers.data.languages import is_language_tag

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
