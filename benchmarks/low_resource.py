"""Cs→En on 16,000 words: do pre-training, meta-learning and a universal lexicon help?

    python -m benchmarks.low_resource --corpora CORPORA

First `meta`'s keys are searched, one at a time, on a sample that is used for nothing else. Then
each sample of `multi30k-lexicon` has its own vocabulary, lexicon, pre-training, teacher and
student, with its number as every seed. `--samples 2` trains just that one, so that several
processes can fill one store; a last run without it prints all.
"""

from typing import Any

from benchmarks.comparison import Comparison
from benchmarks.harness import Bench
from curriculum_search.space.space import Space
from trainers.config.recipe import Recipe
from trainers.pipeline.pipeline import Pipeline
from trainers.pipeline.scores import TeacherScores

SEEDS = ("data.sample_seed", "training.seed", "teacher.training.seed")
SEARCH_SAMPLE = 4
META_CHOICES = {
    "inner_rate": (0.1, 0.01, 0.5),
    "learning_rate": (0.003, 0.006),
    "inner_steps": (1, 2),
    "second_order": (False, True),
}
"""The search starts from the first of each."""
ROWS = {
    "From scratch": {"method": "none", "lexicon": "subwords"},
    "multitask": {"method": "multitask", "lexicon": "subwords"},
    "meta": {"method": "meta", "lexicon": "subwords"},
    "multitask, lexicon": {"method": "multitask", "lexicon": "universal"},
    "meta, lexicon": {"method": "meta", "lexicon": "universal"},
}
LEADS = [(1, 0), (2, 1), (3, 1), (4, 2), (4, 3)]

Pretrain = dict[str, Any]


def main() -> None:
    bench = Bench(__doc__, samples={"type": int, "nargs": "+", "default": [1, 2, 3]})
    meta, samples = searched_meta(bench), bench.options.samples
    rows = [row | (meta if row["method"] == "meta" else {}) for row in ROWS.values()]
    runs = [[records(bench, row, sample) for sample in samples] for row in rows]
    if len(samples) < 2:
        return
    dataset = bench.dataset(recipe(bench, rows[0], samples[0]))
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
        own = pipeline(bench, ROWS["meta"] | keys, SEARCH_SAMPLE)
        print(f"{keys}: {(bleu := own.record(own.graph.teacher_scores)['bleu']):.2f}", flush=True)
        return bleu

    best = {key: choices[0] for key, choices in META_CHOICES.items()}
    for key, choices in META_CHOICES.items():
        best = max((best | {key: choice} for choice in choices), key=score)
    return best


def records(bench: Bench, pretrain: Pretrain, sample: int) -> dict[str, dict[str, Any]]:
    own = pipeline(bench, pretrain, sample)
    tuned, start = own.graph.teacher_scores, own.graph.teacher.start
    # Random weights translate nothing.
    nothing = {"bleu": 0.0, "translations": [""] * len(own.record(tuned)["translations"])}
    found = {
        "Before fine-tuning": own.record(TeacherScores(start, tuned.beam)) if start else nothing,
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
    return Space.load("multi30k-lexicon", bench.options.corpora, changes).only_recipe()


if __name__ == "__main__":
    main()
