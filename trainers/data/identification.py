"""What a language identifier can tell: which column is the source, and what a teacher writes."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache, lru_cache
from typing import Any

from trainers.data.languages import code_of, is_language_tag
from trainers.data.lines import Pair
from trainers.data.settings import Pairing

SAMPLE_PAIRS, SAMPLE_CHARACTERS = 100, 200
FEW_PAIRS = 10
"""With fewer, a language may go unrecognised by chance."""
VOTES_TO_SWAP, MAJORITY = 4, 4
"""A sentence is a vote. The order that wins has MAJORITY times the votes of the other."""


class Verdict(Enum):
    SOURCE_FIRST = auto()
    TARGET_FIRST = auto()
    CONFLICTING = auto()
    """Many of the pairs seem to have the target first, but too few to settle it."""
    OTHER_LANGUAGES = auto()
    """The identifier knows both languages, and does not find them."""
    NO_EVIDENCE = auto()

    @property
    def is_settled(self) -> bool:
        return self in (Verdict.SOURCE_FIRST, Verdict.TARGET_FIRST)


def judge_order(pairs: Sequence[Pair], data: Pairing) -> Verdict:
    """It is enough for the identifier to know one of the two languages."""
    source, target = _known(data.source), _known(data.target)
    usable = [pair for pair in dict.fromkeys(pairs) if all(pair) and pair[0] != pair[1]]
    if source == target or not usable:
        return Verdict.NO_EVIDENCE
    sample = usable[:: -(-len(usable) // SAMPLE_PAIRS)]
    found = [[_identified(side[:SAMPLE_CHARACTERS]) for side in pair] for pair in sample]
    votes = [(a == source) + (b == target) - (a == target) - (b == source) for a, b in found]
    forward, backward = (sum(max(sign * vote, 0) for vote in votes) for sign in (1, -1))
    expects_both = bool(source and target) and len(sample) >= FEW_PAIRS
    if expects_both and any(
        sum(language in pair for pair in found) < len(sample) / 20 for language in (source, target)
    ):
        return Verdict.CONFLICTING if backward > len(sample) / 2 else Verdict.OTHER_LANGUAGES
    if forward >= max(MAJORITY * backward, len(sample) / 3):
        return Verdict.SOURCE_FIRST
    if backward >= max(MAJORITY * forward, len(sample) / 3, VOTES_TO_SWAP):
        return Verdict.TARGET_FIRST
    if backward >= len(sample) / 5:
        return Verdict.CONFLICTING
    return Verdict.OTHER_LANGUAGES if expects_both else Verdict.NO_EVIDENCE


def wrong_language(lines: Sequence[str], references: Sequence[str], language: str) -> str | None:
    """The language of most of the lines, if it is not the one that they should be in.

    The references show what the identifier takes that one for, where it confuses it or lacks it.
    """
    if len(lines) < FEW_PAIRS or not is_language_tag(code_of(language)):
        return None
    written, expected = (
        Counter(_identified(line[:SAMPLE_CHARACTERS]) for line in side)
        for side in (lines, references)
    )
    ((commonest, count),) = written.most_common(1)
    is_foreign = commonest != _known(language) and expected[commonest] <= len(references) / 10
    return commonest if is_foreign and count > len(lines) / 2 else None


def knows_both(data: Pairing) -> bool:
    return bool(_known(data.source) and _known(data.target))


@cache
def _known(language: str) -> str | None:
    """The language's code, if the identifier knows it. A made-up code loads no model."""
    code = code_of(language)
    code = {"nb": "no"}.get(code, code)  # the identifier calls Bokmål Norwegian
    return code if is_language_tag(code) and code in map(code_of, _identifier().labels) else None


@lru_cache(maxsize=4096)  # a corpus is read several times
def _identified(sentence: str) -> str:
    return code_of(_identifier().classify(sentence)[0])


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
