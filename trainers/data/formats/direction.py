"""The source's and the target's columns, in a table that does not name both languages."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from trainers.data import languages
from trainers.data.formats.columns import Fields, Places
from trainers.data.identification import Verdict, judge_order, knows_both
from trainers.data.lines import Pair
from trainers.data.settings import Pairing
from trainers.errors import InputError

MOST_COLUMNS = 8


def pairs_at(places: Places, rows: Sequence[Fields]) -> list[Pair]:
    return [(row[places[0]] or "", row[places[1]] or "") for row in rows if len(row) > max(places)]


def sides_by_text(
    path: Path, text: Sequence[int], rows: Sequence[Fields], header: languages.Names, data: Pairing
) -> Places:
    """`text` has the columns of text, in the order that holds if nothing speaks against it.

    The text counts for more than the file's name, which often has its languages by the alphabet.
    """
    first = text[0], text[1]
    for places in combinations(text[:MOST_COLUMNS], 2) if knows_both(data) else [first]:
        verdict = judge_order(pairs_at(places, rows), data)
        if verdict.is_settled:
            return places if verdict is Verdict.SOURCE_FIRST else (places[1], places[0])
    verdict, named = judge_order(pairs_at(first, rows), data), languages.first_in_name(path, data)
    in_header = [languages.place_of(header, side) for side in (data.source, data.target)]
    if verdict is Verdict.CONFLICTING:
        doubt = f"some of its rows seem to have {data.target} first, or another language"
    elif named == data.target:
        doubt = f"its name has {data.target} first"
    elif any(found not in (None, place) for found, place in zip(in_header, first, strict=True)):
        doubt = "its header names only one of them"
    elif verdict is Verdict.OTHER_LANGUAGES and not named:
        doubt = "its text was not recognised as those languages"
    else:
        return first
    raise InputError(
        f"{path}: it is unclear which column is {data.source} and which {data.target}, since "
        f"{doubt}. Check the file, and set {data.KEY_PREFIX}columns to [{data.source}, "
        f"{data.target}] or [{data.target}, {data.source}], as its columns are."
    )
