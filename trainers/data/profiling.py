"""Measuring a training corpus's `CorpusProfile`, from a sample of its pairs."""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainers.data.corpus import Ints
from trainers.data.lines import Pair
from trainers.data.word_alignment import train_model1
from trainers.text.normalisation import fold_widths
from trainers.text.numbers import SEPARATOR_ROLES, number_contexts
from trainers.text.profile import MAX_SHORT_WORDS, CorpusProfile
from trainers.text.sentences import TERMINATORS, split_sentences
from trainers.text.words import NUMBER, WORD, is_number, word_key

MIN_COUNT = 3
"""The fewest occurrences of a word that is listed. The profile thus holds no rare private word."""
MIN_PROBABILITY = 0.15
MIN_ALIGNMENT_COUNT = 1.5
MAX_STAND_INS = 12
MIN_STAND_IN_COUNT = 20
MIN_STAND_IN_PROBABILITY = 0.75
MIN_NUMBER_EVIDENCE = 5
"""The fewest occurrences from which anything is concluded about numbers."""
MIN_COPY_RATE = 0.85
"""The share of a number's occurrences that must be copied for it to be restored when missing."""
MIN_DISTINCT_NUMBERS = 300
"""The distinct copied numbers from which a model is expected to copy any."""
MIN_SHARE_TO_LEARN = 0.05
"""The share of sources that must have a form, such as no full stop, for a model to learn it."""
MIN_SHORT_SHARE = 0.002
MIN_PUNCTUATED_SHARE = 0.3
SENTENCE_ENDING = re.compile(f" ?[{TERMINATORS}]$")


def profile_corpus(pairs: Sequence[Pair], language: str, is_tokenised: bool) -> CorpusProfile:
    """Return the profile of a corpus whose source `language` has this ISO 639 code."""
    pairs = [(_as_plain_text(source), _as_plain_text(target)) for source, target in pairs]
    sources = [source for source, _ in pairs]
    source_side = _Side.of(sources)
    target_side = _Side.of(target for _, target in pairs)
    translations = _find_translations(source_side, target_side)
    num_short = sum(len(words) <= MAX_SHORT_WORDS for words in source_side.sentences)
    return CorpusProfile(
        language=language,
        is_tokenised=is_tokenised,
        spellings=source_side.spellings,
        lexicon={
            key: [candidate.spelling for candidate in candidates]
            for key, candidates in translations.items()
        },
        stand_ins=_choose_stand_ins(translations, source_side.spellings),
        has_short_sources=num_short >= MIN_SHORT_SHARE * len(pairs),
        max_joined_length=_max_joined_length(sources, language),
        **_number_statistics(pairs),
        **_punctuation_statistics(sources),
    )


def _as_plain_text(text: str) -> str:
    return fold_widths(html.unescape(text))


@dataclass(frozen=True)
class _Side:
    """One side of a corpus as words."""

    sentences: list[list[str]]
    spellings: dict[str, str]
    """The most frequent spelling of each frequent word, by its key."""

    @classmethod
    def of(cls, lines: Iterable[str]) -> "_Side":
        sentences = [WORD.findall(line) for line in lines]
        counts = Counter(word for words in sentences for word in words)
        initial_counts = Counter(words[0] for words in sentences if words)
        variants = defaultdict(list)
        for word in counts:
            if not is_number(word):
                variants[word_key(word)].append(word)
        # A sentence's first word says little about its case, so those counts only break ties.
        spellings = {
            key: max(words, key=lambda word: (counts[word] - initial_counts[word], counts[word]))
            for key, words in variants.items()
            if sum(counts[word] for word in words) >= MIN_COUNT
        }
        return cls(sentences, spellings)

    def word_ids(self) -> list[Ints]:
        """Return the distinct words of each sentence, as indices into `spellings`.

        The next index stands for every other word, and for the null word that each sentence has.
        """
        other_id = len(self.spellings)
        key_ids = {key: index for index, key in enumerate(self.spellings)}
        vocabulary = {word for words in self.sentences for word in words}
        ids = {word: key_ids.get(word_key(word), other_id) for word in vocabulary}
        return [
            np.array(sorted({other_id, *map(ids.__getitem__, words)})) for words in self.sentences
        ]


@dataclass(frozen=True)
class _Translation:
    """A target word, with how often and with what probability it translates a source word."""

    spelling: str
    count: float
    probability: float


