"""Train the baselines and random schedules of a space at full length, for searches to be replayed.

    python -m benchmarks.record_schedules --table ctc

The space is benchmarks/schedules/TABLE.yaml. Each run adds a line to TABLE.jsonl beside it as it
ends, and a later call goes on from there.
"""

import json
from itertools import product
from pathlib import Path

from benchmarks.harmony import write_corpus
from benchmarks.harness import Bench
from curriculum_search.policy.baselines import baselines
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from trainers.pipeline.pipeline import Pipeline

TABLES = Path(__file__).parent / "schedules"
DRAWN = 48
SEEDS = SEARCH_SEED, JUDGING_SEED = 1, 2
"""A search sees the scores of the first, and its pick is judged on the second."""


def recorded_samples(space: Space) -> list[Sample]:
    """The baselines, and then the first distinct draws."""
    usual = {sample.fingerprint: sample for sample in baselines(space.typical).values()}
    drawn = [sample for sample in space.distinct_samples if sample.fingerprint not in usual]
    return [*usual.values(), *drawn[:DRAWN]]


def main() -> None:
    bench = Bench(__doc__, table={"choices": [path.stem for path in TABLES.glob("*.yaml")]})
    write_corpus(bench.options.store / "harmony")
    space = Space.load(str(TABLES / f"{bench.options.table}.yaml"), bench.options.store)
    dataset, table = bench.dataset(space.typical.recipe), space.file.path.with_suffix(".jsonl")
    table.touch()
    runs = [*product(recorded_samples(space), SEEDS)]
    for sample, seed in runs[len(table.read_text().splitlines()) :]:
        bleu = Pipeline(sample.recipe.with_seed(seed), dataset, bench.store).score()["bleu"]
        row = {
            "schedule": sample.training_spec.schedule.label,
            "seed": seed,
            "bleu": round(bleu, 3),
        }
        with table.open("a", encoding="utf-8") as file:
            print(json.dumps(row, ensure_ascii=False), file=file)


if __name__ == "__main__":
    main()
