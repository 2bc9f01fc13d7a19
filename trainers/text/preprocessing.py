"""Turning a user's line into the model's inputs, and the model's outputs into its translation.

A line is masked, normalised, truecased and split into segments. Each segment is one input of the
model: a sentence, several short ones, or a part of one that is too long.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from trainers.text.normalisation import FULL_WIDTH, fold_widths, normalise_text
from trainers.text.placement import Span, restore_spans
from trainers.text.profile import MAX_SHORT_WORDS, CorpusProfile
from trainers.text.sentences import halve_sentence, join_sentences, split_sentences
from trainers.text.spans import (
    ANY_MARK,
    BLOCK_MARK,
    MOSES_ESCAPES,
    mask_spans,
    unmask,
)
from trainers.text.substitution import SpanSubstituter
from trainers.text.truecasing import Truecaser, is_upper_case
from trainers.text.words import LETTER, WORD, capitalise, word_key

UNK_TOKEN = 1
EOS_TOKEN = 2
MAX_SPANS_PER_SEGMENT = 64
MAX_ACRONYM_LENGTH = 5
UNPUNCTUATED_LANGUAGES = ("th", "lo")
BLOCK_SEPARATOR = re.compile(f"( ?{BLOCK_MARK}[ {BLOCK_MARK}]*)")
FINAL_FULL_STOP = re.compile(r"(?<![.。])(?<!\.\w) ?[.。।]$")
"""A full stop at the end, unless it belongs to an ellipsis or to an abbreviation such as U.S."""


@dataclass
class Segment:
    """One input of the model, and what is needed to finish its translation."""

    tokens: list[int] = field(default_factory=lambda: [EOS_TOKEN])
    """The model's input. It is EOS alone if `fallback` is the translation."""
    fallback: str = ""
    """The translation to use if the model gives no words."""
    source: str = ""
    """The text that the model reads, with stand-ins for spans."""
    spans: Sequence[Span] = ()
    is_heading: bool = False
    is_upper_case: bool = False
    lexicon: Mapping[str, list[str]] = field(default_factory=dict)

    def postprocess(self, translation: str) -> str:
        """Give the model's output the source's case, final punctuation and spans."""
        if self.fallback and not any(map(str.isalnum, translation)):
            translation = self.fallback
        if self.is_heading:
            translation = FINAL_FULL_STOP.sub("", translation)
        if self.is_upper_case:
            translation = translation.upper()
        elif self.source[:1].isupper() and (self.is_heading or translation == self.fallback):
            translation = WORD.sub(lambda word: capitalise(word[0]), translation, count=1)
        if self.spans:
            translation = restore_spans(self.source, self.spans, translation, self.lexicon)
        return translation


@dataclass
class PreprocessedLine:
    """A line as blocks of segments. Each block is followed by a separator, which is copied."""

    blocks: list[list[Segment]]
    separators: list[str]

    @classmethod
    def of(cls, segment: Segment) -> Self:
        """Return a line that has only this segment."""
        return cls([[segment]], [""])

    @property
    def inputs(self) -> list[list[int]]:
        """The token ids of each segment. Those of a segment that needs no model are EOS alone."""
        return [segment.tokens for block in self.blocks for segment in block]

    def postprocess(self, translations: Iterator[str]) -> str:
        """Return the line's translation. This takes one of `translations` for each input."""
        parts = []
        for block, separator in zip(self.blocks, self.separators, strict=True):
            sentences = [segment.postprocess(next(translations)) for segment in block]
            parts += [join_sentences(sentences), separator]
        # Many readers would end a line at a carriage return.
        return "".join(parts).replace("\r", " ").replace("\n", " ")


