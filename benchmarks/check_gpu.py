"""Check the GPU path, and print the GPU rows of docs/performance.md. It needs `trainers/` alone.

    python -m benchmarks.check_gpu --corpora CORPORA

With --tiny it does the same at a toy size, on whatever device there is. It exits with 1 if a
check fails. The rates are printed, never judged.
"""

import multiprocessing
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from benchmarks.decoding import compare_decoding
from benchmarks.harness import Bench, ratios, spread, take_turns
from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset, prepare
from trainers.data.text import Text
from trainers.model.transformer import Transformer
from trainers.objectives import OBJECTIVES
from trainers.pipeline.pipeline import Pipeline
from trainers.store import Store, open_store
from trainers.training.batches import Batches
from trainers.training.checkpoints import WEIGHTS_FILE
from trainers.training.measure import TimedSteps
from trainers.training.runtime import Runtime, default_device
from trainers.training.step import Stepper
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
        checks = [
            *(losses_agree(reference, dataset, name) for name in OBJECTIVES),
            resumes(reference, dataset, Path(scratch)),
            reaches_bleu(pipeline, FLOORS["tiny" if tiny else "full"]),
        ]
        compare_decoding(pipeline, rounds=1 if tiny else 3, sentences=12 if tiny else 300)
        compare_training(large, large_dataset, steps=4 if tiny else 40)
        share_the_device(
            large, store, large_dataset, (1, 2) if tiny else (1, 2, 4), 0.2 if tiny else 4
        )
    print(f"Done in {time.perf_counter() - started:.0f} s")
    sys.exit(0 if all(checks) else 1)


def judged(passed: bool, finding: str) -> bool:
    print(f"{'PASS' if passed else 'FAIL'}: {finding}", flush=True)
    return passed


def losses_agree(recipe: Recipe, dataset: Dataset, name: str) -> bool:
    """The fast path against plain fp32 on CPU, with shapes that come often enough to be graphed."""
    recipe = recipe.model_copy(update={"curriculum": recipe.curriculum.changed(objective=name)})
    vocab_size, objective = len(dataset.vocabulary), recipe.curriculum.chosen_objective()

    def losses(runtime: Runtime) -> torch.Tensor:
        model = Transformer(recipe.model, vocab_size)
        stepper = Stepper(model, recipe.training, runtime, objective)
        batches, found = Batches(dataset.corpus, Trajectory.of_student(recipe)), []
        for step, ks in [*enumerate([[1], [2, 4], [8, 16], [16, "N"], ["N"]])] * 4:
            stepper(batches.at(step, ks), 0.0002 * (step + 1))
            found.append(stepper.take_loss())
        return torch.tensor(found)

    plain = losses(Runtime(torch.device("cpu"), "fp32", compiled=False))
    fast = losses(Runtime.choose(recipe.model, recipe.training, vocab_size))
    gap = (fast - plain).abs().max().item()
    finding = f"{name} goes from {plain[0]:.2f} to {plain[-1]:.2f}, within {gap:.3f} of the CPU's"
    return judged(gap < 0.05, finding)


def resumes(recipe: Recipe, dataset: Dataset, scratch: Path) -> bool:
    """A GPU's sums are not in a fixed order, so the gap is judged beside what training changed."""
    values = recipe.spelt_out() | {"curriculum": {"total_steps": 40}, "decoding": {"npd": 1}}
    values["training"] |= {"distillation": False}
    short = Recipe.model_validate(values)
    whole, resumed = (Pipeline(short, dataset, open_store(scratch / name)) for name in "ab")
    resumed.advance_student(20)
    one, other = (
        load_file(run.folder(run.graph.student) / WEIGHTS_FILE) for run in (whole, resumed)
    )
    first = Transformer(short.model, len(dataset.vocabulary), short.training.seed).state_dict()
    gap, moved = (sum((one[n] - to[n]).square().sum() for n in one).sqrt() for to in (other, first))
    return judged(
        gap < 0.05 * moved, f"a resumed run ends {gap / moved:.2%} of its way from a whole one"
    )


def reaches_bleu(pipeline: Pipeline, floors: tuple[float, float, float]) -> bool:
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
    return judged(all(score >= floor for score, floor in zip(scores, floors, strict=True)), finding)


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


def share_the_device(
    recipe: Recipe, store: Store, dataset: Dataset, counts: tuple[int, ...], seconds: float
) -> None:
    """The total rate of several trials at once, for choosing search.gpus_per_trial."""
    context = multiprocessing.get_context("spawn")
    together, results = context.Barrier(max(counts)), context.Queue()
    shared = recipe.spelt_out(), store, dataset.key, counts, seconds, together, results
    processes = [
        context.Process(target=_trial, args=(rank, *shared), daemon=True)
        for rank in range(max(counts))
    ]
    for process in processes:
        process.start()
    rates = [results.get(timeout=300) for _ in range(sum(counts))]
    for count in counts:
        total = sum(value for during, value in rates if during == count)
        print(f"  {count} at once: {total:,.0f} tokens a second in all")
    for process in processes:
        process.join()


def _trial(
    rank: int,
    values: dict[str, Any],
    store: Store,
    dataset: str,
    counts: tuple[int, ...],
    seconds: float,
    together: Any,
    results: Any,
) -> None:
    torch.set_num_threads(1)
    steps = TimedSteps(Trajectory.of_student(Recipe(**values)), Dataset(store, dataset), 10)
    for count in counts:
        together.wait()
        end, rates = time.perf_counter() + seconds, []
        while rank < count and (not rates or time.perf_counter() < end):
            rates.append(steps.run().tokens_per_second)
        if rates:
            results.put((count, len(rates) / sum(1 / value for value in rates)))


if __name__ == "__main__":
    main()
