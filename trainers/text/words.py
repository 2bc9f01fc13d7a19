"""The definition of a word, in any script, that corpus statistics and word alignment share."""

import re
import unicodedata

HAN = "\u3005\u3400-\u9fff"
HIRAGANA = "\u3041-\u309f"
KATAKANA = "\u30a1-\u30fa\u30fc-\u30ff"
COMBINING_MARKS = "".join(
    character for character in map(chr, range(0x2000)) if unicodedata.category(character)[0] == "M"
)
"""Accents and Indic vowel signs, which `re` does not count as parts of a word."""

LETTER = re.compile(r"[^\W\d_]")
NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
ALPHABETIC_WORD = re.compile(rf"(?:[^\W\d_{HAN}{HIRAGANA}{KATAKANA}][{COMBINING_MARKS}]*)+")
WORD = re.compile(
    rf"{ALPHABETIC_WORD.pattern}|{NUMBER.pattern}|[{HAN}]{{1,2}}|[{HIRAGANA}]+|[{KATAKANA}]+"
)
"""A word or a number. Chinese and Japanese are cut where the script changes, and into bigrams."""
CJK_CHARACTER = re.compile("[\u3001-\u9fff\uff01-\uff9f]")
"""A character of Chinese or Japanese, next to which no space is written."""


def is_number(word: str) -> bool:
    return word[0].isdecimal()


def is_spaced_word(text: str) -> bool:
    """Return whether text is letters or digits of a script that is written with spaces."""
    return text.isalnum() and not CJK_CHARACTER.match(text)


def word_key(word: str) -> str:
    """Return the form in which words are compared: without case, or a number's separators."""
    return re.sub("[.,:]", "", word) if word[:1].isdecimal() else word.casefold()


def capitalise(word: str) -> str:
    """Capitalise a lower-case word. One that has a capital, such as `iPhone`, is unchanged."""
    return word[:1].title() + word[1:] if word.islower() else word
