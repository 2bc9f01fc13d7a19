"""A way of decoding, measured: its quality, its time, and how much the model stutters."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from trainers.decoding.methods import NAT, SAT, Method
from trainers.decoding.sequences import repeated_share
from trainers.decoding.text import TextTranslator
from trainers.metrics.base import References
from trainers.metrics.scorer import Scorer


def assess(
    translator: TextTranslator,
    method: Method,
    sources: Sequence[str],
    references: References,
    tokenizer: str,
) -> dict[str, Any]:
    parts = translator.encode(sources)
    encoded = [*chain(*parts)]
    translator.translate_tokens(encoded[:1], method)  # the first call also starts the device
    start = time.perf_counter()
    written = translator.translate_tokens(encoded, method)
    translations, seconds = translator.as_lines(written, parts), time.perf_counter() - start
    if isinstance(method, NAT) and (method.dedup or method.candidates > 1):
        # Either would hide the repeats that the model makes.
        written = translator.translate_tokens(encoded, replace(method, candidates=1, dedup=False))
    elif isinstance(method, SAT) and method.dedup:
        written = translator.translate_tokens(encoded, SAT(method.k))
    measures = {"seconds": seconds, "repeated": repeated_share(written)}
    return (
        Scorer(references, tokenizer).scores(translations)
        | measures
        | {"translations": translations}
    )
