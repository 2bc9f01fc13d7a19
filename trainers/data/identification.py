"""Language identification, to detect swapped columns and output in the wrong language."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache, lru_cache
from math import ceil, log
from typing import Any

from trainers.data.languages import is_language_tag, language_code, script_of
from trainers.data.lines import Pair
from trainers.data.settings import CorpusConfig

SAMPLE_PAIRS = 100
SAMPLE_CHARACTERS = 200
"""The number of characters at the start of a sentence that are classified."""
MIN_PAIRS = 10
"""The sample size below which a language may go unrecognised by chance."""
MIN_VOTES_TO_SWAP = 4
MIN_VOTE_RATIO = 4
"""The factor by which one order of the sides must outvote the other. A sentence is one vote."""


class SideOrder(Enum):
    """The outcome of testing whether the first side of some pairs is in the source language."""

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
    """Detect which side of the pairs is the source. One known language, or script, is enough."""
    usable = [pair for pair in dict.fromkeys(pairs) if all(pair) and pair[0] != pair[1]]
    if not usable:
        return SideOrder.NO_EVIDENCE
    sample = usable[:: ceil(len(usable) / SAMPLE_PAIRS)]
    order = _vote_on_side_order(sample, data)
    if order.is_settled or order is SideOrder.CONFLICTING:
        return order
    # Single words are too short to identify one by one, but a column of them is not.
    first, second = (" ".join(pair[side][:SAMPLE_CHARACTERS] for pair in sample) for side in (0, 1))
    if _has_swapped_scripts(first, second, data):
        return SideOrder.CONFLICTING
    if not _has_swapped_languages(first, second, data):
        return order
    is_certain = order is SideOrder.NO_EVIDENCE and len(sample) >= MIN_PAIRS
    return SideOrder.TARGET_FIRST if is_certain else SideOrder.CONFLICTING


def is_reversed(pairs: Sequence[Pair], reference_pairs: Sequence[Pair]) -> bool:
    """Return whether the sides of `pairs` resemble the opposite sides of `reference_pairs`.

    The classifier is naive Bayes over character n-grams, so it needs to know neither language.
    """
    source_counts, target_counts = (
        Counter(ngram for pair in reference_pairs for ngram in _ngrams(pair[side]))
        for side in (0, 1)
    )
    size_ratio = source_counts.total() / target_counts.total()

    def source_log_odds(sentence: str) -> float:
        return sum(
            log((source_counts[ngram] + 1) / (target_counts[ngram] * size_ratio + 1))
            for ngram in _ngrams(sentence)
            if ngram in source_counts or ngram in target_counts
        )

    sample = [pair for pair in pairs if all(pair)][:SAMPLE_PAIRS]
    votes = sum(
        1 for source, target in sample if source_log_odds(source) < 0 < source_log_odds(target)
    )
    return votes >= max(MIN_VOTE_RATIO * (len(sample) - votes), MIN_PAIRS)


def _ngrams(sentence: str) -> list[str]:
    """Return the lower-case character unigrams and trigrams of a sentence's start."""
    prefix = sentence[:SAMPLE_CHARACTERS].lower()
    return [*prefix, *(prefix[index : index + 3] for index in range(len(prefix) - 2))]


def _has_swapped_languages(first: str, second: str, data: CorpusConfig) -> bool:
    """Return whether the two texts' languages fit (target, source) and not (source, target)."""
    source = _supported_code(data.source)
    target = _supported_code(data.target)
    if source == target:
        return False
    first_language = _identify_language(first)
    second_language = _identify_language(second)
    fits_as_given = first_language == source or second_language == target
    fits_swapped = first_language == target or second_language == source
    return fits_swapped and not fits_as_given