def _find_translations(source: _Side, target: _Side) -> dict[str, list[_Translation]]:
    """Return each source word's likeliest translations, best first."""
    table = train_model1(source.word_ids(), target.word_ids())
    source_keys = list(source.spellings)
    target_spellings = list(target.spellings.values())
    is_listed = (table.source_ids < len(source_keys)) & (table.target_ids < len(target_spellings))
    is_likely = (table.probabilities >= MIN_PROBABILITY) & (table.counts >= MIN_ALIGNMENT_COUNT)
    rows = np.flatnonzero(is_listed & is_likely)
    translations = defaultdict(list)
    for row in rows[np.argsort(-table.probabilities[rows], kind="stable")]:
        translations[source_keys[table.source_ids[row]]].append(
            _Translation(
                target_spellings[table.target_ids[row]], table.counts[row], table.probabilities[row]
            )
        )
    return dict(translations)


def _choose_stand_ins(
    translations: dict[str, list[_Translation]], spellings: dict[str, str]
) -> list[str]:
    """Return the most frequent words that have one sure translation and are probably nouns.

    Those are names and loanwords: words that are copied, or whose translation is capitalised.
    Those that are in lower case themselves come last.
    """
    counts = {}
    for key, (best, *others) in translations.items():
        is_noun = word_key(best.spelling) == key or best.spelling[0].isupper()
        is_sure = best.probability >= MIN_STAND_IN_PROBABILITY and not others
        if is_noun and is_sure and len(best.spelling) > 3 and best.count >= MIN_STAND_IN_COUNT:
            counts[spellings[key]] = best.count
    return sorted(counts, key=lambda word: (word.islower(), -counts[word]))[:MAX_STAND_INS]


def _number_statistics(pairs: Sequence[Pair]) -> dict[str, Any]:
    """Return the profile's fields that say how numbers are translated."""
    counts: Counter[str] = Counter()
    copy_counts: Counter[str] = Counter()
    separators: dict[str, Counter[str]] = defaultdict(Counter)
    for source, target in pairs:
        for number in NUMBER.finditer(source):
            target_numbers = {word_key(text): text for text in NUMBER.findall(target)}
            copy = target_numbers.get(word_key(number[0]))
            counts.update(number_contexts(number))
            if copy:
                copy_counts.update(number_contexts(number))
                for role, pattern in SEPARATOR_ROLES.items():
                    match = pattern.fullmatch(copy)
                    if match:
                        separators[role][match["separator"]] += 1
    rewritten = [
        context
        for context, count in counts.items()
        if count - copy_counts[context] >= max((1 - MIN_COPY_RATE) * count, MIN_NUMBER_EVIDENCE)
    ]
    teaches_copying = sum(map(is_number, copy_counts)) >= MIN_DISTINCT_NUMBERS
    return {
        "teaches_copying": teaches_copying,
        "rewritten": rewritten,
        "separators": {
            role: marks.most_common(1)[0][0]
            for role, marks in separators.items()
            if marks.total() >= MIN_NUMBER_EVIDENCE
        },
    }


def _punctuation_statistics(sources: Sequence[str]) -> dict[str, Any]:
    """Return the profile's fields that say how the sources end."""
    matches = (SENTENCE_ENDING.search(source[-2:]) for source in sources)
    endings = Counter(match[0] for match in matches if match)
    is_punctuated = endings.total() >= MIN_PUNCTUATED_SHARE * len(sources)
    num_headings = sum(source[-1:].isalnum() for source in sources)
    full_stops = [ending for ending, _ in endings.most_common() if ending[-1] not in "!?！？"]
    return {
        "full_stop": full_stops[0] if is_punctuated and full_stops else "",
        "has_headings": num_headings >= MIN_SHARE_TO_LEARN * len(sources),
    }


def _max_joined_length(sources: Sequence[str], language: str) -> int:
    """Return the sources' upper quartile in length if many have several sentences, or else 0.

    Longer inputs are translated better sentence by sentence, even if the corpus has some.
    """
    num_joined = sum(len(split_sentences(source, language)) > 1 for source in sources)
    if num_joined < MIN_SHARE_TO_LEARN * len(sources):
        return 0
    return int(np.quantile([len(source) for source in sources], 0.75))
