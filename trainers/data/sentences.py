"""From a line as people write it to the sentences that a model was trained on, and back.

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
CLOSING = "\"'\u2019\u201c\u201d\u00ab\u00bb)\\]\u300d\u300f\uff09"
SENTENCE_END = re.compile(
    rf"[.!?\u2026\u0589\u061f\u06d4\u0964\u0965\u104b\u1362\u17d4][{CLOSING}]*(?: \u00bb(?= ))? "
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
PAUSES = re.compile(r"[,;:\u060c\u2013\u2014] |[\u3001\uff0c\uff1b]"), re.compile(" ")

Encode = Callable[[str], list[int]]


def normalise_text(text: str) -> str:
    """One spelling for all the texts that look the same."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", INVISIBLE.sub("", text).translate(LOOKALIKES))
    return " ".join(text.split())


def split_sentences(line: str) -> Iterator[str]:
    """The line has been `normalised`."""
    start, has_capitals = 0, line != line.lower()
    for end in SENTENCE_END.finditer(line):
        following, before = FIRST_LETTER.match(line, end.end()), end.start()
        if not following or (has_capitals and following[1].islower() and end[0].endswith(" ")):
            continue
        if end[0] != ". " or not ABBREVIATION.search(line, max(before - 9, 0), before):
            yield line[start : end.end()].rstrip()
            start = end.end()
    if line:
        yield line[start:]


def split_and_encode(line: str, encode: Encode, most: int) -> list[list[int]]:
    """The tokens of each sentence of the line. One of over `most` tokens comes in several parts."""
    return [
        part for one in split_sentences(normalise_text(line)) for part in _fitted(one, encode, most)
    ]


def join_sentences(translations: Iterable[str]) -> str:
    """Chinese and Japanese have no space between sentences."""
    parts: list[str] = []
    for translation in filter(None, translations):
        is_spaced = parts and not re.match("[\u3001-\u9fff\uff01-\uff9f]", parts[-1][-1])
        parts += [" ", translation] if is_spaced else [translation]
    return "".join(parts)


def _fitted(text: str, encode: Encode, most: int) -> list[list[int]]:
    # A vocabulary that was learnt from decomposed accents spells those more briefly.
    spellings = dict.fromkeys((text, unicodedata.normalize("NFD", text)))
    tokens = min(map(encode, spellings), key=len)
    if len(tokens) <= most or len(text) == 1:
        return [tokens[:most]]
    middle, quarter = len(text) // 2, len(text) // 4
    pauses = ([*pause.finditer(text, quarter, len(text) - quarter - 1)] for pause in PAUSES)
    ends = [pause.end() for pause in next(filter(None, pauses), [])]
    cut = min(ends, key=lambda end: abs(end - middle), default=middle)
    halves = filter(None, (text[:cut].strip(), text[cut:].strip()))
    return [part for half in halves for part in _fitted(half, encode, most)]
