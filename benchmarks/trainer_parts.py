"""What each of the newer layers, Muon and the flat rate gains, at equal seconds.

    python -m benchmarks.trainer_parts --corpora CORPORA --model teacher --seconds 150

The variants' steps are timed in turns, and each then trains for as many as fit in `--seconds`. A
teacher decodes greedily. `ctc` starts from random weights, learns the reference teacher's
translations and decodes in one pass. All are of the reference size, and scored on validation.
"""

from statistics import median
from typing import Any

from benchmarks.comparison import Comparison
from benchmarks.harness import Bench, take_turns
from trainers.config.file import with_value
from trainers.config.recipe import Recipe
from trainers.config.upgrade import upgraded
from trainers.data.dataset import Dataset
from trainers.pipeline.graph import Graph
from trainers.pipeline.pipeline import Pipeline
from trainers.training.measure import TimedSteps

PARTS = {
    "`rotary`": {"model.rotary": True},
    "`qk_norm`": {"model.qk_norm": True},
    "`zero_start`": {"model.zero_start": True},
    "Muon": {"training.optimiser": "muon"},
    "the flat rate": {
        "training.flat_rate": True,
        "training.warmup_steps": 50,
        "training.cooldown": 0.7,
    },
}
TIMED_STEPS = 12


def all_but(left_out: str | None) -> dict[str, Any]:
    return {k: v for name, part in PARTS.items() if name != left_out for k, v in part.items()}


VARIANTS = {"None of them": {}, "All": all_but(None)}
VARIANTS |= {f"All but {name}": all_but(name) for name in PARTS}


class Experiment:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._is_teacher = bench, bench.options.model == "teacher"
        data = (bench.iwslt() if bench.options.corpus == "iwslt" else bench.reference()).data
        values = {"version": 1, "data": data.model_dump(exclude_unset=True)}
        self._base = Recipe.model_validate(upgraded(values) | {"model": {"dropout": 0.0}})
        self.dataset: Dataset = bench.dataset(self._base)

    def recipe(self, changes: dict[str, Any], steps: int) -> Recipe:
        values = self._base.model_dump(by_alias=True)
        if self._is_teacher:
            changes = {f"teacher.{key}": value for key, value in changes.items()}
            changes |= {"teacher.steps": steps, "teacher.beam": 1}
        else:
            alone = {"at_steps": 0, "sat_steps": 0, "total_steps": steps, "objective": "ctc"}
            changes = changes | {"curriculum": alone, "decoding": {"npd": 1}}
        for key, value in changes.items():
            values = with_value(values, key, value)
        return Recipe.model_validate(values).sized(self.dataset.stretch)

    def timed(self, changes: dict[str, Any]) -> TimedSteps:
        graph = Graph(self.recipe(changes, 1000))
        trained = graph.teacher if self._is_teacher else graph.student
        return TimedSteps(trained.trajectory, self.dataset, TIMED_STEPS)

    def score(self, changes: dict[str, Any], steps: int) -> dict[str, Any]:
        pipeline = Pipeline(self.recipe(changes, steps), self.dataset, self._bench.store)
        graph = pipeline.graph
        return pipeline.record(graph.teacher_scores if self._is_teacher else graph.scores)


def main() -> None:
    bench = Bench(
        __doc__,
        model={"choices": ["teacher", "ctc"], "default": "teacher"},
        corpus={"choices": ["multi30k", "iwslt"], "default": "multi30k"},
        seconds={"type": float, "default": 150},
        seeds={"type": int, "default": 3},
    )
    options, experiment = bench.options, Experiment(bench)
    timed = {name: experiment.timed(changes) for name, changes in VARIANTS.items()}
    sides = {name: lambda own=own: own.run().seconds_per_step for name, own in timed.items()}
    turns = take_turns(sides, options.rounds)
    steps = {name: round(options.seconds / median(own)) for name, own in turns.items()}

    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in VARIANTS}
    for seed in range(1, options.seeds + 1):
        for name, changes in VARIANTS.items():
            runs[name].append(
                own := experiment.score(changes | {"training.seed": seed}, steps[name])
            )
            print(f"{name}, seed {seed}: {own['bleu']:.2f} in {steps[name]} steps", flush=True)
    if options.seeds > 1:
        comparison = Comparison([*runs.values()], experiment.dataset)
        print("\n| Trainer | Steps | BLEU | Its lead over all |")
        for row, name in enumerate(VARIANTS):
            lead = "" if name == "All" else comparison.lead(row, [*VARIANTS].index("All"))
            print(f"| {name} | {steps[name]} | {comparison.mean(row)} | {lead} |")


if __name__ == "__main__":
    main()
