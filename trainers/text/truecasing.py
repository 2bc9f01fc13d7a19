"""Truecasing: giving the words of an input the case that they have in the training corpus."""

import re
from collections.abc import Callable

from trainers.text.profile import CorpusProfile
from trainers.text.words import ALPHABETIC_WORD, LETTER, capitalise, word_key

MIN_TITLE_SHARE = 0.6
"""The least share of capitalised words in title case, which leaves short words in lower case."""
MIN_LONG_WORD_LENGTH = 4
MAX_FUNCTION_WORD_ID = 800
"""BPE numbers its pieces by frequency, so a word with a lower id is rarely a noun."""
SENTENCE_INITIAL_WORD = re.compile(rf"(?:^|(?<=[.!?] ))\W{{0,8}}{ALPHABETIC_WORD.pattern}")
WORD_WITHOUT_DIGITS = re.compile(rf"(?<!\w)(?>{ALPHABETIC_WORD.pattern})(?!\d)")
TWO_CAPITALS = re.compile(r"[^\W\d_a-zß-öø-ÿ]{2}")


def is_upper_case(text: str) -> bool:
    """Return whether text is in capitals. An acronym in a script without case does not count."""
    if not text.replace("ß", "").isupper():
        return False
    num_capitals = sum(map(str.isupper, text))
    return num_capitals > max(len(LETTER.findall(text)) / 2, 1)


class Truecaser:
    """Restores each word's most frequent training spelling in upper-, title- and lower-case text.

    A word that the profile lacks gets the spelling that `encode` turns into the fewest tokens.
    """

    def __init__(self, profile: CorpusProfile, encode: Callable[[str], list[int]]) -> None:
        self._spellings = spellings = profile.spellings
        self._capitalises_nouns = profile.language in ("de", "lb")
        self._encode = encode
        if spellings:
            self._is_corpus_cased = any(word != word.lower() for word in spellings.values())
        else:  # the Latin, Cyrillic and Greek A
            self._is_corpus_cased = any(len(encode(capital)) == 1 for capital in "AАΑ")

    def __call__(self, text: str) -> str:
        """Return the text as the training corpus would have it. Ordinary text is unchanged."""
        if not self._is_corpus_cased:
            return text.lower()
        if is_upper_case(text) or _is_lower_case(text):
            return self._respell(text, self._spelling)
        if _is_title_case(text):
            return self._respell(text, self._spelling_in_title)
        if TWO_CAPITALS.search(text):
            return ALPHABETIC_WORD.sub(lambda word: self._without_emphasis(word[0]), text)
        return text

    def is_known(self, word: str) -> bool:
        """Return whether the training corpus has the word, in any case."""
        return word_key(word) in self._spellings or len(self._encode(self._spelling(word))) == 1

    def _respell(self, text: str, spelling: Callable[[str], str]) -> str:
        """Apply `spelling` to each word, and capitalise the first word of each sentence."""
        text = WORD_WITHOUT_DIGITS.sub(lambda word: spelling(word[0]), text)
        return SENTENCE_INITIAL_WORD.sub(
            lambda start: ALPHABETIC_WORD.sub(lambda word: capitalise(word[0]), start[0]), text
        )

    def _spelling(self, word: str) -> str:
        """Return the likeliest spelling of a word whose case says nothing."""
        known_spelling = self._spellings.get(word_key(word))
        if known_spelling:
            return known_spelling
        lower = word.lower()
        variants = [lower, lower.replace("ss", "ß")] if word.isupper() else [lower]
        capitalised = [capitalise(variant) for variant in variants]
        tokens = self._encode(lower)
        is_function_word = len(tokens) == 1 and tokens[0] <= MAX_FUNCTION_WORD_ID
        is_probably_noun = self._capitalises_nouns and not is_function_word
        by_preference = [*capitalised, *variants] if is_probably_noun else [*variants, *capitalised]
        return min(*by_preference, word, key=lambda spelling: len(self._encode(spelling)))

    def _spelling_in_title(self, word: str) -> str:
        """Respell a word of a title. Acronyms and names such as `McCoy` keep their case."""
        return self._spelling(word) if word.istitle() else self._without_emphasis(word)

    def _without_emphasis(self, word: str) -> str:
        """Respell a known word that is in capitals. A short one is likelier an acronym."""
        is_emphasised = len(word) >= MIN_LONG_WORD_LENGTH and word.isupper() and self.is_known(word)
        return self._spelling(word) if is_emphasised else word


def _is_lower_case(text: str) -> bool:
    return text.islower() and 2 * sum(map(str.islower, text)) > len(LETTER.findall(text))


def _is_title_case(text: str) -> bool:
    words = [word for word in text.split() if word[0].isalpha()]
    uncapitalised = [word for word in words if not word[0].isupper()]
    if len(words) < 2 or len(uncapitalised) > (1 - MIN_TITLE_SHARE) * len(words):
        return False
    return all(len(word) < MIN_LONG_WORD_LENGTH for word in uncapitalised)
