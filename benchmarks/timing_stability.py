"""Time two models repeatedly on a busy machine, and count how often they are ranked rightly.

    python -m benchmarks.timing_stability --corpora CORPORA

Both are autoregressive with one decoder layer, in int8. The right ranking is the narrower first.
Each timing is a separate `measure_speed`, as in a study. Every core runs a busy loop during half
of them, chosen at random, so the two models of a pair often meet different loads.
"""

import os
import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean, stdev

from benchmarks.harness import Bench
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.latency import measure_speed

BUSY_LOOP = "import numpy\nx = numpy.ones(1 << 20)\nwhile True: x += 1"


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", BUSY_LOOP]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main() -> None:
    bench = Bench(
        __doc__,
        repeats={"type": int, "default": 20},
        widths={"type": int, "nargs": 2, "default": [96, 128]},
    )
    workspace = Workspace(bench.dataset(bench.reference()), bench.store)
    rng = random.Random(0)
    records: dict[int, list[dict[str, float]]] = {width: [] for width in bench.options.widths}
    for _ in range(bench.options.repeats):
        for width, width_records in records.items():
            model = {"d_model": width, "d_hidden": 2 * width, "heads": width // 32}
            recipe = bench.reference(model=model | {"decoder_layers": 1}, decoding={"k": 1})
            with busy_processes(rng.choice([0, len(os.sched_getaffinity(0))])):
                width_records.append(measure_speed(ArtefactGraph(recipe).latency(True), workspace))
    for name, sign in (("latency_ms", 1), ("sentences_per_second", -1)):
        narrow, wide = ([record[name] for record in runs] for runs in records.values())
        num_right = sum(sign * (b - a) > 0 for a, b in zip(narrow, wide, strict=True))
        means = " and ".join(f"{fmean(runs):.4g} ± {stdev(runs):.2g}" for runs in (narrow, wide))
        print(f"{name}: {means}, ranked rightly {num_right} times in {len(narrow)}")


if __name__ == "__main__":
    main()
