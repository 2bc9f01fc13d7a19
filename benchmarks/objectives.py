"""Compare the objectives, each with the paper's schedule and with Direct Transfer.

    python -m benchmarks.objectives --corpora CORPORA

Every student has the reference size, starts from random weights, and is distilled from the teacher
of `multi30k-wide`. Decoding uses neither NPD nor dedup.
"""

from statistics import fmean
from typing import Any

from benchmarks.comparison import Comparison
from benchmarks.harness import Bench
from trainers.pipeline.pipeline import Pipeline

OBJECTIVES = ("cross_entropy", "refinement", "glancing", "ctc", "ctc_glancing")
SCHEDULES = {"the paper's schedule": {}, "Direct Transfer": {"sat_steps": 0}}
TEACHER = {"steps": 2500, "model": {"dropout": 0.1}, "training": {"weight_decay": 0.1}}


def main() -> None:
    bench = Bench(__doc__, steps={"type": int, "default": 400}, seeds={"type": int, "default": 2})
    dataset = bench.dataset(bench.reference())
    steps = bench.options.steps
    phases = {"at_steps": steps // 8, "sat_steps": 3 * steps // 8, "total_steps": steps}
    seeds = range(1, bench.options.seeds + 1)

    def score(objective: str, schedule: str, seed: int) -> dict[str, Any]:
        recipe = bench.reference(
            teacher=TEACHER,
            curriculum={"objective": objective} | phases | SCHEDULES[schedule],
            training={"seed": seed},
            decoding={"npd": 1, "dedup": False},
        )
        record = Pipeline(recipe, dataset, bench.store).score()
        print(f"{objective}, {schedule}, seed {seed}: {record['bleu']:.2f}", flush=True)
        return record

    runs = [
        [score(objective, schedule, seed) for seed in seeds]
        for objective in OBJECTIVES
        for schedule in SCHEDULES
    ]
    comparison = Comparison(runs, dataset)
    print(
        "\n| Objective | The paper's schedule | Direct Transfer | The schedule's lead | Repeats |"
    )
    for first, objective in zip(range(0, len(runs), 2), OBJECTIVES, strict=True):
        cells = (
            comparison.mean(first),
            comparison.mean(first + 1),
            comparison.lead(first, first + 1),
        )
        repeated = fmean(run["repeated"] for run in runs[first])
        print(f"| `{objective}` | {' | '.join(cells)} | {repeated:.1%} |")


if __name__ == "__main__":
    main()
