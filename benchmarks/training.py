"""Training speed in real target tokens a second, and where a step's time goes.

Set CURRICULUM_SEARCH_PRECISION=fp32 for what a CPU without bf16 gets.
"""

import statistics
from collections import Counter
from collections.abc import Callable

import torch

from benchmarks.harness import FORMAT_1, Bench, changed, rate, ratios, spread, take_turns
from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset
from trainers.training.runtime import PRECISIONS, Runtime
from trainers.training.spec import TrainingSpec
from trainers.training.throughput import StepTimer

STEPS = {"reference": 24, "iwslt": 3}


def main() -> None:
    bench = Bench(__doc__, size={"choices": list(STEPS), "default": "reference"})
    recipe, steps = getattr(bench, bench.options.size)(), STEPS[bench.options.size]
    dataset = bench.dataset(recipe)
    ours = StepTimer(TrainingSpec.for_teacher(recipe), dataset, steps)
    plain = changed(recipe, {f"teacher.{key}": value for key, value in FORMAT_1.items()})
    earlier = StepTimer(TrainingSpec.for_teacher(plain), dataset, steps)
    curriculum = StepTimer(TrainingSpec.for_student(recipe), dataset, steps)
    print(f"{ours.runtime.describe()}\nReady after {ours.run().startup_seconds:.0f} s")
    sides = {
        "k = 1": lambda: ours.run().tokens_per_second,
        "k = 1 in version 1": lambda: earlier.run().tokens_per_second,
        "the whole curriculum": lambda: curriculum.run().tokens_per_second,
        "peak": peak_products(ours.runtime),
    }
    rates = take_turns(sides, bench.options.rounds)

    peak = rates.pop("peak")
    for name, values in rates.items():
        print(f"{name}: {spread(values)} tokens a second")
    useful = [value * products_per_token(recipe, dataset) for value in rates["k = 1"]]
    print(
        f"Share of the peak, {statistics.median(peak) / 1e9:.0f} GFLOP/s: "
        f"{spread(ratios(useful, peak), '.0%')}"
    )
    for part, share in profile(ours).most_common():
        print(f"  {share:4.0%} {part}")


def peak_products(runtime: Runtime) -> Callable[[], float]:
    """FLOP/s of a large matrix product in the training's precision."""
    square = torch.randn(1024, 1024, device=runtime.device).to(PRECISIONS[runtime.precision])
    return rate(lambda: [square @ square.T for _ in range(20)][-1].sum().item(), 20 * 2 * 1024**3)


def products_per_token(recipe: Recipe, dataset: Dataset) -> float:
    """FLOPs in the weight matrices, forward and back, per real target token and its source."""
    width, hidden = recipe.model.d_model, recipe.model.d_hidden
    each_side = recipe.model.layers * (6 * width**2 + 2 * width * hidden)
    return 6 * (
        each_side / dataset.corpus.length_ratio + each_side + width * len(dataset.vocabulary)
    )


def profile(steps: StepTimer) -> Counter[str]:
    """Where the host's time goes."""
    parts = {
        "weight products": ("aten::mm", "aten::addmm"),
        "attention's products and Muon's": ("aten::bmm", "aten::baddbmm"),
        "fused kernels: softmax, norms, dropout, loss": ("## Call CompiledFxGraph",),
        "optimiser and clipping": (
            "aten::_fused_adam",
            "Optimizer",
            "aten::linalg_",
            "aten::_foreach",
        ),
        "other tensor operations": ("aten::",),
        "Python and autograd": ("",),
    }
    with torch.profiler.profile() as profiler:
        steps.run()
    events, shares = profiler.key_averages(), Counter[str]()
    total = sum(event.self_cpu_time_total for event in events)
    for event in events:
        part = next(name for name, starts in parts.items() if event.key.startswith(starts))
        shares[part] += event.self_cpu_time_total / total
    return shares


if __name__ == "__main__":
    main()
