"""Measuring a decoding method: its scores, its repeated tokens, its latency and its throughput."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

from trainers.decoding.methods import NAT, SAT, Method
from trainers.decoding.sequences import repeated_token_rate
from trainers.decoding.text import TextTranslator, model_inputs
from trainers.metrics import References
from trainers.metrics.scoring import Scorer

MAX_LATENCY_SENTENCES = 30
MAX_THROUGHPUT_SENTENCES = 256
TIMING_ROUNDS = 3


def evaluate_decoding(
    translator: TextTranslator,
    method: Method,
    sources: Sequence[str],
    references: References,
    tokenizer: str,
) -> dict[str, Any]:
    """Translate the source lines and score them. `tokenizer` is sacreBLEU's.

    Returns the scores, the decoding time in `seconds`, the share of `repeated` tokens, and the
    `translations`.
    """
    lines = [translator.preprocess(source) for source in sources]
    inputs = model_inputs(lines)
    translator.translate_tokens(inputs[:1], method)  # warm up the device
    start = time.perf_counter()
    hypotheses = translator.translate_tokens(inputs, method)
    translations = translator.postprocess(lines, hypotheses)
    seconds = time.perf_counter() - start
    # Deduplication, and reranking several candidates, would hide the model's repeats.
    if isinstance(method, NAT) and (method.dedup or method.candidates > 1):
        hypotheses = translator.translate_tokens(inputs, replace(method, candidates=1, dedup=False))
    elif isinstance(method, SAT) and method.dedup:
        hypotheses = translator.translate_tokens(inputs, SAT(method.k))
    return Scorer(references, tokenizer).scores(translations) | {
        "seconds": seconds,
        "repeated": repeated_token_rate(hypotheses),
        "translations": translations,
    }


class Speed(NamedTuple):
    """The latency of one sentence at a time, and the throughput in batches."""

    latency_ms: float
    sentences_per_second: float


def measure_decoding_speeds(
    systems: Sequence[tuple[TextTranslator, Method]], lines: Sequence[str]
) -> list[Speed]:
    """Return each system's median speed from text to text, over several rounds.

    The systems take turns, so that other load on the machine affects all of them alike.
    """
    latency_lines = lines[:: math.ceil(len(lines) / MAX_LATENCY_SENTENCES)]
    throughput_lines = lines[:: math.ceil(len(lines) / MAX_THROUGHPUT_SENTENCES)]

    def measure(translator: TextTranslator, method: Method) -> Speed:
        start = time.perf_counter()
        for line in latency_lines:
            translator.translate([line], method)
        batch_start = time.perf_counter()
        translator.translate(throughput_lines, method)
        return Speed(
            latency_ms=1000 * (batch_start - start) / len(latency_lines),
            sentences_per_second=len(throughput_lines) / (time.perf_counter() - batch_start),
        )

    by_round = [[measure(*system) for system in systems] for _ in range(TIMING_ROUNDS)]
    by_system = zip(*by_round, strict=True)
    return [Speed(*map(median, zip(*speeds, strict=True))) for speeds in by_system]
