"""The codes by which a multilingual Hugging Face model is told what to translate."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from trainers.data.languages import explicit_script, language_code, script_of, subtags_of
from trainers.data.settings import primary_subtag
from trainers.errors import InputError

Languages = tuple[str, str]
"""`data.source` and `data.target`."""
CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}")
"""NLLB's `deu_Latn`, or mBART's `de_DE`."""
MARIAN_TAG = re.compile(r">>[\w-]+<<")
SYNONYMS = {"no": "nb", "ns": "nso"}
"""Written Norwegian is Bokmål unless it says otherwise, and M2M100 calls Northern Sotho `ns`."""
MEMBERS = {
    ("ak",): ("aka",),
    ("ff", "ful"): ("fuv",),
    ("ps", "pus"): ("pbt",),
    ("qu", "que"): ("quy",),
    ("sh", "hbs"): ("bos", "hrv", "srp"),
    ("tmh",): ("taq",),
    ("tw",): ("twi",),
}
"""By a language's codes, NLLB's codes for it, where Babel's aliases do not single those out."""
VARIETIES = {
    "az-arab": ("azb",),
    "az-ir": ("azb",),
    "fa-af": ("prs",),
    "ku-arab": ("ckb",),
}
"""By a language and a script or region, the codes that NLLB has for that variety alone."""


class LanguageCodes(NamedTuple):
    source: str | None
    """Marian is not told the source, and has the target's tag before each sentence."""
    target: str


def codes_for(tokenizer: Any, languages: Languages, prompt: str | None) -> LanguageCodes | None:
    """None for a model that takes no codes, or whose prompt has the tag."""
    (source, target), tokens = languages, tokenizer.get_vocab()
    if hasattr(type(tokenizer), "src_lang"):
        codes = {*getattr(tokenizer, "lang_code_to_id", ()), *filter(CODE.fullmatch, tokens)}
        return LanguageCodes(
            closest_code(source, codes, "data.source"), closest_code(target, codes, "data.target")
        )
    tags = [token[2:-2] for token in tokens if MARIAN_TAG.fullmatch(token)]
    if not tags or MARIAN_TAG.match(prompt or ""):
        return None
    return LanguageCodes(None, f">>{closest_code(target, tags, 'data.target')}<<")


def closest_code(language: str, codes: Collection[str], key: str) -> str:
    """Such as `deu_Latn` for `de`, or `zho_Hant` for `zh-TW`."""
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

    spelling, canonical = primary_subtag(language), _language(language)
    for subtag in sorted(subtags_of(language)):
        yield codes_of(VARIETIES.get(f"{canonical}-{subtag}", ()))
    yield [code for code in codes if _language(code) == canonical]
    for names, members in MEMBERS.items():
        if spelling in names:
            yield codes_of(members)
        elif members == (spelling,):
            yield codes_of(names)


def _best_matches(language: str, codes: Sequence[str]) -> list[str]:
    """Return the codes that tie for the closest to `language` in script, region and spelling."""
    asked, script = subtags_of(language), script_of(language)
    # A script that is spelt out must be had. Otherwise the model's only one will do.
    needs_script = explicit_script(language) is not None
    fitting = [code for code in codes if not needs_script or script_of(code) == script]

    def closeness(code: str) -> tuple[int, bool, bool, int]:
        same_spelling = primary_subtag(code) == primary_subtag(language)
        subtags = subtags_of(code)
        return len(asked & subtags), script_of(code) == script, same_spelling, -len(subtags)

    return [code for code in fitting if closeness(code) == max(map(closeness, fitting))]


def _language(tag: str) -> str:
    code = language_code(tag)
    return SYNONYMS.get(code, code)
