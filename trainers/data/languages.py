"""Recognition of languages in column and file names: de, deu_Latn, German, translation.de."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from trainers.data.settings import CorpusConfig, primary_subtag

SOURCE_WORDS = {"source", "src", "input", "original"}
TARGET_WORDS = {"target", "tgt", "trg", "output", "translation", "translated", "reference", "ref"}
GENERIC_WORDS = {"text", "sentence", "segment", "string", "lang", "language"}.union(
    SOURCE_WORDS, TARGET_WORDS
)
"""The words of a column name that say nothing about its language."""
LANGUAGE_TAG = re.compile(r"[a-z]{2,3}([_-][A-Za-z0-9]{2,8})*")

ColumnNames = Mapping[int, str]
"""The names of some columns, by column index."""


@cache
def language_code(language: str) -> str:
    """Return a tag's canonical language code, such as `de` for `deu_Latn`."""
    import babel.core  # slow to import, and not needed for plain text

    code = primary_subtag(language)
    return str(babel.core.get_global("language_aliases").get(code, code))


@cache
def _language_names(language: str) -> frozenset[str]:
    """Return the words that name a language, such as de, deu, ger, german and deutsch."""
    import babel.core

    aliases = babel.core.get_global("language_aliases")
    code = language_code(language)
    names: set[str | None] = {code, *(alias for alias in aliases if aliases[alias] == code)}
    with suppress(ValueError, babel.UnknownLocaleError):
        locale = babel.Locale.parse(code)
        names |= {locale.get_language_name("en"), locale.get_language_name(locale)}
    return frozenset(
        word for name in (language, *filter(None, names)) for word in _split_words(name)
    )


def subtags_of(tag: str) -> set[str]:
    """Return what follows the language in a tag, in lower case: `hant` and `tw` of `zh-Hant-TW`."""
    return set(re.split("[-_]", tag.lower())[1:])


def explicit_script(tag: str) -> str | None:
    """Return a tag's four-letter script subtag in lower case, if it has one."""
    return min((subtag for subtag in subtags_of(tag) if len(subtag) == 4), default=None)


def script_of(tag: str) -> str | None:
    """Return the script that a tag locales, or else the likeliest for its language and region."""
    import babel.core

    likely_tags = babel.core.get_global("likely_subtags")
    code = language_code(tag)
    locales = [*(f"{code}_{region.upper()}" for region in sorted(subtags_of(tag))), code]
    scripts = (explicit_script(likely_tags[locale]) for locale in locales if locale in likely_tags)
    return explicit_script(tag) or next(scripts, None)


def is_language_tag(text: str) -> bool:
    """Return whether the text is a registered language code, with optional subtags."""
    return bool(LANGUAGE_TAG.fullmatch(text)) and primary_subtag(text) in _registered_languages()


def find_language_column(names: ColumnNames, language: str) -> int | None:
    """Return the index of the column that is named after the language, if any.

    The closest spelling wins, to tell `pt-BR` from `pt-PT`.
    """
    tag_words = set(_split_words(language))
    language_names = _language_names(language)

    def specific_words(column: int) -> list[str]:
        words = _split_words(names[column])
        return [word for word in words if word in tag_words or word not in GENERIC_WORDS]

    def names_language(column: int) -> bool:
        first, *qualifiers = specific_words(column) or [""]
        return first in language_names and set(qualifiers) <= language_names | _registered_subtags()

    def closeness(column: int) -> tuple[int, int]:
        num_shared = len(tag_words.intersection(specific_words(column)))
        return num_shared, -len(_split_words(names[column]))

    return max(filter(names_language, names), key=closeness, default=None)


def columns_by_language(names: ColumnNames, data: CorpusConfig) -> tuple[int, int] | None:
    """Return the indices of the source and target columns, if both are named after languages."""
    return _distinct_columns(
        find_language_column(names, data.source), find_language_column(names, data.target)
    )


def columns_by_role(names: ColumnNames) -> tuple[int, int] | None:
    """Return the indices of the columns with names such as `source_text` and `target_text`."""

    def find_column(role_words: set[str], excluded_words: set[str]) -> int | None:
        for column, name in names.items():
            words = set(_split_words(name))
            if words <= GENERIC_WORDS and words & role_words and not words & excluded_words:
                return column
        return None

    # `translation.source` is the source, and WMT24++'s `original_target` is neither.
    source_column = find_column(SOURCE_WORDS, TARGET_WORDS - {"translation"})
    return _distinct_columns(source_column, find_column(TARGET_WORDS, SOURCE_WORDS))


def is_other_language(name: str, data: CorpusConfig) -> bool:
    """Return whether a column is named after a language other than the source and the target."""
    import babel

    if any(
        find_language_column({0: name}, side) is not None for side in (data.source, data.target)
    ):
        return False
    english_names = {english_name.lower() for english_name in babel.Locale("en").languages.values()}
    return name.lower() in english_names or (is_language_tag(name) and name not in GENERIC_WORDS)


def split_language_pair(text: str) -> tuple[str, str] | None:
    """Return the two language tags of `en-de_DE`, `eng_Latn-deu_Latn`, `en_de` or `en→de`."""
    for separator in (r"\s*(?:-?>|→|2|\|)\s*|[-_ ]to[-_ ]", "-", "_"):
        for match in re.finditer(separator, text[:40]):
            tags = text[: match.start()], text[match.end() :]
            if all(map(is_language_tag, tags)):
                return tags
    return None


def first_language_in_path(path: Path, data: CorpusConfig) -> str | None:
    """Return the first language of `eng-deu.tsv`, `en2de.tsv`, `ende.tsv` or `en-de/train.tsv`."""
    separator = r"(_[a-z]{2}|_[a-z]{4})?([\W_]+|[\W_]*(2|to)[\W_]*)?"
    for name in (path.name, path.parent.name):
        for first, second in ((data.source, data.target), (data.target, data.source)):
            first_names = "|".join(map(re.escape, _language_names(first)))
            second_names = "|".join(map(re.escape, _language_names(second)))
            pattern = rf"(?<![a-z])({first_names}){separator}({second_names})(?![a-z])"
            if re.search(pattern, name.lower()):
                return first
    return None


def language_in_file_name(path: Path, data: CorpusConfig) -> str | None:
    """Return the last language in a one-language file's name: `train.de-en.en`, `eng_Latn.txt`."""
    for word in reversed(re.split(r"[\W_]+", path.name.lower())):
        sides = [side for side in (data.source, data.target) if word in _language_names(side)]
        if len(sides) == 1:
            return sides[0]
    return None


def _distinct_columns(source: int | None, target: int | None) -> tuple[int, int] | None:
    """Return both column indices, or None if either is missing or they are the same."""
    return None if source is None or target is None or source == target else (source, target)


@cache
def _registered_languages() -> set[str]:
    """Return all the language codes that Babel knows, aliases included."""
    import babel.core

    return {*babel.Locale("en").languages, *babel.core.get_global("language_aliases")}


@cache
def _registered_subtags() -> set[str]:
    """Return the lower-case codes of the scripts and regions that may follow a language code."""
    import babel

    english = babel.Locale("en")
    return {code.lower() for code in (*english.scripts, *english.territories)} | {"uk", "xx"}


def _split_words(name: str) -> list[str]:
    """Split a name into lower-case words, at separators and at camelCase boundaries."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|\.(?=\w)", " ", name)
    return re.findall(r'[^\s_()"-]+', spaced.lower())
