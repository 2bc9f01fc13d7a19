"""Measuring a decoding method: its scores, its repeated tokens, its latency and its throughput."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from statistics import median
from typing import Any, NamedTuple

from trainers.decoding.methods import NAT, SAT, Method
from trainers.decoding.sequences import repeated_token_rate
from trainers.decoding.text import TextTranslator
from trainers.metrics import References
from trainers.metrics.scoring import Scorer

SINGLE_SENTENCES, BATCHED_SENTENCES, ROUNDS = 30, 256, 3


def evaluate_decoding(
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
    translations, seconds = translator.join_parts(written, parts), time.perf_counter() - start
    if isinstance(method, NAT) and (method.dedup or method.candidates > 1):
        # Either would hide the repeats that the model makes.
        written = translator.translate_tokens(encoded, replace(method, candidates=1, dedup=False))
    elif isinstance(method, SAT) and method.dedup:
        written = translator.translate_tokens(encoded, SAT(method.k))
    measures = {"seconds": seconds, "repeated": repeated_token_rate(written)}
    return (
        Scorer(references, tokenizer).scores(translations)
        | measures
        | {"translations": translations}
    )


class Speed(NamedTuple):
    latency_ms: float
    sentences_per_second: float


def measure_decoding_speeds(
    systems: Sequence[tuple[TextTranslator, Method]], lines: Sequence[str]
) -> list[Speed]:
    """Return each system's median speed from text to text, over several rounds.

    The systems take turns, so that other load on the machine affects all of them alike.
    """
    single, batch = (
        lines[:: -(-len(lines) // most)] for most in (SINGLE_SENTENCES, BATCHED_SENTENCES)
    )

    def timed(translator: TextTranslator, method: Method) -> Speed:
        start = time.perf_counter()
        for line in single:
            translator.translate([line], method)
        middle = time.perf_counter()
        translator.translate(batch, method)
        return Speed(
            1000 * (middle - start) / len(single), len(batch) / (time.perf_counter() - middle)
        )

    rounds = [[timed(*system) for system in systems] for _ in range(ROUNDS)]
    return [Speed(*map(median, zip(*own, strict=True))) for own in zip(*rounds, strict=True)]
