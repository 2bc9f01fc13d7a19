"""Which columns of a TSV hold the source and the target."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from trainers.data.settings import Pairing, without_region

ROLES = {"source", "src", "input", "original"}, {"target", "tgt", "trg", "output", "translation"}
FILLERS = {"text", "sentence", "segment", "lang", "language"}


@cache
def names_of(language: str) -> frozenset[str]:
    """The names that a header may give a language, such as de, deu, ger, german and deutsch."""
    import babel.core  # slow to import, and needed for tables alone

    aliases, code = babel.core.get_global("language_aliases"), without_region(language)
    code = aliases.get(code, code)
    names = {code, *(alias for alias in aliases if aliases[alias] == code)}
    with suppress(ValueError, babel.UnknownLocaleError):
        locale = babel.Locale.parse(code)
        names |= {locale.get_language_name("en"), locale.get_language_name(locale)}
    return frozenset(word for name in (language, *filter(None, names)) for word in _words(name))


def header_columns(fields: Sequence[str], data: Pairing) -> tuple[int, int] | None:
    """Where this row names the two sides, if it is a header."""
    source, target = (column_of(fields, language) for language in (data.source, data.target))
    if source is not None and target is not None and source != target:
        return source, target
    source, target = (_find(fields, role) for role in ROLES)
    if source is not None and target is not None:
        return given_columns(data) if data.columns else (source, target)
    return None


def given_columns(data: Pairing) -> tuple[int, int]:
    columns = data.columns or (data.source, data.target)
    return columns.index(data.source), columns.index(data.target)


def column_of(fields: Sequence[str], language: str) -> int | None:
    """The code itself comes first, to tell `pt-BR` from `pt-PT`."""
    exact = [index for index, field in enumerate(fields) if _words(field) == _words(language)]
    return exact[0] if exact else _find(fields, names_of(language))


def named_backwards(file_name: str, data: Pairing) -> bool:
    """Whether a name such as `eng-deu.tsv` has the target before the source."""
    words = re.split(r"[\W_]+", file_name)
    source, target = (column_of(words, language) for language in (data.source, data.target))
    return target is not None and source == target + 1


def _find(fields: Sequence[str], names: frozenset[str] | set[str]) -> int | None:
    """The first field that has one of these names, and no word that a header would not."""
    allowed = FILLERS.union(names, *ROLES)
    words = (set(_words(field)) for field in fields)
    return next((index for index, own in enumerate(words) if own & names and own <= allowed), None)


def _words(text: str) -> list[str]:
    return re.findall(r'[^\s_()"-]+', text.lower())
