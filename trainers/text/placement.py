"""Putting copied spans and numbers into a translation, at the words that they belong with."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from trainers.text.spans import CLOSING_MARK, OPENING_MARK, POSITIONAL_PLACEHOLDER
from trainers.text.words import CJK_CHARACTER, WORD, is_number, is_spaced_word, word_key

MIN_STEM_LENGTH = 4
"""The length from which a word also matches its inflections, which begin with it."""
MAX_ENDING_LENGTH = 3
SPACE_FOLLOWS = re.compile(rf"(?!{CJK_CHARACTER.pattern})[^\s(\[„“]")
"""A character after which a space may be written."""


@dataclass(frozen=True)
class Span:
    """Text that must appear in a translation, and where the model's input had it.

    `start` and `end` delimit what the model read in its place: a stand-in word, the number itself,
    or nothing.
    """

    text: str
    start: int
    end: int
    mark: str = ""
    """The mark that masked it; empty for a number or an acronym."""
    space_before: bool = True
    space_after: bool = True
    is_optional: bool = False
    """Whether it is a number that the model may rightly have rewritten."""


@dataclass(frozen=True)
class Edit:
    """The replacement of a range of the translation, which may be empty, with a span."""

    start: int
    end: int
    span: Span


class Alignment:
    """Links from a source's words to a translation's, by equal spelling or through a lexicon."""

    def __init__(self, source: str, translation: str, lexicon: Mapping[str, list[str]]) -> None:
        self.source = source
        self.translation = translation
        self.source_words = list(WORD.finditer(source))
        self.target_words = list(WORD.finditer(translation))
        self.links: dict[int, int] = {}
        """The target word's index for each linked source word's."""
        self._lexicon = lexicon
        self._target_keys = [word_key(word[0]) for word in self.target_words]
        self._source_starts = [word.start() for word in self.source_words]

    def num_words_before(self, offset: int) -> int:
        """Return the number of source words that begin before a character offset."""
        return bisect_left(self._source_starts, offset)

    def matches(self, source_index: int) -> list[int]:
        """Return the unlinked target words that may translate a source word, nearest first."""
        key = word_key(self.source_words[source_index][0])
        candidates = [key] if is_number(key) else [key, *map(word_key, self._lexicon.get(key, ()))]
        return self._nearest_unlinked(
            source_index,
            [
                index
                for index, target_key in enumerate(self._target_keys)
                if any(_is_form_of(target_key, candidate) for candidate in candidates)
            ],
        )

    def spurious_numbers(self, source_index: int) -> list[int]:
        """Return the unlinked target numbers that the source lacks, nearest first."""
        source_keys = {word_key(word[0]) for word in self.source_words}
        keys = enumerate(self._target_keys)
        indices = [index for index, key in keys if is_number(key) and key not in source_keys]
        return self._nearest_unlinked(source_index, indices)

    def link(self, source_index: int) -> None:
        """Link a source word to its nearest match, unless it is linked or has none."""
        if source_index not in self.links:
            for target_index in self.matches(source_index)[:1]:
                self.links[source_index] = target_index

    def gap_for(self, source_gap: int, prefers_next: bool) -> int:
        """Return the gap between target words that best corresponds to one between source words.

        Gap i comes before word i. It stays with a linked neighbour, and is otherwise interpolated.
        """
        if source_gap == 0:
            return 0
        if source_gap == len(self.source_words):
            return len(self.target_words)
        previous = max((index for index in self.links if index < source_gap), default=-1)
        following = min(
            (index for index in self.links if index >= source_gap), default=len(self.source_words)
        )
        left = self.links.get(previous, -1) + 1
        right = self.links.get(following, len(self.target_words))
        if following == source_gap and (prefers_next or previous < source_gap - 1):
            return right
        share = (source_gap - previous - 1) / max(following - previous - 1, 1)
        return left + round(share * max(right - left, 0))

    def _nearest_unlinked(self, source_index: int, target_indices: list[int]) -> list[int]:
        expected = source_index * len(self.target_words) / len(self.source_words)
        unlinked = set(target_indices) - set(self.links.values())
        return sorted(unlinked, key=lambda index: (abs(index - expected), index))


def restore_spans(
    source: str, spans: Sequence[Span], translation: str, lexicon: Mapping[str, list[str]]
) -> str:
    """Return the translation of `source` with each of the spans in it.

    A span replaces the translation of its stand-in, or a wrong number. Failing that, it is inserted
    at its likeliest place. Tags keep their nesting.
    """
    alignment = Alignment(source, translation, lexicon)
    edits, missing = _replace_words(alignment, spans)
    if missing:
        for source_index in range(len(alignment.source_words)):
            alignment.link(source_index)
        tags = [span for span in missing if span.mark in (OPENING_MARK, CLOSING_MARK)]
        insertions = _place_tags(alignment, tags)
        insertions += [_insertion(alignment, span) for span in missing if span not in tags]
        edits += insertions
    order = {id(span): rank for rank, span in enumerate(spans)}
    edits.sort(key=lambda edit: (edit.start, edit.end, order.get(id(edit.span), 0)))
    return _apply_edits(translation, _in_positional_order(edits, spans))


def _is_form_of(word: str, stem: str) -> bool:
    if len(stem) < MIN_STEM_LENGTH or is_number(stem):
        return word == stem
    return word.startswith(stem) and len(word) <= len(stem) + MAX_ENDING_LENGTH


def _replace_words(alignment: Alignment, spans: Sequence[Span]) -> tuple[list[Edit], list[Span]]:
    """Find what the model made of each stand-in and number. Return edits, and the other spans."""
    for span in spans:
        if span.end > span.start:
            alignment.link(alignment.num_words_before(span.start))
    edits = []
    missing = []
    for span in spans:
        index = alignment.num_words_before(span.start)
        model_input = alignment.source[span.start : span.end]
        if not model_input:
            missing.append(span)
        elif not is_number(model_input):
            if index not in alignment.links:
                missing.append(span)
                continue
            edits.append(Edit(*alignment.target_words[alignment.links[index]].span(), span))
            for repeat in alignment.matches(index):
                edits.append(Edit(*alignment.target_words[repeat].span(), replace(span, text="")))
        elif index not in alignment.links:
            wrong_numbers = [
                target_index
                for target_index in alignment.spurious_numbers(index)
                if not span.is_optional
                or len(alignment.target_words[target_index][0]) == len(model_input)
            ]
            if wrong_numbers:
                alignment.links[index] = wrong_numbers[0]
                edits.append(Edit(*alignment.target_words[wrong_numbers[0]].span(), span))
            elif not span.is_optional:
                missing.append(span)
    return edits, missing


def _insertion(alignment: Alignment, span: Span) -> Edit:
    """Return the insertion of a span at the place that corresponds to its place in the source."""
    words = alignment.target_words
    prefers_next = span.mark == OPENING_MARK or (span.space_before and not span.space_after)
    if not alignment.source[: span.start].strip():
        offset = 0
    elif not alignment.source[span.end :].strip():
        offset = len(alignment.translation)
    else:
        source_gap = alignment.num_words_before(span.start)
        if source_gap == len(alignment.source_words) - 1 and span.end > span.start:
            source_gap += 1  # its own stand-in is the last word
        gap = alignment.gap_for(source_gap, prefers_next)
        if gap < len(words) and (prefers_next or gap == 0):
            offset = words[gap].start()
        else:
            offset = words[gap - 1].end() if words else 0
    return Edit(offset, offset, span)


def _place_tags(alignment: Alignment, tags: Sequence[Span]) -> list[Edit]:
    """Put each pair of tags around the translation of its words, or else keep the tags in order."""
    edits = [_insertion(alignment, tag) for tag in tags]
    pairs = _tag_pairs(tags)
    for opening, closing in pairs:
        first = alignment.num_words_before(tags[opening].start)
        end = alignment.num_words_before(tags[closing].start)
        linked = [alignment.links[index] for index in range(first, end) if index in alignment.links]
        if not linked or end - first == len(alignment.source_words):
            continue
        start_offset = alignment.target_words[min(linked)].start()
        end_offset = alignment.target_words[max(linked)].end()
        if first in alignment.links or start_offset < edits[opening].start:
            edits[opening] = Edit(start_offset, start_offset, tags[opening])
        encloses_end = not alignment.source[tags[closing].start :].strip()
        if (end - 1 in alignment.links and not encloses_end) or end_offset > edits[closing].start:
            edits[closing] = Edit(end_offset, end_offset, tags[closing])
    order = sorted(range(len(tags)), key=lambda index: edits[index].start)
    new_pairs = {(order[a], order[b]) for a, b in _tag_pairs([tags[index] for index in order])}
    unpaired = [index for index in order if not any(index in pair for pair in pairs)]
    if new_pairs == set(pairs) and unpaired == sorted(unpaired):
        return edits
    offsets = sorted(edit.start for edit in edits)
    return [Edit(offset, offset, tag) for offset, tag in zip(offsets, tags, strict=True)]


def _tag_pairs(tags: Sequence[Span]) -> list[tuple[int, int]]:
    """Return the indices of each opening tag and the closing tag that balances it."""
    pairs = []
    open_tags = []
    for index, tag in enumerate(tags):
        if tag.mark == OPENING_MARK:
            open_tags.append(index)
        elif open_tags:
            pairs.append((open_tags.pop(), index))
    return pairs


def _in_positional_order(edits: list[Edit], spans: Sequence[Span]) -> list[Edit]:
    """Give placeholders such as `%s` and `%d` their source order, which their arguments have."""
    in_order = (span for span in spans if POSITIONAL_PLACEHOLDER.fullmatch(span.text))
    return [
        replace(edit, span=next(in_order))
        if POSITIONAL_PLACEHOLDER.fullmatch(edit.span.text)
        else edit
        for edit in edits
    ]


def _apply_edits(translation: str, edits: Sequence[Edit]) -> str:
    """Apply sorted edits, and set each span off by spaces as it was in the source."""
    result = ""
    offset = 0
    previous = None
    for edit in edits:
        span = edit.span
        text_before = translation[offset : edit.start]
        offset = max(offset, edit.end)
        if text_before:
            result = _append_after_span(result, previous, text_before)
            previous = None
        if not span.text:
            result = result.rstrip()
            continue
        wants_space = span.space_before or (previous and previous.space_after)
        if wants_space and span.mark != CLOSING_MARK and SPACE_FOLLOWS.search(result[-1:]):
            result += "" if previous and previous.mark == OPENING_MARK else " "
        result += span.text
        previous = span
    return _append_after_span(result, previous, translation[offset:]).strip()


def _append_after_span(result: str, span: Span | None, text: str) -> str:
    """Append text to a result that ends with `span`, if any, with a space if it needs one."""
    needs_space = span and span.space_after and span.mark != OPENING_MARK
    return f"{result} {text}" if needs_space and is_spaced_word(text[:1]) else result + text
