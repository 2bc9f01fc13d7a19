"""Check the GPU path, and print the GPU rows of docs/results.md. It needs `trainers/` alone.

    python -m benchmarks.check_gpu --corpora CORPORA

Without the corpora it uses the demo's generated one, whose rates are not those of the table. With
--tiny it runs at a toy size, on whatever device there is. It exits with 1 if a check fails or a
part cannot run. The rates are printed beside their targets, and never fail it.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.decoding import compare_decoding
from benchmarks.harness import Bench, ratios, spread, take_turns
from trainers.checks import CheckResult, require, run_check
from trainers.checks.machine import IWSLT_CONFIG, device_checks, training_checks
from trainers.checks.numerics import NUMERICS_REMEDY
from trainers.config.recipe import Recipe
from trainers.data.dataset import prepare
from trainers.data.loading import load_text
from trainers.errors import summarise_error
from trainers.pipeline.pipeline import Pipeline
from trainers.store import Store, open_store
from trainers.training.runtime import default_device
from trainers.training.spec import TrainingSpec
from trainers.training.throughput import StepTimer

TINY = {
    "data": "demo",
    "model": {"d_model": 32, "d_hidden": 32, "layers": 1, "heads": 2},
    "training": {"batch_tokens": 256, "learning_rate": 0.01, "warmup_steps": 20},
    "teacher": {"steps": 200, "beam": 1},
    "curriculum": {"total_steps": 200},
}
# The teacher, one pass, and NPD 9 with dedup. A model that learnt nothing scores under 0.1.
FLOORS = {"real": (33, 17, 25), "demo": (1, 0.5, 0.5)}
Part = Callable[[], Iterable[CheckResult] | None]


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    started = time.perf_counter()
    bench = Bench(__doc__, tiny={"action": "store_true"})
    tiny = bench.options.tiny
    if not run("Devices", device_checks):
        sys.exit(1)
    if not tiny and default_device().type != "cuda":
        sys.exit("There is no GPU here. --tiny runs the same checks on CPU.")
    reference, large = recipes(bench)
    floors = FLOORS["demo" if reference.data == "demo" else "real"]
    with tempfile.TemporaryDirectory() as scratch:
        store = open_store(Path(scratch, "store"))
        pipeline = Pipeline(reference, prepare(load_text(reference.data), store), store)
        parts: dict[str, Part] = {
            "Training": partial(compare_training, large, store, steps=4 if tiny else 40),
            "Doctor": training_checks,
            "Distillation": partial(time_distillation, pipeline),
            "Decoding": partial(compare_decoding, pipeline, *((1, 12) if tiny else (3, 180))),
            "BLEU": lambda: [
                run_check("BLEU", partial(reaches_bleu, pipeline, floors), NUMERICS_REMEDY)
            ],
        }
        passed = [run(title, part) for title, part in parts.items()]
    print(f"Done in {time.perf_counter() - started:.0f} s")
    sys.exit(0 if all(passed) else 1)


def recipes(bench: Bench) -> tuple[Recipe, Recipe]:
    """The one that is trained to its end, and the one whose steps are timed."""
    if bench.options.tiny:
        return Recipe.model_validate(TINY), Recipe.model_validate(TINY)
    if all((bench.options.corpora / name).is_dir() for name in ("multi30k", "iwslt14-de-en")):
        return bench.reference(), bench.iwslt()
    print("--corpora lacks multi30k/ or iwslt14-de-en/, so these rates are on the demo's corpus.")
    return Recipe(data="demo"), Recipe.model_validate({"data": "demo"} | IWSLT_CONFIG)


def run(title: str, part: Part) -> bool:
    """Whether it ran and passed. The later parts run either way."""
    started, passed = time.perf_counter(), True
    print(f"\n== {title}")
    try:
        for check in part() or ():
            print(check)
            passed &= check.ok
    except Exception as error:
        print(CheckResult(title, passed := False, summarise_error(error)))
    print(f"{title} took {time.perf_counter() - started:.0f} s")
    return passed


def time_distillation(pipeline: Pipeline) -> None:
    distillation = pipeline.graph.student.corpus.distillation
    pipeline.make(distillation.teacher)
    started = time.perf_counter()
    pipeline.make(distillation)
    count, seconds = len(pipeline.workspace.dataset.corpus), time.perf_counter() - started
    print(f"{count / seconds:,.0f} sentences a second: {count:,}, with beam {distillation.beam}")


def reaches_bleu(pipeline: Pipeline, floors: tuple[float, float, float]) -> str:
    recipe, dataset, store = (
        pipeline.graph.recipe,
        pipeline.workspace.dataset,
        pipeline.workspace.store,
    )
    pipeline.make(*pipeline.graph.prerequisites)
    plain = recipe.decoding.model_copy(update={"npd": 1, "dedup": False})
    one_pass = Pipeline(recipe.model_copy(update={"decoding": plain}), dataset, store)
    scores = [
        s["bleu"]
        for s in (
            pipeline.record(pipeline.graph.teacher_scores),
            one_pass.score(),
            pipeline.score(),
        )
    ]
    finding = "the teacher scores {:.1f}, one pass {:.1f}, and NPD 9 {:.1f}".format(*scores)
    return require(
        all(score >= floor for score, floor in zip(scores, floors, strict=True)), finding
    )


def compare_training(recipe: Recipe, store: Store, steps: int) -> None:
    training_spec, dataset = (
        TrainingSpec.for_student(recipe),
        prepare(load_text(recipe.data), store),
    )
    fast = StepTimer(training_spec, dataset, steps)
    plain = StepTimer(
        training_spec,
        dataset,
        steps,
        replace(fast.runtime, precision="fp32", compiled=False, graphed=False),
    )
    sides = {
        "fast": lambda: fast.run().tokens_per_second,
        "plain": lambda: plain.run().tokens_per_second,
    }
    rates = take_turns(sides, rounds=3)
    way = fast.runtime.describe() | {"graphs": fast.runtime.graphed}
    print(f"{way}, ready after {fast.run().startup_seconds:.0f} s")
    print(f"{spread(rates['fast'])} tokens a second; the target on an H100 is 1,000,000")
    ratio = spread(ratios(rates["fast"], rates["plain"]), ".1f")
    print(f"{ratio} times plain eager fp32, which does {spread(rates['plain'])}; the target is 5")


if __name__ == "__main__":
    main()
