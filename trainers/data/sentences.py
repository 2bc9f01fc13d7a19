"""Normalisation and sentence splitting of input lines, and joining of their translations.

A converted model's script holds a copy of this file, so it imports only the standard library.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator

INVISIBLE = re.compile(
    "[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
    # The joiners stay unless they follow a Latin letter: Persian and Sinhala spell with them.
    "|(?<=[\0-\u024f])[\u200c\u200d]+"
)
LOOKALIKES = {0x2010: "-", 0x2011: "-"} | {
    ligature: unicodedata.normalize("NFKC", chr(ligature)) for ligature in range(0xFB00, 0xFB07)
}
CLOSING_PUNCTUATION = "\"'\u2019\u201c\u201d\u00ab\u00bb)\\]\u300d\u300f\uff09"
SENTENCE_END = re.compile(
    rf"[.!?\u2026\u0589\u061f\u06d4\u0964\u0965\u104b\u1362\u17d4][{CLOSING_PUNCTUATION}]*"
    r"(?: \u00bb(?= ))? "
    r"|[\u3002\uff01\uff1f][\u201d\u300d\u300f\uff09]*(?![\u3002\uff01\uff1f\u201d\u300d\u300f]) ?"
)
ABBREVIATION = re.compile(
    r"(?:^|[^\w'\u2019-])(?:\d{1,2}|[^\W\d]|[ivx]{2,4}|abb|abs|approx|av|bsp|bzw|ca|capt|cf|col"
    r"|dr|dra|evtl|fig|fr|gen|ggf|gov|hr|inkl|jr|lt|mio|mlle|mme|mr|mrd|mrs|ms|mt|nr|pp|prof|rev"
    r"|sgt|sog|sr|sra|st|str|vgl|vol|vs|zzgl) ?$",
    re.IGNORECASE,
)
"""A word whose full stop ends no sentence: an ordinal, an initial, or a common abbreviation."""
FIRST_LETTER = re.compile(r"[^\w,;]{0,4}(\w)")
BREAK_PATTERNS = re.compile(r"[,;:\u060c\u2013\u2014] |[\u3001\uff0c\uff1b]"), re.compile(" ")
"""The points at which an over-long sentence is split, best first: clause punctuation, a space."""

Encode = Callable[[str], list[int]]


def normalise_text(text: str) -> str:
    """Apply NFC, drop invisible characters, and unify look-alikes and whitespace."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", INVISIBLE.sub("", text).translate(LOOKALIKES))
    return " ".join(text.split())


def split_sentences(line: str) -> Iterator[str]:
    """Yield the sentences of a line that has been through `normalise_text`."""
    start = 0
    has_capitals = line != line.lower()
    for boundary in SENTENCE_END.finditer(line):
        next_letter = FIRST_LETTER.match(line, boundary.end())
        if not next_letter:
            continue
        if has_capitals and next_letter[1].islower() and boundary[0].endswith(" "):
            continue
        word_end = boundary.start()
        if boundary[0] != ". " or not ABBREVIATION.search(line, max(word_end - 9, 0), word_end):
            yield line[start : boundary.end()].rstrip()
            start = boundary.end()
    if line:
        yield line[start:]


def split_and_encode(line: str, encode: Encode, max_tokens: int) -> list[list[int]]:
    """Return the token ids of each sentence of a line, splitting any that exceeds `max_tokens`."""
    sentences = split_sentences(normalise_text(line))
    return [part for text in sentences for part in _encode_in_parts(text, encode, max_tokens)]


def join_sentences(translations: Iterable[str]) -> str:
    """Join sentences with spaces, except after Chinese or Japanese text, which uses none."""
    parts: list[str] = []
    for translation in filter(None, translations):
        needs_space = parts and not re.match("[\u3001-\u9fff\uff01-\uff9f]", parts[-1][-1])
        parts += [" ", translation] if needs_space else [translation]
    return "".join(parts)


def _encode_in_parts(text: str, encode: Encode, max_tokens: int) -> list[list[int]]:
    """Encode a sentence, halving it recursively until each part has at most `max_tokens`."""
    # A vocabulary that was trained on decomposed accents encodes NFD in fewer tokens.
    spellings = dict.fromkeys((text, unicodedata.normalize("NFD", text)))
    tokens = min(map(encode, spellings), key=len)
    if len(tokens) <= max_tokens or len(text) == 1:
        return [tokens[:max_tokens]]
    cut = _find_break(text)
    halves = filter(None, (text[:cut].strip(), text[cut:].strip()))
    return [part for half in halves for part in _encode_in_parts(half, encode, max_tokens)]


def _find_break(text: str) -> int:
    """Return the index of the best break in the text's middle half, or else of its middle."""
    middle = len(text) // 2
    margin = len(text) // 4
    for pattern in BREAK_PATTERNS:
        breaks = [match.end() for match in pattern.finditer(text, margin, len(text) - margin - 1)]
        if breaks:
            return min(breaks, key=lambda index: abs(index - middle))
    return middle
