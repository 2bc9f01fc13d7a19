"""Does the curriculum help on top of each objective? The reference recipe against Direct Transfer.

    python -m benchmarks.objectives --corpora CORPORA

Both have the same steps and seeds, and are decoded without NPD or dedup. `--only ctc,glancing`
trains just those, so that several processes can fill one store; a last run without it prints all.
"""

from statistics import fmean

from benchmarks.comparison import Comparison
from benchmarks.harness import Bench
from trainers.objectives import OBJECTIVES
from trainers.pipeline.pipeline import Pipeline

SEEDS = (1, 2, 3)
SCHEDULES = {"curriculum": {}, "Direct Transfer": {"sat_steps": 0}}


def main() -> None:
    bench = Bench(__doc__, only={"default": ",".join(OBJECTIVES)})
    objectives, dataset = bench.options.only.split(","), bench.dataset(bench.reference())

    def score(objective: str, schedule: str, seed: int) -> dict:
        recipe = bench.reference(
            curriculum={"objective": objective, **SCHEDULES[schedule]},
            training={"seed": seed},
            decoding={"npd": 1, "dedup": False},
        )
        pipeline = Pipeline(recipe, dataset, bench.store)
        record = pipeline.score()
        print(f"{objective}, {schedule}, seed {seed}: {record['bleu']:.2f}", flush=True)
        return record

    runs = [[score(o, s, seed) for seed in SEEDS] for o in objectives for s in SCHEDULES]
    comparison = Comparison(runs, dataset)
    print("\n| Objective | Curriculum | Direct Transfer | The curriculum's lead | Repeats |")
    for first, objective in zip(range(0, len(runs), 2), objectives, strict=True):
        cells = (
            comparison.mean(first),
            comparison.mean(first + 1),
            comparison.lead(first, first + 1),
        )
        repeated = fmean(run["repeated"] for run in runs[first])
        print(f"| `{objective}` | {' | '.join(cells)} | {repeated:.1%} |")


if __name__ == "__main__":
    main()
