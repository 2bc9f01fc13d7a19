"""Check the GPU path, and print the GPU rows of docs/performance.md. It needs `trainers/` alone.

    python -m benchmarks.check_gpu --corpora CORPORA

With --tiny it does the same at a toy size, on whatever device there is. It exits with 1 if a
check fails. The rates are printed, never judged.
"""

import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from benchmarks.decoding import compare_decoding
from benchmarks.harness import Bench, ratios, spread, take_turns
from trainers.checks.check import Check, checked, require
from trainers.checks.machine import device_checks
from trainers.checks.numerics import TRY_PLAINER, numerics
from trainers.checks.sharing import shared_rates
from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset, prepare
from trainers.data.text import Text
from trainers.pipeline.pipeline import Pipeline
from trainers.store import open_store
from trainers.training.measure import TimedSteps
from trainers.training.runtime import Runtime, default_device
from trainers.training.trajectory import Trajectory

TINY = {
    "data": "demo",
    "model": {"d_model": 32, "d_hidden": 32, "layers": 1, "heads": 2},
    "training": {"batch_tokens": 256, "learning_rate": 0.01, "warmup_steps": 20},
    "teacher": {"steps": 200, "beam": 1},
    "curriculum": {"total_steps": 200},
}
# The teacher, one pass, and NPD 9 with dedup. A model that learnt nothing scores under 0.1.
FLOORS = {"full": (33, 17, 25), "tiny": (1, 0.5, 0.5)}


def main() -> None:
    started = time.perf_counter()
    bench = Bench(__doc__, tiny={"action": "store_true"})
    tiny = bench.options.tiny
    reference = Recipe.model_validate(TINY) if tiny else bench.reference()
    large = reference if tiny else bench.iwslt()
    if not tiny and default_device().type != "cuda":
        sys.exit("There is no GPU here. --tiny runs the same checks on CPU.")
    with tempfile.TemporaryDirectory() as scratch:
        store = open_store(Path(scratch, "store"))
        dataset, large_dataset = (prepare(Text(r.data), store) for r in (reference, large))
        pipeline = Pipeline(reference, dataset, store)
        runtime = Runtime.choose(reference.model, reference.training, len(dataset.vocabulary))
        floors, passed = FLOORS["tiny" if tiny else "full"], True
        for check in chain(device_checks(), numerics(reference, dataset, runtime)):
            passed &= judged(check)
        passed &= judged(checked("BLEU", partial(reaches_bleu, pipeline, floors), TRY_PLAINER))
        compare_decoding(pipeline, rounds=1 if tiny else 3, sentences=12 if tiny else 300)
        compare_training(large, large_dataset, steps=4 if tiny else 40)
        counts, seconds = ((1, 2), 0.2) if tiny else ((1, 2, 4), 4)
        for count, rate in shared_rates(large, store, large_dataset, counts, seconds).items():
            print(f"  {count} at once: {rate:,.0f} tokens a second in all")
    print(f"Done in {time.perf_counter() - started:.0f} s")
    sys.exit(0 if passed else 1)


def judged(check: Check) -> bool:
    print(f"{'PASS' if check.ok else 'FAIL'}: {check.name}: {check.detail}", flush=True)
    return check.ok


def reaches_bleu(pipeline: Pipeline, floors: tuple[float, float, float]) -> str:
    recipe, dataset, store = (
        pipeline.graph.recipe,
        pipeline.workspace.dataset,
        pipeline.workspace.store,
    )
    pipeline.make(*pipeline.graph.setup)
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


def compare_training(recipe: Recipe, dataset: Dataset, steps: int) -> None:
    trajectory = Trajectory.of_student(recipe)
    fast = TimedSteps(trajectory, dataset, steps)
    plain = TimedSteps(
        trajectory,
        dataset,
        steps,
        replace(fast.runtime, precision="fp32", compiled=False, graphed=False),
    )
    sides = {
        "fast": lambda: fast.run().tokens_per_second,
        "plain": lambda: plain.run().tokens_per_second,
    }
    rates = take_turns(sides, rounds=3)
    print(f"Training, {fast.runtime.describe()}, ready after {fast.run().startup_seconds:.0f} s")
    print(f"  {spread(rates['fast'])} tokens a second; plain eager fp32, {spread(rates['plain'])}")
    print(f"  ratio {spread(ratios(rates['fast'], rates['plain']), '.1f')}", flush=True)


if __name__ == "__main__":
    main()
