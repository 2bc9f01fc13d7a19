"""The ways in which a translation may rightly change a number."""

import re
from collections.abc import Mapping

from trainers.text.words import HAN, WORD, is_number, word_key

SEPARATOR_ROLES = {
    "thousands": re.compile(r"[1-9]\d{0,2}(?P<separator>[.,])\d{3}(?:(?P=separator)\d{3})*"),
    "decimal": re.compile(r"\d+(?P<separator>[.,])(?:\d{1,2}|\d{4,})"),
}
"""The numbers in which a separator has each role: 1,5 in German is 1.5 in English."""
FOLLOWING_WORD = re.compile(rf" ?([{HAN}]|{WORD.pattern})")


def number_contexts(number: re.Match[str]) -> list[str]:
    """Return what predicts whether a number is rewritten: its value, and any next word.

    That word is often a unit, as in `3万` or `10月`, which become 30,000 and October.
    """
    following = FOLLOWING_WORD.match(number.string, number.end())
    contexts = [word_key(number[0])]
    if following and not is_number(following[1]):
        contexts.append(word_key(following[1]))
    return contexts


def convert_separators(number: str, separators: Mapping[str, str]) -> str:
    """Write a number with the target's separators. One such as a date or a version is unchanged."""
    for role, separator in separators.items():
        match = SEPARATOR_ROLES[role].fullmatch(number)
        if match:
            return number.replace(match["separator"], separator)
    return number
