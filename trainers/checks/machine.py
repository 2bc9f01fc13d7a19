"""The full set of checks for one machine: its devices, then training on the demo corpus.

Each check returns a description of what it measured, or raises CheckFailed.
"""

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
from trainers.checks.numerics import COMPILED_LAYERS_CHECK, NUMERICS_REMEDY, numerics_checks
from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset, prepare
from trainers.data.loading import load_text
from trainers.environment import has_gpu
from trainers.store import Store, open_store
from trainers.training.runtime import Runtime
from trainers.training.spec import TrainingSpec
from trainers.training.throughput import StepTimer, best_gpu_fraction, concurrent_throughputs

CU126_TORCH_VERSION = "2.13.0"
"""A release of torch that has a build for CUDA 12.6, which later ones may lack."""
SMALL_CONFIG = {
    "model": {"d_model": 64, "d_hidden": 64, "layers": 1},
    "training": {"batch_tokens": 256},
}
"""A model too small to be compiled, since compiling it for every objective would take minutes."""
IWSLT_CONFIG = {
    "model": {"d_model": 256, "d_hidden": 256, "layers": 6},
    "training": {"batch_tokens": 4096},
}
WIDE_CONFIG = SMALL_CONFIG | {"model": IWSLT_CONFIG["model"] | {"layers": 1}}
"""A one-layer model that compiles to the same kernels as the IWSLT model, yet is quick on a CPU."""
INSTALL_PAGE = "https://pytorch.org/get-started/locally/"


def machine_checks() -> Iterator[CheckResult]:
    torch.set_num_threads(1)
    yield from device_checks()
    yield from training_checks()


def training_checks() -> Iterator[CheckResult]:
    """Check the numerics of training, its CUDA graphs and decoding, then measure throughput."""
    small_recipe, wide_recipe, default_recipe = (
        Recipe.model_validate({"data": "demo"} | size) for size in (SMALL_CONFIG, WIDE_CONFIG, {})
    )
    with tempfile.TemporaryDirectory() as temp_dir:
        store = open_store(Path(temp_dir))
        dataset = prepare(load_text(small_recipe.data), store)
        default_runtime = Runtime.choose(
            default_recipe.model, default_recipe.training, len(dataset.vocabulary)
        )
        runtime = replace(default_runtime, compiled=False)
        can_compile = False
        for result in numerics_checks(small_recipe, wide_recipe, dataset, runtime):
            can_compile |= result.name == COMPILED_LAYERS_CHECK and result.ok
            yield result
        yield from graph_checks(small_recipe, wide_recipe if can_compile else None, runtime)
        yield from decoding_checks(small_recipe, dataset, runtime)
        if runtime.device.type == "cuda":
            check_speed = partial(_check_gpu_speed, store, default_runtime, dataset)
        else:
            check_speed = partial(_check_cpu_speed, default_recipe, runtime, dataset)
        yield run_check("speed", check_speed, NUMERICS_REMEDY)


def device_checks() -> Iterator[CheckResult]:
    """Check a matrix product on the CPU and on each GPU, and NCCL if there are several GPUs."""
    yield run_check("device cpu", partial(_check_matmul, torch.device("cpu")), "Reinstall torch.")
    advice = torch_build_advice(torch.version.cuda)
    if not torch.cuda.is_available():
        yield run_check("device cuda", _check_no_gpu_present, advice)
        return
    for index in range(torch.cuda.device_count()):
        device = torch.device("cuda", index)
        yield run_check(f"device {device}", partial(_check_matmul, device), advice)
    if torch.cuda.device_count() > 1:
        yield run_check(
            "nccl", _check_all_reduce, "NCCL_DEBUG=INFO says more. Use one GPU for each trial."
        )


def torch_build_advice(cuda_version: str | None) -> str:
    """Return what to install if torch, built for this CUDA version or none, cannot use a GPU."""
    requirement = f"torch=={CU126_TORCH_VERSION}"
    if cuda_version and cuda_version.startswith("12."):
        advice = (
            f"This torch is built for CUDA {cuda_version}, which needs driver 525 or later. "
            "For B200 and later GPUs, install driver 580 and torch's cu130 build"
        )
    elif cuda_version:
        advice = (
            f"This torch is built for CUDA {cuda_version}, which needs driver 580 or later and "
            "has no kernels for V100. With an older driver or a V100, install the cu126 build of "
            f"{requirement}. B200 and later GPUs need the newer driver instead"
        )
    else:
        advice = (
            "This torch is built without CUDA. Install torch's cu130 build, or with a driver "
            f"before 580 or a V100, the cu126 build of {requirement}"
        )
    return f"{advice}. Uninstall torch first, and see {INSTALL_PAGE} for the command."


def _check_all_reduce() -> str:
    num_gpus = torch.cuda.device_count()
    tensors = [torch.ones(1024, device=torch.device("cuda", index)) for index in range(num_gpus)]
    torch.cuda.nccl.all_reduce(tensors)
    require(all(bool((tensor == num_gpus).all()) for tensor in tensors), "the GPUs' sums are wrong")
    return f"{num_gpus} GPUs add up a tensor"


def _check_no_gpu_present() -> str:
    """Check, given that torch sees no GPU, that the machine really has none."""
    require(not has_gpu(), f"nvidia-smi lists a GPU, but torch {torch.__version__} cannot use it")
    return "there is no GPU, so training runs on CPU"


def _check_matmul(device: torch.device) -> str:
    matrix = torch.randn(256, 256, generator=torch.Generator().manual_seed(0))
    product = (matrix.to(device) @ matrix.to(device)).cpu().double()
    require(product.allclose(matrix.double() @ matrix.double(), atol=0.1), "its products are wrong")
    if device.type == "cpu":
        return f"torch {torch.__version__}, with {torch.backends.cpu.get_cpu_capability()}"
    free_gib, total_gib = (size / 2**30 for size in torch.cuda.mem_get_info(device))
    return f"{torch.cuda.get_device_name(device)}, with {free_gib:.0f} of {total_gib:.0f} GiB free"


def _check_cpu_speed(recipe: Recipe, runtime: Runtime, dataset: Dataset) -> str:
    tokens_per_second = (
        StepTimer(TrainingSpec.for_student(recipe), dataset, 8, runtime).run().tokens_per_second
    )
    return (
        f"{tokens_per_second:,.0f} tokens a second on one thread, for the default model, "
        "uncompiled. Use search.gpus_per_trial: 0"
    )


def _check_gpu_speed(store: Store, expected_runtime: Runtime, dataset: Dataset) -> str:
    """Measure throughput with 1, 2 and 4 trials on the GPU, and recommend a share for each."""
    recipe = Recipe.model_validate({"data": "demo"} | IWSLT_CONFIG)
    # Train as a study does, with compiled layers in CUDA graphs. This warms the compile cache too.
    actual_runtime = StepTimer(TrainingSpec.for_student(recipe), dataset, 1).runtime
    require(
        actual_runtime == expected_runtime,
        "compiled layers or their graphs failed, as the warning says",
    )
    throughputs = concurrent_throughputs(recipe, store, dataset, (1, 2, 4), seconds=2)
    summary = ", ".join(
        f"{throughput:,.0f} with {count} at once" for count, throughput in throughputs.items()
    )
    return (
        f"tokens a second for the paper's IWSLT model: {summary}. "
        f"Use search.gpus_per_trial: {best_gpu_fraction(throughputs):g}"
    )
