"""All the checks of one machine, on the demo's generated corpus."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import torch.cuda.nccl

from trainers.checks import CheckResult, require, run_check
from trainers.checks.decoding import decoding_checks
from trainers.checks.graphs import graph_checks
from trainers.checks.numerics import COMPILED_LAYERS, NUMERICS_REMEDY, numerics_checks
from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset, prepare
from trainers.data.loading import load_text
from trainers.environment import has_gpu
from trainers.store import Store, open_store
from trainers.training.runtime import Runtime
from trainers.training.spec import TrainingSpec
from trainers.training.throughput import StepTimer, best_gpu_fraction, concurrent_throughputs

SMALL_CONFIG = {
    "model": {"d_model": 64, "d_hidden": 64, "layers": 1},
    "training": {"batch_tokens": 256},
}
"""Too small to be compiled, which for every objective would take minutes."""
IWSLT_CONFIG = {
    "model": {"d_model": 256, "d_hidden": 256, "layers": 6},
    "training": {"batch_tokens": 4096},
}
WIDE = SMALL_CONFIG | {"model": IWSLT_CONFIG["model"] | {"layers": 1}}
"""Its layers compile to the same code as the IWSLT model's, and a CPU can keep up with it."""
INSTALL_PAGE = "https://pytorch.org/get-started/locally/"


def machine_checks() -> Iterator[CheckResult]:
    torch.set_num_threads(1)
    yield from device_checks()
    yield from training_checks()


def training_checks() -> Iterator[CheckResult]:
    small, wide, reference = (
        Recipe.model_validate({"data": "demo"} | size) for size in (SMALL_CONFIG, WIDE, {})
    )
    with tempfile.TemporaryDirectory() as scratch:
        dataset = prepare(load_text(small.data), store := open_store(Path(scratch)))
        default = Runtime.choose(reference.model, reference.training, len(dataset.vocabulary))
        runtime = replace(default, compiled=False)
        compiles = False
        for check in numerics_checks(small, wide, dataset, runtime):
            compiles |= check.name == COMPILED_LAYERS and check.ok
            yield check
        yield from graph_checks(small, wide if compiles else None, runtime)
        yield from decoding_checks(small, dataset, runtime)
        on_gpu = runtime.device.type == "cuda"
        speed = (
            partial(_gpu_speed, store, default)
            if on_gpu
            else partial(_cpu_speed, reference, runtime)
        )
        yield run_check("speed", partial(speed, dataset), NUMERICS_REMEDY)


def device_checks() -> Iterator[CheckResult]:
    yield run_check("device cpu", partial(_multiplies, torch.device("cpu")), "Reinstall torch.")
    if not torch.cuda.is_available():
        yield run_check("device cuda", _no_gpu, torch_build_advice(torch.version.cuda))
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        device = torch.device("cuda", index)
        advice = torch_build_advice(torch.version.cuda)
        yield run_check(f"device {device}", partial(_multiplies, device), advice)
    if torch.cuda.is_available() and torch.cuda.device_count() > 1:
        yield run_check(
            "nccl", _gpus_add_up, "NCCL_DEBUG=INFO says more. Use one GPU for each trial."
        )


def torch_build_advice(cuda: str | None) -> str:
    """What to install when torch, built for this version of CUDA or for none, cannot use a GPU."""
    if cuda and cuda.startswith("12."):
        advice = (
            f"This torch is built for CUDA {cuda}, which needs driver 525 or later. For B200 and "
            "later GPUs, install driver 580 and torch's cu130 build"
        )
    elif cuda:
        advice = (
            f"This torch is built for CUDA {cuda}, which needs driver 580 or later and has no "
            "kernels for V100. With an older driver or a V100, install torch's cu126 build. B200 "
            "and later GPUs need the newer driver instead"
        )
    else:
        advice = (
            "This torch is built without CUDA. Install torch's cu130 build, or with a driver "
            "before 580 or a V100, its cu126 build"
        )
    return f"{advice}. Uninstall torch first, and see {INSTALL_PAGE} for the command."


def _gpus_add_up() -> str:
    count = torch.cuda.device_count()
    shares = [torch.ones(1024, device=torch.device("cuda", index)) for index in range(count)]
    torch.cuda.nccl.all_reduce(shares)
    require(all(bool((share == count).all()) for share in shares), "the GPUs' sums are wrong")
    return f"{count} GPUs add up a tensor"


def _no_gpu() -> str:
    require(not has_gpu(), f"nvidia-smi lists a GPU, but torch {torch.__version__} cannot use it")
    return "there is no GPU, so training runs on CPU"


def _multiplies(device: torch.device) -> str:
    matrix = torch.randn(256, 256, generator=torch.Generator().manual_seed(0))
    found = (matrix.to(device) @ matrix.to(device)).cpu().double()
    require(found.allclose(matrix.double() @ matrix.double(), atol=0.1), "its products are wrong")
    if device.type == "cpu":
        return f"torch {torch.__version__}, with {torch.backends.cpu.get_cpu_capability()}"
    free, total = (size / 2**30 for size in torch.cuda.mem_get_info(device))
    return f"{torch.cuda.get_device_name(device)}, with {free:.0f} of {total:.0f} GiB free"


def _cpu_speed(recipe: Recipe, runtime: Runtime, dataset: Dataset) -> str:
    rate = StepTimer(TrainingSpec.for_student(recipe), dataset, 8, runtime).run().tokens_per_second
    return (
        f"{rate:,.0f} tokens a second on one thread, for the default model, uncompiled. "
        "Use search.gpus_per_trial: 0"
    )


def _gpu_speed(store: Store, default: Runtime, dataset: Dataset) -> str:
    recipe = Recipe.model_validate({"data": "demo"} | IWSLT_CONFIG)
    # This is a study's own way, with compiled layers in graphs. It compiles for the trials too.
    found_runtime = StepTimer(TrainingSpec.for_student(recipe), dataset, 1).runtime
    require(found_runtime == default, "compiled layers or their graphs failed, as the warning says")
    rates = concurrent_throughputs(recipe, store, dataset, (1, 2, 4), seconds=2)
    found = ", ".join(f"{rate:,.0f} with {count} at once" for count, rate in rates.items())
    return (
        f"tokens a second for the paper's IWSLT model: {found}. "
        f"Use search.gpus_per_trial: {best_gpu_fraction(rates):g}"
    )
