"""Cs→En on 16,000 words: does meta-learning beat multitask learning, and does a lexicon help?

    python -m benchmarks.low_resource --corpora CORPORA

Each sample of `multi30k-lexicon` has its own vocabulary, lexicon, pre-training, teacher and
student, with its number as every seed. `meta`'s keys are searched on the first, one at a time.
"""

from typing import Any

from benchmarks.comparison import Comparison
from benchmarks.harness import Bench
from curriculum_search.space.space import Space
from trainers.config.recipe import Recipe
from trainers.pipeline.pipeline import Pipeline
from trainers.pipeline.scores import TeacherScores

SEEDS = ("data.sample_seed", "training.seed", "teacher.training.seed")
SAMPLES = (1, 2, 3)
META_CHOICES = {
    "inner_rate": (0.1, 0.01, 0.5),
    "learning_rate": (0.003, 0.006),
    "inner_steps": (1, 2),
    "second_order": (False, True),
}
"""The search starts from the first of each."""
ROWS = {
    "multitask": {"method": "multitask", "lexicon": "subwords"},
    "meta": {"method": "meta", "lexicon": "subwords"},
    "multitask, lexicon": {"method": "multitask", "lexicon": "universal"},
    "meta, lexicon": {"method": "meta", "lexicon": "universal"},
}
LEADS = [(2, 0), (3, 1), (1, 0), (3, 2)]

Pretrain = dict[str, Any]


def main() -> None:
    meta = searched_meta(bench := Bench(__doc__))
    rows = [row | (meta if row["method"] == "meta" else {}) for row in ROWS.values()]
    runs = [[records(bench, row, sample) for sample in SAMPLES] for row in rows]
    dataset = bench.dataset(recipe(bench, rows[0], SAMPLES[0]))
    stages = {name: [[run[name] for run in own] for own in runs] for name in runs[0][0]}
    columns, names = [Comparison(own, dataset) for own in stages.values()], [*ROWS]
    print(f"\n| | {' | '.join(stages)} |")
    for row, name in enumerate(names):
        print(f"| {name} | {' | '.join(column.mean(row) for column in columns)} |")
    for one, other in LEADS:
        leads = (column.lead(one, other) for column in columns)
        print(f"| {names[one]} over {names[other]} | {' | '.join(leads)} |")


def searched_meta(bench: Bench) -> Pretrain:
    """By the teacher's score, which is less noisy than the student's."""

    def score(keys: Pretrain) -> float:
        own = pipeline(bench, ROWS["meta"] | keys, SAMPLES[0])
        print(f"{keys}: {(bleu := own.record(own.graph.teacher_scores)['bleu']):.2f}", flush=True)
        return bleu

    best = {key: choices[0] for key, choices in META_CHOICES.items()}
    for key, choices in META_CHOICES.items():
        best = max((best | {key: choice} for choice in choices), key=score)
    return best


def records(bench: Bench, pretrain: Pretrain, sample: int) -> dict[str, dict[str, Any]]:
    own = pipeline(bench, pretrain, sample)
    tuned = own.graph.teacher_scores
    found = {
        "Before fine-tuning": own.record(TeacherScores(tuned.teacher.start, tuned.beam)),
        "Teacher": own.record(tuned),
        "Student": own.score(),
    }
    scores = ", ".join(f"{record['bleu']:.2f}" for record in found.values())
    print(f"{pretrain}, sample {sample}: {scores}", flush=True)
    return found


def pipeline(bench: Bench, pretrain: Pretrain, sample: int) -> Pipeline:
    chosen = recipe(bench, pretrain, sample)
    return Pipeline(chosen, bench.dataset(chosen), bench.store)


def recipe(bench: Bench, pretrain: Pretrain, sample: int) -> Recipe:
    changes = [f"pretrain.{key}={value}" for key, value in pretrain.items()]
    changes += [f"{key}={sample}" for key in SEEDS]
    return Space.load("multi30k-lexicon", bench.options.corpora, changes).fixed_recipe()


if __name__ == "__main__":
    main()
