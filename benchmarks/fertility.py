"""Fertilities against a guessed length: the reference recipe, with only its objective changed.

    python -m benchmarks.fertility --corpora CORPORA

Each model is decoded in one pass and with NPD, with and without `dedup`.
"""

from benchmarks.comparison import Comparison
from benchmarks.harness import Bench
from trainers.pipeline.pipeline import Pipeline

ROWS = [("cross_entropy", 1), ("cross_entropy", 9), *(("fertility", npd) for npd in (1, 10, 100))]
LEADS = [(2, 0), (3, 2), (4, 2), (3, 1)]


def main() -> None:
    bench = Bench(__doc__, seeds={"type": int, "nargs": "+", "default": [1, 2, 3]})
    dataset = bench.dataset(bench.reference())

    def score(objective: str, npd: int, dedup: bool, seed: int) -> dict:
        recipe = bench.reference(
            curriculum={"objective": objective},
            training={"seed": seed},
            decoding={"npd": npd, "dedup": dedup},
        )
        record = Pipeline(recipe, dataset, bench.store).score()
        print(f"{objective}, {npd=}, {dedup=}, {seed=}: {record['bleu']:.2f}", flush=True)
        return record

    seeds, names = bench.options.seeds, [f"`{objective}`, NPD {npd}" for objective, npd in ROWS]
    runs = [[[score(*row, dedup, s) for s in seeds] for row in ROWS] for dedup in (False, True)]
    if len(seeds) < 2:
        return
    columns = [Comparison(own, dataset) for own in runs]
    print("\n| | Without `dedup` | With it |")
    for row, name in enumerate(names):
        print(f"| {name} | {' | '.join(column.mean(row) for column in columns)} |")
    for one, other in LEADS:
        leads = (column.lead(one, other) for column in columns)
        print(f"| {names[one]} over {names[other]} | {' | '.join(leads)} |")


if __name__ == "__main__":
    main()
