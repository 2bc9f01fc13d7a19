"""Columns that say which languages a row is in: one for each side, or one such as `en-de_DE`."""

import re
from collections.abc import Sequence

from trainers.data import languages
from trainers.data.formats.columns import Columns, Fields, Places
from trainers.data.settings import Pairing

PAIR_NAME = re.compile(r"lp|lang(uage)?[\W_]?pair", re.IGNORECASE)

Marks = tuple[int, ...]
"""The columns with the first and the second side's language, or the one that has both."""


def find_marks(
    header: Fields | None, rows: Sequence[Fields], columns: Columns, sides: Places, data: Pairing
) -> Marks:
    names = {place: name for place, name in enumerate(header or ()) if name}
    for place in (place for place in columns.filled if place not in sides):
        values = {row[place] or "" for row in rows if place < len(row)}
        is_named = PAIR_NAME.fullmatch(names.get(place, ""))
        # Only a name tells another pair of languages from a language and its region, as in pt-br.
        if all(languages.split_pair(value) for value in values if value) and (
            is_named or any(marked_order((value,), data) for value in values)
        ):
            return (place,)
    tagged = columns.languages
    if len(tagged) < 2:
        return ()
    in_order = (tagged[0], tagged[1]) if sides[0] < sides[1] else (tagged[1], tagged[0])
    return languages.sides_by_role({p: names[p] for p in names if p in tagged}) or in_order


def marked_order(tags: tuple[str, ...], data: Pairing) -> Places | None:
    """(0, 1) if a row with these marks has the source first, or None if it has other languages."""
    both = tags if len(tags) > 1 else languages.split_pair(tags[0])
    return languages.sides_by_language(dict(enumerate(both or ())), data)
