"""What may be wrong with text that can be read. Each is a warning, since it may be meant."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence

from trainers.data.alignment import find_misalignment
from trainers.data.lines import Row, Warn

TOKENISED = re.compile(r" \.$|&(apos|quot); ?")
SUBWORDS = re.compile(r"\S@@ ")


def checked(rows: Iterable[Row], name: object, warn: Warn) -> Iterator[Row]:
    """The rows as they are. After the last, it warns if the sides do not seem to match."""
    source_lengths, target_lengths, lines, identical = (array("I") for _ in range(4))
    for row in rows:
        source, target, line = row
        source_lengths.append(len(source))
        target_lengths.append(len(target))
        lines.append(line)
        if source and source == target:
            identical.append(line)
        yield row
    if identical:
        warn(
            f"{name}: the sides are identical in {len(identical):,} of the {len(lines):,} pairs, "
            f"first on line {identical[0]}. Check that they are meant to be."
        )
    if shift := find_misalignment(source_lengths, target_lengths):
        how = "the lengths of the two sides do not go together"
        if shift.offset:
            distance = f"{abs(shift.offset)} line{'s' * (abs(shift.offset) > 1)}"
            how = (
                f"each translation seems to be {distance} {'late' if shift.offset > 0 else 'early'}"
            )
        warn(
            f"{name}: the sides look shifted against each other from about line "
            f"{lines[shift.start]}: {how}. Compare them there before you train."
        )


def looks_tokenised(sentences: Sequence[str]) -> bool:
    return _share(TOKENISED, sentences) > 0.3


def looks_split(sentences: Sequence[str]) -> bool:
    """Whether the text is split into subwords, with `@@`."""
    return _share(SUBWORDS, sentences) > 0.05


def incomparable(references: Sequence[str], tokenizer: str, remedy: str) -> str | None:
    """Why BLEU on these would not be the papers'. `remedy` says how to score with `none`."""
    if looks_split(references):
        return (
            "The references are split into subwords with @@, so BLEU will be too high. For the "
            f"papers' score, join them in every file with sed -E 's/@@( |$)//g', and {remedy}."
        )
    if tokenizer == "13a" and looks_tokenised(references):
        return (
            "The references look tokenised, and BLEU's 13a would tokenise them again. "
            f"For the papers' multi-bleu.perl, {remedy}."
        )
    return None


def _share(pattern: re.Pattern[str], sentences: Sequence[str]) -> float:
    return sum(bool(pattern.search(sentence)) for sentence in sentences) / max(len(sentences), 1)
