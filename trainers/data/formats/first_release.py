"""How the first release read a table. The studies and exports that it made keep this reading.

It takes the first two columns whatever they hold, knows few headers, and leaves all quotes in.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from trainers.data.languages import names_of
from trainers.data.lines import Row, read_lines
from trainers.data.settings import Pairing
from trainers.errors import InputError

ROLES = {"source", "src", "input", "original"}, {"target", "tgt", "trg", "output", "translation"}
FILLERS = {"text", "sentence", "segment", "lang", "language"}.union(*ROLES)


def read_table(path: Path, data: Pairing) -> Iterator[Row]:
    lines = enumerate(read_lines(path, data.encoding), 1)
    rows = ((number, [field.strip() for field in line.split("\t")]) for number, line in lines)
    top = list(islice(rows, 10))
    number, first = next((row for row in top if sum(map(bool, row[1])) > 1), (0, []))
    header = _header(first, data)
    source, target = header or data.given_columns or (0, 1)
    for number, fields in chain(top[number:] if header else top, rows):  # noqa: B020
        if any(fields) and len(fields) <= max(source, target):
            raise InputError(f"{path}, line {number}: too few fields.")
        yield (fields[source], fields[target], number) if any(fields) else ("", "", number)


def _header(fields: Sequence[str], data: Pairing) -> tuple[int, int] | None:
    words = list(map(_words, fields))

    def named(names: Collection[str]) -> int | None:
        plain = (n for n, own in enumerate(words) if set(own) <= FILLERS.union(names))
        return next((n for n in plain if set(words[n]).intersection(names)), None)

    source, target = (
        words.index(_words(side)) if _words(side) in words else named(names_of(side))
        for side in (data.source, data.target)
    )
    if source is not None and target is not None and source != target:
        return source, target
    source, target = map(named, ROLES)
    return None if source is None or target is None else data.given_columns or (source, target)


def _words(text: str) -> list[str]:
    return re.findall(r'[^\s_()"-]+', text.lower())
