"""The codes by which a multilingual Hugging Face model is told what to translate."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from trainers.data.languages import code_of
from trainers.data.settings import without_region
from trainers.errors import InputError

Languages = tuple[str, str]
"""`data.source` and `data.target`."""
CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}")
"""NLLB's `deu_Latn`, or mBART's `de_DE`."""
MARIAN_TAG = re.compile(r">>[\w-]+<<")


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
    asked, script = _subtags(language), _script(language)
    related = sorted(code for code in codes if _language(code) == _language(language))
    # A script that is spelt out must be had. Otherwise the model's only one will do.
    fitting = [c for c in related if not (_own_script(language) and _script(c) != script)]

    def closeness(code: str) -> tuple[int, bool, bool, int]:
        same_spelling = without_region(code) == without_region(language)
        subtags = _subtags(code)
        return len(asked & subtags), _script(code) == script, same_spelling, -len(subtags)

    best = [code for code in fitting if closeness(code) == max(map(closeness, fitting))]
    if len(best) == 1:
        return best[0]
    if related:
        raise InputError(
            f"{key} is {language}, and the model has {', '.join(related)}. Set {key} to the one "
            "that is meant, or give another model."
        )
    raise InputError(
        f"{key} is {language}, which is none of the model's {len(codes)} languages, such as "
        f"{', '.join(sorted(codes)[:3])}. Use the model's code for it, or give another model."
    )


def _language(tag: str) -> str:
    code = code_of(tag)
    return {"no": "nb"}.get(code, code)  # written Norwegian is Bokmål unless it says otherwise


def _subtags(tag: str) -> set[str]:
    return set(re.split("[-_]", tag.lower())[1:])


def _own_script(tag: str) -> str | None:
    return min((subtag for subtag in _subtags(tag) if len(subtag) == 4), default=None)


def _script(tag: str) -> str | None:
    """The one that the tag names, or else the likeliest for its language and region."""
    import babel.core  # slow to import

    likely, code = babel.core.get_global("likely_subtags"), code_of(tag)
    names = [*(f"{code}_{region.upper()}" for region in sorted(_subtags(tag))), code]
    return _own_script(tag) or next((_own_script(likely[n]) for n in names if n in likely), None)
