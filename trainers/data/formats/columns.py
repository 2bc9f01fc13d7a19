"""What the columns of a table hold, judged by its first rows."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest

from trainers.data.languages import is_language_tag
from trainers.data.settings import Pairing

NUMBER = re.compile(r"\W*+\d[\W\d]*+([eE][-+]?\d+)?")
"""Digits and no letters, so dates, times and 1 000 too."""
CODE = re.compile(r"[\w.:/#+-]*\w", re.ASCII)
MOST = 0.9
ROWS_PER_LABEL = 20

Fields = Sequence[str | None]
"""None stands for a value that is missing, or can be no sentence."""


class Columns:
    def __init__(self, rows: Sequence[Fields], data: Pairing) -> None:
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

        sides = data.source, data.target
        self.numbers = places(NUMBER.fullmatch)
        self.languages = list(filter(has_few, places(lambda v: v in sides or is_language_tag(v))))
        """The columns that say which language a row's sentences are in."""
        ids = places(lambda value: CODE.fullmatch(value) and re.search(r"\d", value))
        self.codes = {*ids, *filter(recurs, places(CODE.fullmatch))}
        """The columns of ids and labels. They are taken for text only if there is no other."""
        possible = [p for p in places(bool) if p not in (*self.numbers, *self.languages)]
        likely = [place for place in possible if place not in self.codes]
        self.text = likely if len(likely) > 1 else possible