def _has_swapped_scripts(first: str, second: str, data: CorpusConfig) -> bool:
    """Return whether just one text is in Latin script, and the other text is the one to be so."""
    import regex

    first_is_latin, second_is_latin = (
        len(regex.findall(r"\p{Latin}", text)) > len(regex.findall(r"\p{L}", text)) / 2
        for text in (first, second)
    )
    if first_is_latin == second_is_latin:
        return False
    scripts = script_of(data.source), script_of(data.target)
    expected_of_latin, expected_of_other = scripts if first_is_latin else scripts[::-1]
    return expected_of_latin != "latn" and expected_of_other == "latn"


def _vote_on_side_order(sample: Sequence[Pair], data: CorpusConfig) -> SideOrder:
    """Identify each sentence's language, and count the votes for each order of the sides."""
    languages = _supported_code(data.source), _supported_code(data.target)
    if languages[0] == languages[1]:
        return SideOrder.NO_EVIDENCE
    detected = [[_identify_language(side[:SAMPLE_CHARACTERS]) for side in pair] for pair in sample]
    net_votes = [
        _count_equal(pair, languages) - _count_equal(pair, languages[::-1]) for pair in detected
    ]
    votes_to_keep = sum(vote for vote in net_votes if vote > 0)
    votes_to_swap = sum(-vote for vote in net_votes if vote < 0)
    num_pairs = len(sample)
    expects_both = all(languages) and num_pairs >= MIN_PAIRS
    rarer_count = min(sum(1 for pair in detected if code in pair) for code in languages)
    if expects_both and rarer_count < num_pairs / 20:
        return SideOrder.CONFLICTING if votes_to_swap > num_pairs / 2 else SideOrder.OTHER_LANGUAGES
    if votes_to_keep >= max(MIN_VOTE_RATIO * votes_to_swap, num_pairs / 3):
        return SideOrder.SOURCE_FIRST
    if votes_to_swap >= max(MIN_VOTE_RATIO * votes_to_keep, num_pairs / 3, MIN_VOTES_TO_SWAP):
        return SideOrder.TARGET_FIRST
    if votes_to_swap >= num_pairs / 5:
        return SideOrder.CONFLICTING
    return SideOrder.OTHER_LANGUAGES if expects_both else SideOrder.NO_EVIDENCE


def _count_equal(detected: Sequence[str], expected: Sequence[str | None]) -> int:
    """Count the sides of a pair whose detected language is the expected one."""
    return sum(1 for codes in zip(detected, expected, strict=True) if codes[0] == codes[1])


def detect_wrong_language(
    hypotheses: Sequence[str], references: Sequence[str], language: str
) -> str | None:
    """Return the language of most of the hypotheses, if it is not the expected `language`.

    A label that the references often get is accepted too, since the identifier may lack `language`
    or confuse it with another.
    """
    if len(hypotheses) < MIN_PAIRS or not is_language_tag(language_code(language)):
        return None
    hypothesis_counts, reference_counts = (
        Counter(_identify_language(line[:SAMPLE_CHARACTERS]) for line in lines)
        for lines in (hypotheses, references)
    )
    ((detected, count),) = hypothesis_counts.most_common(1)
    if detected == _supported_code(language) or reference_counts[detected] > len(references) / 10:
        return None
    return detected if count > len(hypotheses) / 2 else None


def can_identify_both(data: CorpusConfig) -> bool:
    """Return whether the identifier supports both the source and the target language."""
    return bool(_supported_code(data.source) and _supported_code(data.target))


@cache
def _supported_code(language: str) -> str | None:
    """Return the identifier's code for a language, or None if it does not support the language."""
    code = language_code(language)
    if code == "nb":  # the identifier calls Bokmål Norwegian
        code = "no"
    if not is_language_tag(code):  # checked first, so that a made-up code loads no model
        return None
    return code if code in map(language_code, _identifier().labels) else None


@lru_cache(maxsize=4096)  # a corpus is read several times
def _identify_language(sentence: str) -> str:
    return language_code(_identifier().classify(sentence)[0])


@cache
def _identifier() -> Any:
    """Load the langid.py classifier (Lui and Baldwin 2012)."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
