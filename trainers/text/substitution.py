"""Taking the spans and numbers out of a sentence, so that the model reads only what it knows.

A span that is part of the grammar is replaced with a stand-in: a word whose translation is sure,
and so can be found in the output. Other spans are removed.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from trainers.text.numbers import convert_separators, number_contexts
from trainers.text.placement import Span
from trainers.text.profile import CorpusProfile
from trainers.text.spans import ANY_MARK, PLACEHOLDER_MARK
from trainers.text.words import CJK_CHARACTER, NUMBER, WORD, is_spaced_word, word_key

NON_LATIN_LETTER = r"[^\W\d\0-\u036f\u1e00-\u1eff]"
MAY_HAVE_SPANS = re.compile(rf"{ANY_MARK.pattern}|\d|[A-Z]{{2}}|{NON_LATIN_LETTER}")
MARK_OR_NUMBER = re.compile(f"{ANY_MARK.pattern}|{NUMBER.pattern}")
MARK_OR_CODE = re.compile(
    rf"{ANY_MARK.pattern}|[$€£¥]?\d+(?:[.,:/–-]\d+)*(?: ?[%$€£¥]|\.(?= \w))?"
    r"|(?P<acronym>\b[A-Z]{2,6}\b)|\b[A-Za-z]{1,8}\d[A-Za-z\d]*(?:\.\d+)*\b"
)
"""A mark, or what a model would have to copy: an amount, date, ordinal, acronym or model number."""
MARK_OR_CODE_OR_NON_LATIN = re.compile(
    rf"{MARK_OR_CODE.pattern}|{NON_LATIN_LETTER}+(?: {NON_LATIN_LETTER}+)*"
)
ONLY_MARKS_BEFORE_PUNCTUATION = re.compile(rf"(?:{ANY_MARK.pattern})*[.,;:!?]")


class SpanSubstituter:
    """Turns a masked sentence into the model's source text and the spans to restore.

    `is_known` says whether the training corpus has a word.
    """

    def __init__(self, profile: CorpusProfile, is_known: Callable[[str], bool]) -> None:
        self._profile = profile
        self._is_known = is_known
        self._rewritten = frozenset(profile.rewritten)
        if profile.teaches_copying:
            self._pattern = MARK_OR_NUMBER
        else:
            is_latin = not re.search(NON_LATIN_LETTER, "".join(islice(profile.spellings, 100)))
            self._pattern = MARK_OR_CODE_OR_NON_LATIN if is_latin else MARK_OR_CODE

    def __call__(self, sentence: str, span_texts: Iterator[str]) -> tuple[str, list[Span]]:
        """Return the source and its spans. This takes one of `span_texts` for each mark."""
        if not MAY_HAVE_SPANS.search(sentence):
            return sentence, []
        stand_ins = self._unused_stand_ins(sentence)
        source = ""
        spans = []
        offset = 0
        for match in self._pattern.finditer(sentence):
            is_known_acronym = match.lastgroup == "acronym" and self._is_known(match[0])
            if is_known_acronym or sentence.endswith("&#", 0, match.start()):
                continue
            source = _append(source, sentence[offset : match.start()])
            offset = match.end()
            mark = match[0] if ANY_MARK.match(match[0]) else ""
            is_optional = not mark and self._is_rewritten(match)
            is_kept = not mark and (is_optional or self._profile.teaches_copying)
            if is_kept:
                substitute = match[0]
            else:
                substitute = next(stand_ins, "") if mark in ("", PLACEHOLDER_MARK) else ""
            is_stand_in = bool(substitute) and not is_kept
            if is_stand_in and is_spaced_word(source[-1:]):
                source += " "
            elif not substitute and ONLY_MARKS_BEFORE_PUNCTUATION.match(sentence, offset):
                source = source.rstrip()
            spans.append(
                Span(
                    next(span_texts) if mark else self._in_target_format(match[0]),
                    start=len(source),
                    end=len(source) + len(substitute),
                    mark=mark,
                    space_before=_is_set_off(sentence[match.start() - 1 : match.start()], mark),
                    space_after=_is_set_off(sentence[offset : offset + 1], mark),
                    is_optional=is_optional,
                )
            )
            source += substitute
            if is_stand_in and is_spaced_word(sentence[offset : offset + 1]):
                source += " "
        return _append(source, sentence[offset:]).rstrip(), spans

    def _unused_stand_ins(self, sentence: str) -> Iterator[str]:
        """Yield the stand-ins that cannot be confused with a word of the sentence."""
        lexicon = self._profile.lexicon
        keys = {word_key(word) for word in WORD.findall(sentence)}
        keys |= {word_key(translation) for key in keys for translation in lexicon.get(key, ())}
        for stand_in in self._profile.stand_ins:
            stems = [word_key(word) for word in (stand_in, *lexicon[word_key(stand_in)])]
            if not any(stem in key for key in keys for stem in stems):
                yield stand_in

    def _is_rewritten(self, number: re.Match[str]) -> bool:
        """Return whether the corpus often rewrites this number, or numbers before the next word."""
        is_plain = NUMBER.fullmatch(number[0])
        return bool(is_plain) and not self._rewritten.isdisjoint(number_contexts(number))

    def _in_target_format(self, text: str) -> str:
        if text[0].isalpha():
            return text
        separators = self._profile.separators
        return NUMBER.sub(lambda number: convert_separators(number[0], separators), text)


def _is_set_off(neighbour: str, mark: str) -> bool:
    """Return whether a span needs a space on the side of this neighbouring character.

    Chinese and Japanese write a number or placeholder without one, but their translations may not.
    """
    is_word = mark in ("", PLACEHOLDER_MARK)
    return neighbour == " " or (is_word and (not neighbour or bool(CJK_CHARACTER.match(neighbour))))


def _append(source: str, text: str) -> str:
    """Append text to a source, without the double space that a removed span would leave."""
    return source + text.lstrip() if source[-1:] in ("", " ") else source + text
