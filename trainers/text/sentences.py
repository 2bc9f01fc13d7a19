"""Sentence splitting of a line whose spans are masked, and joining of the translations."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

import sentencex

from trainers.text.spans import CLOSING_MARK, OPENING_MARK, PLACEHOLDER_MARK, SYMBOL_MARK
from trainers.text.words import CJK_CHARACTER

TERMINATORS = ".!?\u2026\u037e\u0589\u061f\u06d4\u0964\u0965\u104b\u1362\u17d4。！？"
INNER_TERMINATOR = re.compile(f"[{TERMINATORS}].", re.DOTALL)
SENTENCE_START = re.compile(rf"(?<=[{TERMINATORS}])\W{{0,4}} \W{{0,4}}\w")
MARKS_AS_TEXT = str.maketrans(
    {PLACEHOLDER_MARK: "X", SYMBOL_MARK: " ", OPENING_MARK: " ", CLOSING_MARK: " "}
)
ORDINAL_LANGUAGES = "bs cs da de et eu fi fo hr hu is lb lv nb nn no pl sk sl sr tr".split()  # noqa: SIM905
"""The languages that write an ordinal number with a full stop."""
ORDINAL_END = re.compile(r"(?<![\d.,:])\d{1,3}\. +$")
BRACKETED_END = re.compile("[」』）]$")
ENGLISH_QUOTATION_END = re.compile("[!?][\"'’”] +$")
"""The end of a quotation after which a capital need not begin a sentence: `"Stop!" Tom said.`"""
OPENING_QUOTES = tuple("\"'‘“„«»「『（")
BREAK_PATTERNS = (
    re.compile(rf"[{TERMINATORS}] |[。！？]"),
    re.compile(r"[,;:\u060c\u2013\u2014] |[\u3001\uff0c\uff1b]"),
    re.compile(" "),
)
"""The points at which an over-long sentence is split, best first."""


def split_sentences(text: str, language: str, max_joined_length: int = 0) -> list[str]:
    """Split normalised text into sentences, but keep up to `max_joined_length` characters together.

    No cut is made inside quotations or brackets, or after an abbreviation or an ordinal number.
    """
    if len(text) <= max_joined_length or not INNER_TERMINATOR.search(text):
        return [text]
    cuts = [0]
    previous_end = 0
    for end in (*_sentence_boundaries(text, language), len(text)):
        if end - cuts[-1] > max_joined_length and previous_end > cuts[-1]:
            cuts.append(previous_end)
        previous_end = end
    return [text[start:end].strip() for start, end in zip(cuts, [*cuts[1:], None], strict=True)]


def join_sentences(translations: Iterable[str]) -> str:
    """Join sentences with spaces, except after Chinese or Japanese text, which uses none."""
    parts: list[str] = []
    for translation in filter(None, translations):
        needs_space = parts and not CJK_CHARACTER.match(parts[-1].rstrip("”’")[-1:])
        parts += [" ", translation] if needs_space else [translation]
    return "".join(parts)


def halve_sentence(text: str) -> list[str]:
    """Split text at the best break in its middle half, or else at its middle."""
    cut = middle = len(text) // 2
    margin = len(text) // 4
    for pattern in BREAK_PATTERNS:
        breaks = [match.end() for match in pattern.finditer(text, margin, len(text) - margin - 1)]
        if breaks:
            cut = min(breaks, key=lambda index: abs(index - middle))
            break
    return [half for half in (text[:cut].strip(), text[cut:].strip()) if half]


def _sentence_boundaries(text: str, language: str) -> Iterator[int]:
    """Yield the index at which each sentence after the first begins."""
    sentences = sentencex.segment(language, _text_for_segmenter(text))
    for index in accumulate(map(len, sentences[:-1])):
        before = text[max(index - 8, 0) : index]
        is_inside_word = before[-1:] == "." and text[index : index + 1].isalnum()
        is_ordinal = (not language or language in ORDINAL_LANGUAGES) and ORDINAL_END.search(before)
        quotation_end = ENGLISH_QUOTATION_END if language == "en" else BRACKETED_END
        is_continued = quotation_end.search(before) and not text.startswith(OPENING_QUOTES, index)
        if not (is_inside_word or is_ordinal or is_continued):
            yield index - (len(before) - len(before.rstrip(OPENING_MARK)))


def _text_for_segmenter(text: str) -> str:
    """Return text of the same length in which sentencex can see where sentences may begin.

    It never cuts before a digit or a lower-case letter, so those become capitals: a digit always,
    and a letter if the text has no capitals.
    """
    is_lower_case = text.islower()

    def capitalise_start(start: re.Match[str]) -> str:
        first = start[0][-1]
        if first.isdecimal() or (is_lower_case and first.islower()):
            return start[0][:-1] + ("X" if first.isdecimal() else first.upper()[0])
        return start[0]

    return SENTENCE_START.sub(capitalise_start, text.translate(MARKS_AS_TEXT))
