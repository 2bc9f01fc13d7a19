"""What a language identifier can tell: which column is the source, and what a teacher writes."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache, lru_cache
from math import log
from typing import Any

from trainers.data.languages import is_language_tag, language_code, script_of
from trainers.data.lines import Pair
from trainers.data.settings import CorpusConfig

SAMPLE_PAIRS, SAMPLE_CHARACTERS = 100, 200
FEW_PAIRS = 10
"""With fewer, a language may go unrecognised by chance."""
VOTES_TO_SWAP, MAJORITY = 4, 4
"""A sentence is a vote. The order that wins has MAJORITY times the votes of the other."""


class SideOrder(Enum):
    SOURCE_FIRST = auto()
    TARGET_FIRST = auto()
    CONFLICTING = auto()
    """Many of the pairs seem to have the target first, but too few to settle it."""
    OTHER_LANGUAGES = auto()
    """The identifier knows both languages, and does not find them."""
    NO_EVIDENCE = auto()

    @property
    def is_settled(self) -> bool:
        return self in (SideOrder.SOURCE_FIRST, SideOrder.TARGET_FIRST)


def detect_side_order(pairs: Sequence[Pair], data: CorpusConfig) -> SideOrder:
    """Judge which side of the pairs is the source. One known language, or script, is enough."""
    usable = [pair for pair in dict.fromkeys(pairs) if all(pair) and pair[0] != pair[1]]
    if not usable:
        return SideOrder.NO_EVIDENCE
    sample = usable[:: -(-len(usable) // SAMPLE_PAIRS)]
    verdict = _judge_by_sentence(sample, data)
    if verdict.is_settled or verdict is SideOrder.CONFLICTING:
        return verdict
    # Single words are too short to identify one by one, but a column of them is not.
    first, second = (" ".join(pair[side][:SAMPLE_CHARACTERS] for pair in sample) for side in (0, 1))
    if _has_swapped_scripts(first, second, data):
        return SideOrder.CONFLICTING
    if not _has_swapped_languages(first, second, data):
        return verdict
    is_certain = verdict is SideOrder.NO_EVIDENCE and len(sample) >= FEW_PAIRS
    return SideOrder.TARGET_FIRST if is_certain else SideOrder.CONFLICTING


def is_reversed(pairs: Sequence[Pair], reference_pairs: Sequence[Pair]) -> bool:
    """Whether the sides of `pairs` resemble the opposite sides of `reference_pairs`.

    This is naive Bayes over character n-grams, so it needs to know neither language.
    """
    source_counts, target_counts = (
        Counter(ngram for pair in reference_pairs for ngram in _ngrams(pair[side]))
        for side in (0, 1)
    )
    size_ratio = source_counts.total() / target_counts.total()

    def source_log_odds(sentence: str) -> float:
        seen = (n for n in _ngrams(sentence) if n in source_counts or n in target_counts)
        return sum(log((source_counts[n] + 1) / (target_counts[n] * size_ratio + 1)) for n in seen)

    sample = [pair for pair in pairs if all(pair)][:SAMPLE_PAIRS]
    votes = sum(source_log_odds(source) < 0 < source_log_odds(target) for source, target in sample)
    return votes >= max(MAJORITY * (len(sample) - votes), FEW_PAIRS)


def _ngrams(sentence: str) -> list[str]:
    start = sentence[:SAMPLE_CHARACTERS].lower()
    return [*start, *(start[index : index + 3] for index in range(len(start) - 2))]


def _has_swapped_languages(first: str, second: str, data: CorpusConfig) -> bool:
    source, target = _known(data.source), _known(data.target)
    if source == target:
        return False
    found = _identified(first), _identified(second)
    fits_as_given = found[0] == source or found[1] == target
    fits_swapped = found[0] == target or found[1] == source
    return fits_swapped and not fits_as_given


def _has_swapped_scripts(first: str, second: str, data: CorpusConfig) -> bool:
    """Whether one text is in Latin letters and the other is not, the wrong way round."""
    import regex

    first_is_latin, second_is_latin = (
        len(regex.findall(r"\p{Latin}", text)) > len(regex.findall(r"\p{L}", text)) / 2
        for text in (first, second)
    )
    if first_is_latin == second_is_latin:
        return False
    scripts = script_of(data.source), script_of(data.target)
    latin_side, other_side = scripts if first_is_latin else scripts[::-1]
    return latin_side != "latn" and other_side == "latn"


def _judge_by_sentence(sample: Sequence[Pair], data: CorpusConfig) -> SideOrder:
    source, target = _known(data.source), _known(data.target)
    if source == target:
        return SideOrder.NO_EVIDENCE
    found = [[_identified(side[:SAMPLE_CHARACTERS]) for side in pair] for pair in sample]
    votes = [(a == source) + (b == target) - (a == target) - (b == source) for a, b in found]
    forward, backward = (sum(max(sign * vote, 0) for vote in votes) for sign in (1, -1))
    expects_both = bool(source and target) and len(sample) >= FEW_PAIRS
    if expects_both and any(
        sum(language in pair for pair in found) < len(sample) / 20 for language in (source, target)
    ):
        return SideOrder.CONFLICTING if backward > len(sample) / 2 else SideOrder.OTHER_LANGUAGES
    if forward >= max(MAJORITY * backward, len(sample) / 3):
        return SideOrder.SOURCE_FIRST
    if backward >= max(MAJORITY * forward, len(sample) / 3, VOTES_TO_SWAP):
        return SideOrder.TARGET_FIRST
    if backward >= len(sample) / 5:
        return SideOrder.CONFLICTING
    return SideOrder.OTHER_LANGUAGES if expects_both else SideOrder.NO_EVIDENCE


def detect_wrong_language(
    lines: Sequence[str], references: Sequence[str], language: str
) -> str | None:
    """The language of most of the lines, if it is not the one that they should be in.

    The references show what the identifier takes that one for, where it confuses it or lacks it.
    """
    if len(lines) < FEW_PAIRS or not is_language_tag(language_code(language)):
        return None
    written, expected = (
        Counter(_identified(line[:SAMPLE_CHARACTERS]) for line in side)
        for side in (lines, references)
    )
    ((commonest, count),) = written.most_common(1)
    is_foreign = commonest != _known(language) and expected[commonest] <= len(references) / 10
    return commonest if is_foreign and count > len(lines) / 2 else None


def can_identify_both(data: CorpusConfig) -> bool:
    return bool(_known(data.source) and _known(data.target))


@cache
def _known(language: str) -> str | None:
    """The language's code, if the identifier knows it. A made-up code loads no model."""
    code = language_code(language)
    code = {"nb": "no"}.get(code, code)  # the identifier calls Bokmål Norwegian
    return (
        code if is_language_tag(code) and code in map(language_code, _identifier().labels) else None
    )


@lru_cache(maxsize=4096)  # a corpus is read several times
def _identified(sentence: str) -> str:
    return language_code(_identifier().classify(sentence)[0])


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
