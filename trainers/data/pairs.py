"""One corpus as a stream: its rows, the pairs of them that are kept, and what those come to."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from trainers.data import checks
from trainers.data.download import MULTI30K
from trainers.data.lines import Pair, Row, Warn
from trainers.data.readers import locate, read_rows
from trainers.data.settings import Pairing, Split
from trainers.errors import InputError


def rows_of(pairing: Pairing, split: Split, warn: Warn | None = None) -> Iterator[Row]:
    for files in pairing.corpora(split):
        MULTI30K.fetch(files, (pairing.source, pairing.target))
        located = locate(files, pairing)
        rows = read_rows(located, pairing, warn or (lambda _: None))
        yield from checks.checked(rows, located, warn) if warn else rows


def kept(
    rows: Iterable[Row], unfit: Callable[[Pair], str | None], dropped: Counter[str]
) -> Iterator[Pair]:
    """`unfit` gives the reason to drop a pair. Only training does: a score covers every one."""
    for source, target, _ in rows:
        if reason := unfit((source, target)) if source and target else "empty":
            dropped[reason] += 1
        else:
            yield source, target


def wording(sentence: str) -> str:
    """The same for two copies of a sentence that differ in case, spacing or punctuation."""
    return unicodedata.normalize("NFKC", sentence).casefold().translate(_without_punctuation())


@cache
def _without_punctuation() -> dict[int, None]:
    """It does not use `\\W`, which would take the vowels from Hindi and Thai."""
    return {code: None for code in range(1 << 16) if unicodedata.category(chr(code))[0] in "PSZC"}


def summarised(pairs: Iterable[Pair], dropped: Counter[str]) -> dict[str, Any]:
    """`dropped` fills as the pairs are read."""
    digest, count = hashlib.sha256(), 0
    for source, target in pairs:
        digest.update(f"{source}\n{target}\n".encode())
        count += 1
    if dropped["sampled_or_held_out"] and not count:
        raise InputError(
            "Each of its pairs has a sentence of the sample, of validation or of test, so none is "
            "left. Lower data.sample_tokens, or give another corpus."
        )
    if not count:
        reason = " but the one that is held out" if dropped["held_out"] else ""
        raise InputError(f"It holds no sentence pairs{reason}. Check the path.")
    return {"pairs": count, "dropped": dict(dropped), "digest": digest.hexdigest()}
