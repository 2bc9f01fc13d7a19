"""Mapping of a recipe's languages to the language codes of a multilingual Hugging Face model."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from trainers.data.languages import explicit_script, language_code, script_of, subtags_of
from trainers.data.settings import primary_subtag
from trainers.errors import InputError

Languages = tuple[str, str]
"""`data.source` and `data.target`."""
MODEL_CODE_PATTERN = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}")
"""NLLB's `deu_Latn`, or mBART's `de_DE`."""
MARIAN_TAG = re.compile(r">>[\w-]+<<")
SYNONYMS = {"no": "nb", "ns": "nso"}
"""Aliases that Babel lacks: plain Norwegian is Bokmål, and M2M100 calls Northern Sotho `ns`."""
MACROLANGUAGE_MEMBERS = {
    ("ak",): ("aka",),
    ("ff", "ful"): ("fuv",),
    ("ps", "pus"): ("pbt",),
    ("qu", "que"): ("quy",),
    ("sh", "hbs"): ("bos", "hrv", "srp"),
    ("tmh",): ("taq",),
    ("tw",): ("twi",),
}
"""NLLB's codes for a language, by its ISO codes, where Babel's aliases do not single those out."""
VARIETIES = {
    "az-arab": ("azb",),
    "az-ir": ("azb",),
    "fa-af": ("prs",),
    "ku-arab": ("ckb",),
}
"""NLLB's codes for one variety of a language, by the language and its script or region."""


class LanguageCodes(NamedTuple):
    """The source and target languages, as a model's tokenizer spells them."""

    source: str | None
    """The source code, or None for Marian, which takes only a target tag before each sentence."""
    target: str


def resolve_language_codes(
    tokenizer: Any, languages: Languages, prompt: str | None
) -> LanguageCodes | None:
    """Return the tokenizer's codes, or None if it takes none or the prompt already has the tag."""
    source, target = languages
    tokens = tokenizer.get_vocab()
    if hasattr(type(tokenizer), "src_lang"):
        codes = {
            *getattr(tokenizer, "lang_code_to_id", ()),
            *filter(MODEL_CODE_PATTERN.fullmatch, tokens),
        }
        return LanguageCodes(
            closest_code(source, codes, "data.source"), closest_code(target, codes, "data.target")
        )
    tags = [token[2:-2] for token in tokens if MARIAN_TAG.fullmatch(token)]
    if not tags or MARIAN_TAG.match(prompt or ""):
        return None
    return LanguageCodes(None, f">>{closest_code(target, tags, 'data.target')}<<")


def closest_code(language: str, codes: Collection[str], key: str) -> str:
    """Return the one of `codes` that means `language`, such as `zho_Hant` for `zh-TW`.

    If none does or several tie, raise an InputError that names the recipe's `key`.
    """
    if language in codes:
        return language
    related: list[str] = []
    for candidates in _candidate_groups(language, sorted(codes)):
        best = _best_matches(language, candidates)
        if len(best) == 1:
            return best[0]
        related = related or candidates
    if related:
        raise InputError(
            f"{key} is {language}, and the model has {', '.join(related)}. Set {key} to the one "
            "that is meant, or give another model."
        )
    raise InputError(
        f"{key} is {language}, which is none of the model's {len(codes)} languages, such as "
        f"{', '.join(sorted(codes)[:3])}. Use the model's code for it, or give another model."
    )


def _candidate_groups(language: str, codes: Sequence[str]) -> Iterator[list[str]]:
    """Yield the groups of `codes` that may stand for `language`, the closest group first."""

    def codes_of(languages: Collection[str]) -> list[str]:
        return [code for code in codes if primary_subtag(code) in languages]

    spelling = primary_subtag(language)
    canonical = _canonical_language(language)
    for subtag in sorted(subtags_of(language)):
        yield codes_of(VARIETIES.get(f"{canonical}-{subtag}", ()))
    yield [code for code in codes if _canonical_language(code) == canonical]
    for names, members in MACROLANGUAGE_MEMBERS.items():
        if spelling in names:
            yield codes_of(members)
        elif members == (spelling,):
            yield codes_of(names)


def _best_matches(language: str, codes: Sequence[str]) -> list[str]:
    """Return the codes that tie for the closest to `language` in script, region and spelling."""
    requested_subtags = subtags_of(language)
    script = script_of(language)
    # An explicit script must match. Otherwise any script that the model has will do.
    needs_script = explicit_script(language) is not None
    eligible = [code for code in codes if not needs_script or script_of(code) == script]

    def closeness(code: str) -> tuple[int, bool, bool, int]:
        same_spelling = primary_subtag(code) == primary_subtag(language)
        subtags = subtags_of(code)
        return (
            len(requested_subtags & subtags),
            script_of(code) == script,
            same_spelling,
            -len(subtags),
        )

    return [code for code in eligible if closeness(code) == max(map(closeness, eligible))]


def _canonical_language(tag: str) -> str:
    """Return a tag's language code, without script or region and with all aliases resolved."""
    code = language_code(tag)
    return SYNONYMS.get(code, code)
