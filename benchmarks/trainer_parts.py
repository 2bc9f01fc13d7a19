"""What each of the trainer's defaults gains, at equal seconds.

    python -m benchmarks.trainer_parts --corpora CORPORA --model ctc --corpus multi30k
    python -m benchmarks.trainer_parts --corpora CORPORA --model teacher --corpus iwslt
    python -m benchmarks.trainer_parts --corpora CORPORA --only target_output

The variants' steps are timed in turns, and each then trains for as many as fit in `--seconds`. A
teacher decodes greedily. `ctc` starts from random weights, learns one short teacher's translations
and decodes in one pass. All are of the reference size, and scored on about 1,000 sentences of
validation.
"""

from statistics import median
from typing import Any

from benchmarks.comparison import Comparison
from benchmarks.harness import FORMAT_1, Bench, changed, take_turns
from trainers.config.recipe import Recipe
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.pipeline import Pipeline
from trainers.training.throughput import StepTimer

VARIANTS: dict[str, dict[str, Any]] = {
    "Without `rotary`": {"model.rotary": False},
    "Without `qk_norm`": {"model.qk_norm": False},
    "Without `zero_start`": {"model.zero_start": False},
    "Without Muon": {"training.optimiser": "adam", "training.learning_rate": 0.005},
    "Without the flat rate": {"training.flat_rate": False, "training.cooldown": 0.15},
    "Without `target_output`": {"data.target_output": False},
    "Format 1": FORMAT_1,
}
TIMED_STEPS = 8


class Experiment:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._is_teacher = bench, bench.options.model == "teacher"
        self._base = bench.reference(teacher={"steps": 900, "beam": 2}, decoding={"npd": 1})
        if bench.options.corpus == "iwslt":
            self._base = self._base.model_copy(update={"data": bench.small_iwslt()})
        self.dataset = bench.dataset(self._base)

    def recipe(self, changes: dict[str, Any], steps: int) -> Recipe:
        if self._is_teacher:
            changes = {
                key if key.startswith("data.") else f"teacher.{key}": value
                for key, value in changes.items()
            }
            changes |= {"teacher.steps": steps, "teacher.beam": 1}
        else:
            alone = {"at_steps": 0, "sat_steps": 0, "total_steps": steps, "objective": "ctc"}
            changes = changes | {"curriculum": alone}
        return changed(self._base, changes).sized(self.dataset.length_ratio_p99)

    def timed(self, changes: dict[str, Any]) -> StepTimer:
        recipe = self.recipe(changes, 1000)
        graph = ArtefactGraph(recipe)
        trained = graph.teacher if self._is_teacher else graph.student
        return StepTimer(trained.training_spec, self._bench.dataset(recipe), TIMED_STEPS)

    def score(self, changes: dict[str, Any], steps: int) -> dict[str, Any]:
        recipe = self.recipe(changes, steps)
        pipeline = Pipeline(recipe, self._bench.dataset(recipe), self._bench.store)
        graph = pipeline.graph
        return pipeline.record(graph.teacher_scores if self._is_teacher else graph.scores)


def main() -> None:
    bench = Bench(
        __doc__,
        model={"choices": ["teacher", "ctc"], "default": "teacher"},
        corpus={"choices": ["multi30k", "iwslt"], "default": "multi30k"},
        seconds={"type": float, "default": 60},
        seeds={"type": int, "default": 3},
        only={"default": "", "help": "run only the variants whose names contain this"},
    )
    options, experiment = bench.options, Experiment(bench)
    variants: dict[str, dict[str, Any]] = {"The defaults": {}}
    variants |= {name: changes for name, changes in VARIANTS.items() if options.only in name}
    timed = {name: experiment.timed(changes) for name, changes in variants.items()}
    sides = {name: lambda own=own: own.run().seconds_per_step for name, own in timed.items()}
    turns = take_turns(sides, options.rounds)
    steps = {name: round(options.seconds / median(own)) for name, own in turns.items()}

    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in variants}
    for seed in range(1, options.seeds + 1):
        for name, changes in variants.items():
            record = experiment.score(changes | {"training.seed": seed}, steps[name])
            runs[name].append(record)
            print(f"{name}, seed {seed}: {record['bleu']:.2f} in {steps[name]} steps", flush=True)
    if options.seeds > 1:
        comparison = Comparison([*runs.values()], experiment.dataset)
        print("\n| Trainer | Steps | BLEU | Its lead over the defaults |")
        for row, name in enumerate(variants):
            lead = comparison.lead(row, 0) if row else ""
            print(f"| {name} | {steps[name]} | {comparison.mean(row)} | {lead} |")


if __name__ == "__main__":
    main()
