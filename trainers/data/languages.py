"""The ways in which files name a language: de, deu_Latn, de-DE, German, translation.de."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from trainers.data.settings import CorpusConfig, primary_subtag

ROLES = (
    frozenset({"source", "src", "input", "original"}),
    frozenset({"target", "tgt", "trg", "output", "translation", "translated", "reference", "ref"}),
)
FILLERS = frozenset({"text", "sentence", "segment", "string", "lang", "language"}).union(*ROLES)
TAG = re.compile(r"[a-z]{2,3}([_-][A-Za-z0-9]{2,8})*")

ColumnNames = Mapping[int, str]
"""The names of some columns, by their places."""


@cache
def language_code(language: str) -> str:
    """`de` for `deu_Latn`."""
    import babel.core  # slow to import, and not needed for plain text

    code = primary_subtag(language)
    return str(babel.core.get_global("language_aliases").get(code, code))


@cache
def names_of(language: str) -> frozenset[str]:
    """Such as de, deu, ger, german and deutsch."""
    import babel.core

    aliases, code = babel.core.get_global("language_aliases"), language_code(language)
    names: set[str | None] = {code, *(alias for alias in aliases if aliases[alias] == code)}
    with suppress(ValueError, babel.UnknownLocaleError):
        locale = babel.Locale.parse(code)
        names |= {locale.get_language_name("en"), locale.get_language_name(locale)}
    return frozenset(word for name in (language, *filter(None, names)) for word in _words(name))


def subtags_of(tag: str) -> set[str]:
    """Return what follows the language in a tag, in lower case: `hant` and `tw` of `zh-Hant-TW`."""
    return set(re.split("[-_]", tag.lower())[1:])


def explicit_script(tag: str) -> str | None:
    return min((subtag for subtag in subtags_of(tag) if len(subtag) == 4), default=None)


def script_of(tag: str) -> str | None:
    """Return the script that a tag names, or else the likeliest for its language and region."""
    import babel.core

    likely, code = babel.core.get_global("likely_subtags"), language_code(tag)
    names = [*(f"{code}_{region.upper()}" for region in sorted(subtags_of(tag))), code]
    scripts = (explicit_script(likely[name]) for name in names if name in likely)
    return explicit_script(tag) or next(scripts, None)


def is_language_tag(text: str) -> bool:
    return bool(TAG.fullmatch(text)) and primary_subtag(text) in _registered()[0]


def find_language_column(names: ColumnNames, language: str) -> int | None:
    """The closest spelling wins, to tell `pt-BR` from `pt-PT`."""
    asked, known = set(_words(language)), names_of(language)

    def own(place: int) -> list[str]:
        return [word for word in _words(names[place]) if word in asked or word not in FILLERS]

    def fits(place: int) -> bool:
        first, *rest = own(place) or [""]
        return first in known and set(rest) <= known | _registered()[1]

    def closeness(place: int) -> tuple[int, int]:
        return len(asked.intersection(own(place))), -len(_words(names[place]))

    return max(filter(fits, names), key=closeness, default=None)


def columns_by_language(names: ColumnNames, data: CorpusConfig) -> tuple[int, int] | None:
    return _both(find_language_column(names, data.source), find_language_column(names, data.target))


def columns_by_role(names: ColumnNames) -> tuple[int, int] | None:
    """The places of names such as `source_text` and `target_text`."""

    def place(role: frozenset[str]) -> int | None:
        plain = {p: own for p in names if (own := set(_words(names[p]))) <= FILLERS}
        # `translation.source` is the source, and WMT24++'s `original_target` is neither.
        other = ROLES[0] if role is ROLES[1] else ROLES[1] - {"translation"}
        return next((p for p, own in plain.items() if own & role and not own & other), None)

    return _both(*map(place, ROLES))


def is_other_language(name: str, data: CorpusConfig) -> bool:
    """Whether a column's name is that of a language, and of neither of the two."""
    import babel

    if any(
        find_language_column({0: name}, side) is not None for side in (data.source, data.target)
    ):
        return False
    in_english = {own.lower() for own in babel.Locale("en").languages.values()}
    return name.lower() in in_english or (is_language_tag(name) and name not in FILLERS)


def split_language_pair(text: str) -> tuple[str, str] | None:
    """The two languages of `en-de_DE`, `eng_Latn-deu_Latn`, `en_de` or `en→de`."""
    for separator in (r"\s*(?:-?>|→|2|\|)\s*|[-_ ]to[-_ ]", "-", "_"):
        for found in re.finditer(separator, text[:40]):
            first, second = text[: found.start()], text[found.end() :]
            if is_language_tag(first) and is_language_tag(second):
                return first, second
    return None


def first_language_in_path(path: Path, data: CorpusConfig) -> str | None:
    """The first language of `eng-deu.tsv`, `news.en2de.tsv`, `ende.tsv` or `en-de/train.tsv`."""
    for name in (path.name, path.parent.name):
        for first, second in ((data.source, data.target), (data.target, data.source)):
            one, other = ("|".join(map(re.escape, names_of(own))) for own in (first, second))
            between = r"(_[a-z]{2}|_[a-z]{4})?([\W_]+|[\W_]*(2|to)[\W_]*)?"
            if re.search(rf"(?<![a-z])({one}){between}({other})(?![a-z])", name.lower()):
                return first
    return None


def last_in_name(path: Path, data: CorpusConfig) -> str | None:
    """The language of a file of one side, such as `train.de-en.en` or `eng_Latn.jsonl`."""
    for word in reversed(re.split(r"[\W_]+", path.name.lower())):
        sides = [side for side in (data.source, data.target) if word in names_of(side)]
        if len(sides) == 1:
            return sides[0]
    return None


def _both(source: int | None, target: int | None) -> tuple[int, int] | None:
    return None if source is None or target is None or source == target else (source, target)


@cache
def _registered() -> tuple[set[str], set[str]]:
    """The codes of languages, and those of the scripts and regions that may follow one."""
    import babel.core

    english = babel.Locale("en")
    subtags = {code.lower() for code in (*english.scripts, *english.territories)}
    return {*english.languages, *babel.core.get_global("language_aliases")}, subtags | {"uk", "xx"}


def _words(name: str) -> list[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|\.(?=\w)", " ", name)
    return re.findall(r'[^\s_()"-]+', parted.lower())
