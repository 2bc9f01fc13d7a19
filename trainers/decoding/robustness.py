"""Measuring how a model copes with real text, by perturbing the sources of a clean test set."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from trainers.data.augmentation import add_typos
from trainers.metrics import References
from trainers.metrics.scoring import Scorer
from trainers.text.normalisation import FULL_WIDTH
from trainers.text.words import ALPHABETIC_WORD, LETTER, WORD

Translate = Callable[[Sequence[str]], list[str]]

SEED = 0
FINAL_PUNCTUATION = re.compile(r"\s*[.。]$")
TAGS = ("<b>", "</b>")
INSERTED_SPANS = {
    "URL": ("https://example.org/a/{n}?b=c", "www.example.com/{n}"),
    "e-mail address": ("user{n}@example.org",),
    "placeholder": ("{{name}}", "%s", "{{{n}}}", "%(count)d"),
    "entity": ("&copy;", "&#8594;"),
    "emoji": ("🐶", "👍🏽", "❤️", "👩‍🔬"),
    "number": ("{n}",),
}
"""The templates of each kind of span. `n` is a number from 13 to 9,999."""
LINES_WITHOUT_LETTERS = ("17", "2024", "12:30", "---", "(3)", "00:00:01,000 --> 00:00:04,200")
MAX_SINGLE_WORDS = 200


@dataclass(frozen=True)
class RobustnessResult:
    """A model's result under one perturbation."""

    name: str
    bleu: float | None = None
    """BLEU without regard to case, after any inserted span is removed from the translations."""
    survived: int | None = None
    """The number of lines whose span came through, or that got a translation, out of `lines`."""
    lines: int | None = None


def evaluate_robustness(
    translate: Translate, sources: Sequence[str], references: References, tokenizer: str
) -> Iterator[RobustnessResult]:
    """Yield the results for the original sources, and then for each perturbation of them."""
    rng = np.random.default_rng(SEED)
    bleu = Scorer(references, tokenizer, lowercase=True).bleu

    def with_spans(name: str, lines: list[str], spans: list[Sequence[str]]) -> RobustnessResult:
        remainders, survivals = zip(*map(_remove_spans, translate(lines), spans), strict=True)
        return RobustnessResult(name, bleu(remainders), sum(survivals), len(lines))

    rewrites: dict[str, Callable[[str], str]] = {
        "original": str,
        "upper case": str.upper,
        "title case": str.title,
        "lower case": str.lower,
        "full width": lambda source: source.translate(FULL_WIDTH),
        "typing errors": lambda source: add_typos(source, rng),
    }
    for name, rewrite in rewrites.items():
        yield RobustnessResult(name, bleu(translate([rewrite(source) for source in sources])))
    yield _evaluate_headings(translate, sources, references, tokenizer)
    tags: list[Sequence[str]] = [TAGS] * len(sources)
    yield with_spans("tagged sentence", [source.join(TAGS) for source in sources], tags)
    yield with_spans("tagged word", [_tag_a_word(source, rng) for source in sources], tags)
    for name, templates in INSERTED_SPANS.items():
        spans = [rng.choice(templates).format(n=_draw_number(rng)) for _ in sources]
        lines = [_insert(span, source, rng) for span, source in zip(spans, sources, strict=True)]
        yield with_spans(name, lines, [[span] for span in spans])
    unchanged = map(str.__eq__, translate(LINES_WITHOUT_LETTERS), LINES_WITHOUT_LETTERS)
    yield RobustnessResult("no letters", None, sum(unchanged), len(LINES_WITHOUT_LETTERS))
    distinct_words = dict.fromkeys(word for text in sources for word in WORD.findall(text))
    words = list(islice(filter(LETTER.match, distinct_words), MAX_SINGLE_WORDS))
    num_translated = sum(any(map(str.isalnum, text)) for text in translate(words))
    yield RobustnessResult("single word", None, num_translated, len(words))


def _evaluate_headings(
    translate: Translate, sources: Sequence[str], references: References, tokenizer: str
) -> RobustnessResult:
    """Score the corpus without final full stops, and count the translations that add none."""
    headings = [FINAL_PUNCTUATION.sub("", source) for source in sources]
    stripped = [[FINAL_PUNCTUATION.sub("", text) for text in texts] for texts in references]
    translations = translate(headings)
    bleu = Scorer(stripped, tokenizer, lowercase=True).bleu(translations)
    endings = [
        FINAL_PUNCTUATION.search(translation)
        for heading, translation in zip(headings, translations, strict=True)
        if heading[-1:].isalnum()
    ]
    return RobustnessResult("no full stop", bleu, endings.count(None), len(endings))


def _draw_number(rng: np.random.Generator) -> int:
    """Draw a number of two to four digits, each length about as often."""
    return int(np.exp(rng.uniform(np.log(13), np.log(10_000))))


def _insert(span: str, source: str, rng: np.random.Generator) -> str:
    """Insert a span, set off by spaces, before a random word of the source other than the first."""
    word_starts = [word.start() for word in re.finditer(r"(?<= )\w", source)]
    word_starts = word_starts or [word.start() for word in WORD.finditer(source)][1:]
    offset = rng.choice(word_starts or [len(source)])
    return f"{source[:offset].rstrip()} {span} {source[offset:]}"


def _tag_a_word(source: str, rng: np.random.Generator) -> str:
    words = list(ALPHABETIC_WORD.finditer(source)) or list(WORD.finditer(source))
    start, end = words[rng.integers(len(words))].span() if words else (0, len(source))
    return source[:start] + source[start:end].join(TAGS) + source[end:]


def _remove_spans(translation: str, spans: Sequence[str]) -> tuple[str, bool]:
    """Return a translation without its spans, and whether it had them all, in order."""
    offset = 0
    is_complete = True
    for span in spans:
        pattern = rf"(?<!\d){span}(?!\d)" if span.isdecimal() else re.escape(span)
        match = re.compile(pattern).search(translation, offset)
        if match:
            offset = match.start()
            translation = translation[:offset] + translation[match.end() :]
        else:
            is_complete = False
    return translation, is_complete