class Preprocessor:
    """Prepares lines for a model that was trained on the corpus of `profile`.

    `encode` returns a text's token ids without EOS. With it, a segment has at most `max_length`.
    """

    def __init__(
        self, profile: CorpusProfile, encode: Callable[[str], list[int]], max_length: int
    ) -> None:
        self._profile = profile
        self._encode = encode
        self._max_length = max_length
        self._truecase = Truecaser(profile, encode)
        self._known_entities = MOSES_ESCAPES if profile.is_tokenised else ()
        self._substitute_spans = SpanSubstituter(profile, self._truecase.is_known)
        self._is_punctuated = (
            profile.full_stop != "" and profile.language not in UNPUNCTUATED_LANGUAGES
        )
        # A corpus with decomposed accents or full-width digits has them in its vocabulary.
        self._reads_decomposed = any(len(encode(mark)) <= 2 for mark in "\u0301\u0308\u1161\u3099")
        self._reads_full_width = len(encode("１")) <= 2

    def __call__(self, line: str) -> PreprocessedLine:
        masked, span_texts = mask_spans(line.removeprefix("\ufeff"), self._known_entities)
        text = fold_widths(normalise_text(masked))
        if not LETTER.search(text):
            unchanged = line.removeprefix("\ufeff").strip() if text else ""
            return PreprocessedLine.of(Segment(fallback=unchanged))
        spans = iter(span_texts)
        parts = [*BLOCK_SEPARATOR.split(text), ""] if span_texts else [text, ""]
        blocks = []
        separators = []
        for block, separator in zip(parts[::2], parts[1::2], strict=True):
            blocks.append(self._segment_block(block, spans))
            separators.append(separator and unmask(separator, spans))
        return PreprocessedLine(blocks, separators)

    def _segment_block(self, block: str, spans: Iterator[str]) -> list[Segment]:
        """Truecase a run of text without block-level tags, and split it into segments."""
        in_capitals = is_upper_case(block)
        words = WORD.findall(block) if in_capitals else []
        may_be_acronym = len(words) == 1 and len(words[0]) <= MAX_ACRONYM_LENGTH
        if may_be_acronym and not self._truecase.is_known(words[0]):
            return [Segment(fallback=unmask(block, spans))]
        profile = self._profile
        segments = []
        for sentence in split_sentences(
            self._truecase(block), profile.language, profile.max_joined_length
        ):
            span_texts = [next(spans) for _ in ANY_MARK.findall(sentence)]
            segments += self._segments_that_fit(sentence, span_texts)
        for segment in segments:
            segment.is_upper_case = in_capitals and bool(segment.source)
        return segments

    def _segments_that_fit(self, sentence: str, span_texts: list[str]) -> list[Segment]:
        """Return a sentence's segment, after halving it until each part is short enough."""
        if not LETTER.search(sentence):
            return [Segment(fallback=unmask(sentence, iter(span_texts)))]
        if len(span_texts) <= MAX_SPANS_PER_SEGMENT:
            segment = self._segment(sentence, span_texts)
            if len(segment.tokens) <= self._max_length:
                return [segment]
            if len(sentence) == 1:
                tokens = [*segment.tokens[: self._max_length - 1], EOS_TOKEN]
                return [replace(segment, tokens=tokens)]
        segments = []
        for half in halve_sentence(sentence):
            num_spans = len(ANY_MARK.findall(half))
            segments += self._segments_that_fit(half, span_texts[:num_spans])
            span_texts = span_texts[num_spans:]
        return segments

    def _segment(self, sentence: str, span_texts: list[str]) -> Segment:
        profile = self._profile
        source, spans = self._substitute_spans(sentence, iter(span_texts))
        glossed = self._look_up(source)
        segment = Segment(
            fallback=glossed or source,
            source=source,
            spans=spans,
            is_heading=self._is_punctuated and _lacks_final_punctuation(source),
            lexicon=profile.lexicon,
        )
        if not LETTER.search(source) or (glossed and not profile.has_short_sources):
            return segment
        if segment.is_heading and not profile.has_headings:
            source += profile.full_stop or ""
        segment.tokens = [*self._encode_as_trained(source), EOS_TOKEN]
        return segment

    def _look_up(self, source: str) -> str | None:
        """Translate a very short source word by word, if the lexicon has all its words."""
        if source.count(" ") > MAX_SHORT_WORDS:
            return None
        lexicon = self._profile.lexicon
        keys = [word_key(word) for word in WORD.findall(source)]
        if not 0 < len(keys) <= MAX_SHORT_WORDS or not all(key in lexicon for key in keys):
            return None
        return WORD.sub(lambda word: lexicon[word_key(word[0])][0], source)

    def _encode_as_trained(self, text: str) -> list[int]:
        """Encode text in the Unicode form that the vocabulary was trained on: the shortest."""
        spellings = [text]
        if self._reads_decomposed:
            spellings.append(unicodedata.normalize("NFD", text))
        if self._reads_full_width:
            spellings.append(text.translate(FULL_WIDTH))
        encodings = map(self._encode, spellings)
        return min(encodings, key=lambda tokens: (UNK_TOKEN in tokens, len(tokens)))


def _lacks_final_punctuation(text: str) -> bool:
    return bool(text) and unicodedata.category(text[-1])[0] in "LMN"
