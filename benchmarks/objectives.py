"""Does the curriculum help on top of each objective? The reference recipe against Direct Transfer.

    python -m benchmarks.objectives --corpora CORPORA

Both have the same steps and seeds, and are decoded without NPD or dedup. `--only ctc,glancing`
trains just those, so that several processes can fill one store; a last run without it prints all.
"""

from typing import get_args

import numpy as np
from scipy import stats

from benchmarks.harness import Bench
from curriculum_search.search.statistics import lead, sentence_variances
from trainers.curriculum.objective import ObjectiveName
from trainers.scoring import Scorer
from trainers.training.pipeline import Pipeline

SEEDS = (1, 2, 3)
SCHEDULES = {"curriculum": {}, "Direct Transfer": {"sat_steps": 0}}


def main() -> None:
    bench = Bench(__doc__, only={"default": ",".join(get_args(ObjectiveName))})
    objectives, dataset = bench.options.only.split(","), bench.dataset(bench.reference())
    scorer = Scorer(dataset.held_out("valid")[1], dataset.bleu_tokenizer)

    def score(objective: str, schedule: str, seed: int) -> dict:
        recipe = bench.reference(
            curriculum={"objective": objective, **SCHEDULES[schedule]},
            training={"seed": seed},
            decoding={"npd": 1, "dedup": False},
        )
        pipeline = Pipeline(recipe, dataset, bench.store)
        pipeline.train_teacher()
        pipeline.distil()
        record = pipeline.score()
        print(f"{objective}, {schedule}, seed {seed}: {record['bleu']:.2f}", flush=True)
        return record

    runs = [[score(o, s, seed) for seed in SEEDS] for o in objectives for s in SCHEDULES]
    bleu = np.array([[run["bleu"] for run in own] for own in runs])
    counts = [[scorer.sentence_counts(run["translations"]) for run in own] for own in runs]
    variances = sentence_variances(np.array(counts))
    margins = stats.t.isf(0.025, len(SEEDS) - 1) * stats.sem(bleu, axis=1)

    print("\n| Objective | Curriculum | Direct Transfer | The curriculum's lead | Repeats |")
    for first, objective in zip(range(0, len(runs), 2), objectives, strict=True):
        means = (f"{bleu[row].mean():.2f} ± {margins[row]:.2f}" for row in (first, first + 1))
        gap = lead(bleu, first, first + 1, variances[first, first + 1], tried=len(runs))
        repeated = np.mean([run["repeated"] for run in runs[first]])
        print(
            f"| `{objective}` | {' | '.join(means)} | "
            f"{gap.bleu:+.2f} ({gap.low:+.2f} to {gap.high:+.2f}) | {repeated:.1%} |"
        )


if __name__ == "__main__":
    main()
