"""How fast ways of decoding are, from text to text."""

import time
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from trainers.decoding.methods import Method
from trainers.decoding.text import TextTranslator

SINGLE_SENTENCES, BATCHED_SENTENCES, ROUNDS = 30, 256, 3


class Speed(NamedTuple):
    latency_ms: float
    sentences_per_second: float


def speeds(systems: Sequence[tuple[TextTranslator, Method]], lines: Sequence[str]) -> list[Speed]:
    """They take turns, so that a slow spell hits all alike. Each has its median round."""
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
