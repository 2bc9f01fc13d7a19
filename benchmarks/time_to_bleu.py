"""Seconds of training to a BLEU on Multi30k: the defaults against `version: 1`, or against JoeyNMT.

    python -m benchmarks.time_to_bleu --corpora CORPORA --race teacher
    python -m benchmarks.time_to_bleu --corpora CORPORA --race one-pass
    python -m benchmarks.time_to_bleu --corpora CORPORA --race joey

A rate that cools down needs its run's length beforehand, so each of our runs has a given length.
The sides' steps are timed in turns, and a side's seconds are its steps at that pace. Compiling and
validation are left out on both sides. The scores are on validation.
"""

from collections.abc import Callable
from statistics import median
from typing import Any

from benchmarks.harness import FORMAT_1, Bench, changed, take_turns
from trainers.config.recipe import Recipe
from trainers.pipeline.pipeline import Pipeline
from trainers.training.throughput import StepTimer

TIMED_STEPS = 16
JOEY_TARGET, JOEY_RATES = 35, (0.002, 0.004, 0.008)


def teacher(steps: int, changes: dict[str, Any]) -> dict[str, Any]:
    return {f"teacher.{key}": value for key, value in ({"steps": steps} | changes).items()}


def student(steps: int, changes: dict[str, Any]) -> dict[str, Any]:
    """Both sides learn one teacher's translations from a random start, and decode alike."""
    curriculum = {"objective": "ctc", "at_steps": 0, "sat_steps": 0, "total_steps": steps}
    return changes | {"curriculum": curriculum, "decoding.npd": 1} | teacher(900, {"beam": 2})


class Side:
    def __init__(self, bench: Bench, recipe: Recipe, is_teacher: bool) -> None:
        self.dataset = bench.dataset(recipe)
        self._pipeline = Pipeline(recipe, self.dataset, bench.store)
        graph = self._pipeline.graph
        self.training_spec = (graph.teacher if is_teacher else graph.student).training_spec
        self._scores = graph.teacher_scores if is_teacher else graph.scores
        self._timed = StepTimer(self.training_spec, self.dataset, TIMED_STEPS)
        self.precision = self._timed.runtime.precision

    def pace(self) -> float:
        return self._timed.run().seconds_per_step

    def bleu(self) -> float:
        return float(self._pipeline.record(self._scores)["bleu"])


def main() -> None:
    bench = Bench(
        __doc__,
        race={"choices": ["teacher", "one-pass", "joey"], "required": True},
        steps={"type": int, "help": "of the defaults"},
    )
    race, steps = bench.options.race, bench.options.steps

    def side(changes: dict[str, Any]) -> Side:
        return Side(bench, changed(bench.reference(), changes), race != "one-pass")

    if race == "teacher":
        sides = side(teacher(steps or 900, {})), side(teacher(3000, FORMAT_1))
    elif race == "one-pass":
        sides = side(student(steps or 600, {})), side(student(1400, FORMAT_1))
    else:
        race_joey(bench, side(teacher(steps or 650, {})))
        return
    paces = timed(bench, {"the defaults": sides[0].pace, "version 1": sides[1].pace})
    for (name, pace), own in zip(paces.items(), sides, strict=True):
        show(name, own.bleu(), own.training_spec.steps, pace)


def race_joey(bench: Bench, ours: Side) -> None:
    """JoeyNMT's rates all train for 750 steps, and the best goes on."""
    from benchmarks.joey import JoeyRun

    recipe = changed(bench.reference(), FORMAT_1)
    scratch = JoeyRun(recipe, ours.dataset, JOEY_RATES[0])
    paces = timed(bench, {"ours": ours.pace, "JoeyNMT": lambda: scratch.pace(TIMED_STEPS)})
    show(f"ours, in {ours.precision}", ours.bleu(), ours.training_spec.steps, paces["ours"])

    def scored(run: JoeyRun, steps: int) -> float:
        run.train(steps)
        show(f"JoeyNMT at {run.rate}", bleu := run.bleu(), run.step, paces["JoeyNMT"])
        return bleu

    runs = [JoeyRun(recipe, ours.dataset, rate) for rate in JOEY_RATES]
    best = max(runs, key=lambda run: scored(run, 750))
    while scored(best, 500) < JOEY_TARGET and best.step < 10_000:
        pass


def timed(bench: Bench, sides: dict[str, Callable[[], float]]) -> dict[str, float]:
    return {name: median(own) for name, own in take_turns(sides, bench.options.rounds).items()}


def show(name: str, bleu: float, steps: int, pace: float) -> None:
    print(f"{name}: {bleu:.2f} BLEU after {steps:,} steps, {steps * pace:.0f} s", flush=True)


if __name__ == "__main__":
    main()
