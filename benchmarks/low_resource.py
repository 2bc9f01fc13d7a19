"""Does pre-training help Cs→En on 16,000 words, and does meta-learning beat multitask learning?

    python -m benchmarks.low_resource --corpora CORPORA

Each sample of `multi30k-low-resource` has its own vocabulary, pre-training, teacher and student,
with its number as every seed. `--samples 2` trains just that one, so that several processes can
fill one store; a last run without it prints all.
"""

from typing import Any, get_args

from benchmarks.comparison import Comparison
from benchmarks.harness import Bench
from curriculum_search.space.space import Space
from trainers.config.pretraining import Method
from trainers.config.recipe import Recipe
from trainers.pipeline.pipeline import Pipeline

METHODS = get_args(Method)
SEEDS = ("data.sample_seed", "training.seed", "teacher.training.seed")
LEADS = [("multitask", "none"), ("meta", "none"), ("meta", "multitask")]


def main() -> None:
    bench = Bench(__doc__, samples={"type": int, "nargs": "+", "default": [1, 2, 3]})

    def recipe(method: str, sample: int) -> Recipe:
        changes = [f"pretrain.method={method}", *(f"{key}={sample}" for key in SEEDS)]
        return Space.load("multi30k-low-resource", bench.options.corpora, changes).only_recipe()

    def score(method: str, sample: int) -> dict[str, dict[str, Any]]:
        chosen = recipe(method, sample)
        pipeline = Pipeline(chosen, bench.dataset(chosen), bench.store)
        records = {
            "teacher": pipeline.record(pipeline.graph.teacher_scores),
            "student": pipeline.score(),
        }
        scores = ", ".join(f"{role} {record['bleu']:.2f}" for role, record in records.items())
        print(f"{method}, sample {sample}: {scores}", flush=True)
        return records

    runs = [[score(method, sample) for sample in bench.options.samples] for method in METHODS]
    if len(bench.options.samples) < 2:
        return
    dataset = bench.dataset(recipe("none", bench.options.samples[0]))
    roles = [
        Comparison([[run[role] for run in own] for own in runs], dataset) for role in runs[0][0]
    ]
    print("\n| | Teacher | Student |")
    for row, method in enumerate(METHODS):
        print(f"| `{method}` | {' | '.join(role.mean(row) for role in roles)} |")
    for pair in LEADS:
        leads = (role.lead(*map(METHODS.index, pair)) for role in roles)
        print(f"| `{pair[0]}` over `{pair[1]}` | {' | '.join(leads)} |")


if __name__ == "__main__":
    main()
