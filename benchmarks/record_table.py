"""Train random samples of a wide space at three lengths, for search policies to be replayed on.

    python -m benchmarks.record_table --corpora CORPORA --pair de-en

Each run adds a line to benchmarks/tables/PAIR.jsonl as it ends, and a later call goes on from
there. Several processes may fill one table, with --share 0/2 and --share 1/2.
"""

import json
import random
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from trainers.pipeline.builders import BuildContext, train
from trainers.pipeline.pipeline import Pipeline
from trainers.progress import ignore_progress
from trainers.training.distributed import SINGLE_PROCESS

TABLES = Path(__file__).parent / "tables"
RECIPES, SCALES = 60, (0.1, 0.3, 1)
RESEEDED, SEEDS = 4, (1, 2, 3)
"""The first few recipes are trained on every seed, to measure seed noise."""


def random_samples(space: Space, seed: str) -> Iterator[Sample]:
    generator, seen = random.Random(seed), set()
    while len(seen) < RECIPES:
        sample = space.sample(space.choose(lambda _, span: span.draw(generator)))
        if sample and sample.fingerprint not in seen:
            seen.add(sample.fingerprint)
            yield sample


def small_sample(bench: Bench, *changes: str) -> Sample:
    """The space's typical settings with the paper's schedule, for other benchmarks to vary."""
    space = Space.load(str(TABLES / "space.yaml"), bench.options.corpora, changes)
    return space.typical.rescheduled({})


def main() -> None:
    bench = Bench(__doc__, pair={"default": "de-en"}, share={"default": "0/1"})
    pair, (share, shares) = bench.options.pair, map(int, bench.options.share.split("/"))
    source, target = pair.split("-")
    languages = [f"data.source={source}", f"data.target={target}"]
    space = Space.load(str(TABLES / "space.yaml"), bench.options.corpora, languages)
    dataset, table = bench.dataset(space.typical.recipe), TABLES / f"{pair}.jsonl"
    table.touch()
    rows = map(json.loads, table.read_text().splitlines())
    recorded = {(row["recipe"], row["scale"], row["seed"]) for row in rows}

    for number, sample in [*enumerate(random_samples(space, pair))][share::shares]:
        seeds = SEEDS if number < RESEEDED else SEEDS[:1]
        for scale, seed in ((scale, seed) for seed in seeds for scale in SCALES):
            if (number, scale, seed) in recorded:
                continue
            pipeline = Pipeline(
                sample.recipe.with_seed(seed).with_scaled_steps(scale), dataset, bench.store
            )
            pipeline.make(*pipeline.graph.prerequisites)
            # Processor time, so that other work on the machine does not count. The builder is a
            # teacher's, which validates nothing, so the time is that of the steps alone.
            start = time.process_time()
            train(
                pipeline.graph.student,
                BuildContext(pipeline.workspace, ignore_progress, SINGLE_PROCESS, ()),
            )
            seconds = round(time.process_time() - start, 2)
            row = {"recipe": number, "scale": scale, "seed": seed, "seconds": seconds}
            row |= {"bleu": round(pipeline.score()["bleu"], 4), "params": sample.params}
            with table.open("a") as file:
                print(json.dumps(row), file=file)


if __name__ == "__main__":
    main()
