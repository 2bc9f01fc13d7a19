"""Checks that training on the device, in mixed precision or compiled, matches fp32 on the CPU.

Each `check_` function returns a description of what it measured, or raises CheckFailed. A task is
a k, the number of tokens that the decoder predicts at once, where N is the whole sentence.
"""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from trainers.checks import CheckFailed, CheckResult, CheckSkipped, require, run_check
from trainers.checks.synthetic import VOCAB_SIZE, random_corpus
from trainers.config.recipe import Recipe
from trainers.config.upgrade import PLAIN_LAYERS
from trainers.curriculum.schedule import K
from trainers.data.corpus import SOURCE, TARGET, Corpus, write_corpus
from trainers.data.dataset import Dataset
from trainers.errors import InputError
from trainers.model.transformer import Transformer, new_transformer
from trainers.objectives import OBJECTIVES
from trainers.objectives.base import Annotator
from trainers.pipeline.pipeline import Pipeline
from trainers.store import open_store
from trainers.training.batches import BatchLoader
from trainers.training.checkpoints import WEIGHTS_FILE
from trainers.training.cross_entropy import compile_loss, loss_and_gradients
from trainers.training.gradients import ForwardBackward
from trainers.training.runtime import (
    Runtime,
    configure_compiler,
    explain_compile_error,
)
from trainers.training.spec import TrainingSpec
from trainers.training.step import Stepper

Overrides = Mapping[str, Mapping[str, Any]]
"""New values for a recipe, by section and key."""

REFERENCE_RUNTIME = Runtime(torch.device("cpu"), "fp32", compiled=False)
TASK_MIXES: list[list[K]] = [[1], [2, 4], [8, 16], [16, "N"], ["N"]]
LOSS_TOLERANCE = 0.05
RESUME_TOLERANCE = 0.05
GRADIENT_TOLERANCE = {"fp32": 0.01, "bf16": 0.1, "fp16": 0.1}
LOSS_SCALE = 1024.0
"""The loss scale that keeps small gradients, such as the bigram loss's, from underflow in fp16."""
NUM_ANNOTATED_PAIRS = 2000
NUMERICS_REMEDY = (
    "Try CURRICULUM_SEARCH_PRECISION=fp32, CURRICULUM_SEARCH_GRAPHS=no and "
    "CURRICULUM_SEARCH_COMPILE=no in turn, and train with the one that mends it."
)
COMPILER_REMEDY = (
    "Training goes on uncompiled, which is slower. Install g++ and python3-dev, or name a "
    "working compiler in CXX."
)
COMPILED_LAYERS_CHECK = "compiled layers"
NOT_COMPILED_MESSAGE = "the layers did not compile, as the warning says"
PAPER_OVERRIDES: Overrides = {
    "model": PLAIN_LAYERS,
    "training": {"optimiser": "adam"},
}


def numerics_checks(
    recipe: Recipe, wide_recipe: Recipe, dataset: Dataset, runtime: Runtime
) -> Iterator[CheckResult]:
    """Check eager training steps on the device against the CPU's, then compiling and resuming.

    Only the layers of `wide_recipe` are compiled.
    """
    runtime = replace(runtime, graphed=False)
    for name, objective in OBJECTIVES.items():
        annotator = objective.annotator
        if annotator:
            check = partial(check_annotator, annotator, dataset)
            result = run_check(annotator.name, check, annotator.remedy)
            yield result
            if result.skipped:
                yield replace(result, name=f"objective {name}")
                continue
        check = partial(check_losses, recipe, dataset, name, runtime)
        yield run_check(f"objective {name}", check, NUMERICS_REMEDY)
    paper_recipe = with_overrides(recipe, PAPER_OVERRIDES)
    check = partial(check_losses, paper_recipe, dataset, "cross_entropy", runtime)
    yield run_check("plain layers and Adam", check, NUMERICS_REMEDY)
    for name, objective in OBJECTIVES.items():
        # An inherited loss is checked with the objective that defines it.
        for loss_name, share_key in vars(objective).get("optional_losses", {}).items():
            settings = {"objective": name, share_key: 1.0}
            check = partial(check_optional_loss_gradients, recipe, runtime, settings)
            yield run_check(loss_name, check, NUMERICS_REMEDY)
    yield run_check("vectors", partial(check_vector_gradients, recipe, runtime), NUMERICS_REMEDY)
    result = run_check("compiling", partial(check_compile, runtime.device), COMPILER_REMEDY)
    yield result
    if result.ok:
        compiled_runtime = replace(runtime, compiled=True)
        check = partial(check_compiled_layers, wide_recipe, dataset, compiled_runtime)
        yield run_check(COMPILED_LAYERS_CHECK, check, NUMERICS_REMEDY)
    yield run_check("resume", partial(check_resume, recipe, dataset), NUMERICS_REMEDY)


def with_overrides(recipe: Recipe, overrides: Overrides) -> Recipe:
    """Return the recipe with these keys of these sections replaced."""
    values = recipe.model_dump(by_alias=True, exclude_defaults=True)
    for section, settings in overrides.items():
        values[section] = values.get(section, {}) | dict(settings)
    return Recipe.model_validate(values)


def with_objective(recipe: Recipe, objective: str) -> Recipe:
    return recipe.model_copy(
        update={"curriculum": recipe.curriculum.with_overrides(objective=objective)}
    )


def check_annotator(annotator: Annotator, dataset: Dataset) -> str:
    """Run an objective's preprocessing, such as word alignment, on a sample of the corpus."""
    try:
        annotator.require_libraries()
    except InputError as error:
        raise CheckSkipped(error) from None
    corpus = dataset.corpus
    indices = corpus.strided_indices(NUM_ANNOTATED_PAIRS).tolist()
    with tempfile.TemporaryDirectory() as temp_dir:
        sample = (
            (corpus.sentence(index, SOURCE), corpus.sentence(index, TARGET)) for index in indices
        )
        write_corpus(Path(temp_dir), sample)
        return f"made for {len([*annotator.annotate(Corpus(Path(temp_dir)))]):,} pairs"


def check_losses(recipe: Recipe, dataset: Dataset, objective: str, runtime: Runtime) -> str:
    """Check that the loss falls over a few steps, and stays close to the CPU's in fp32."""
    recipe = with_objective(recipe, objective)
    _, expected_losses = _train_briefly(recipe, dataset, REFERENCE_RUNTIME)
    stepper, losses = _train_briefly(recipe, dataset, runtime)
    require(stepper.runtime.compiled == runtime.compiled, NOT_COMPILED_MESSAGE)
    error = (losses - expected_losses).abs().max().item()
    # Both are on the same batch: the last one of the first pass, and of the last pass.
    first_loss = losses[len(TASK_MIXES) - 1]
    last_loss = losses[-1]
    return require(
        error < LOSS_TOLERANCE and bool(last_loss < first_loss),
        f"in {runtime.precision} on {runtime.device}, its loss goes from {first_loss:.2f} to "
        f"{last_loss:.2f}, within {error:.3f} of the CPU's in fp32",
    )


def check_optional_loss_gradients(
    recipe: Recipe, runtime: Runtime, curriculum_settings: dict[str, object]
) -> str:
    """Check the gradients of the optional loss that `curriculum_settings` turns on.

    Its value would show little: the bigram loss, for one, is almost constant in a new model.
    """
    recipe = with_overrides(recipe, {"curriculum": curriculum_settings})
    with random_corpus() as corpus:
        return _check_gradients(recipe, corpus, VOCAB_SIZE, ["N"], runtime)


def check_vector_gradients(recipe: Recipe, runtime: Runtime) -> str:
    """Check the gradients for a source of feature vectors, with its default length predictor."""
    recipe = with_overrides(recipe, {"model": {"length_predictor": True}})
    with random_corpus(vectors=True) as corpus:
        return _check_gradients(recipe, corpus, VOCAB_SIZE, [1, 4, "N"], runtime)


def check_compile(device: torch.device) -> str:
    """Check `torch.compile` on the loss, which needs the same tools as a layer but is quicker."""
    generator = torch.Generator().manual_seed(0)
    hidden, embedding = (torch.randn(rows, 32, generator=generator) for rows in (40, 100))
    tensors = hidden, embedding, torch.arange(40), torch.ones(40), torch.tensor(0.1)
    inputs = [tensor.to(device) for tensor in tensors]
    try:
        configure_compiler()
        actual = compile_loss(inputs[0].device)(*inputs)
    except Exception as error:
        raise CheckFailed(f"it failed. {explain_compile_error(error)}") from None
    torch.testing.assert_close(actual, loss_and_gradients(*inputs), atol=0.02, rtol=0.02)
    return "the compiled loss and its gradients agree with the plain ones"


def check_compiled_layers(recipe: Recipe, dataset: Dataset, runtime: Runtime) -> str:
    """Check the losses of compiled layers, and their gradients, whose scale Adam would hide."""
    vocab_size = len(dataset.vocabulary)
    detail = _check_gradients(recipe, dataset.corpus, vocab_size, [1, 4, "N"], runtime)
    return f"{detail}, and {check_losses(recipe, dataset, 'cross_entropy', runtime)}"


def check_resume(recipe: Recipe, dataset: Dataset) -> str:
    """Check that a run resumed halfway ends with nearly the weights of an uninterrupted run.

    GPU reductions are not deterministic, so the error is relative to how far the weights moved.
    """
    values = recipe.resolved() | {"curriculum": {"total_steps": 40}, "decoding": {"npd": 1}}
    values["training"] |= {"distillation": False}
    recipe = Recipe.model_validate(values)
    with tempfile.TemporaryDirectory() as temp_dir:
        uninterrupted = Pipeline(recipe, dataset, open_store(Path(temp_dir, "a")))
        resumed = Pipeline(recipe, dataset, open_store(Path(temp_dir, "b")))
        resumed.advance_student(20)
        expected, actual = (
            load_file(pipeline.folder(pipeline.graph.student) / WEIGHTS_FILE)
            for pipeline in (uninterrupted, resumed)
        )
    initial = Transformer(recipe.model, len(dataset.vocabulary), recipe.training.seed).state_dict()
    error, distance_moved = (
        torch.cat([(expected[name] - weights[name]).flatten() for name in expected]).norm().item()
        for weights in (actual, initial)
    )
    detail = f"a resumed run ends {error / distance_moved:.2%} of its way from a whole one"
    return require(error < RESUME_TOLERANCE * distance_moved, detail)


def _check_gradients(
    recipe: Recipe, corpus: Corpus, vocab_size: int, tasks: list[K], runtime: Runtime
) -> str:
    """Check that one batch's gradients under `runtime` are close to the CPU's in fp32."""
    expected = _gradients(recipe, corpus, vocab_size, tasks, REFERENCE_RUNTIME)
    actual = _gradients(recipe, corpus, vocab_size, tasks, runtime)
    relative_errors = [
        (actual_part - expected_part).norm() / expected_part.norm()
        for expected_part, actual_part in zip(expected, actual, strict=True)
    ]
    max_error = torch.stack(relative_errors).max().item()
    detail = f"the gradients are within {max_error:.2%} of the CPU's plain ones"
    return require(max_error < GRADIENT_TOLERANCE[runtime.precision], detail)


def _gradients(
    recipe: Recipe, corpus: Corpus, vocab_size: int, tasks: list[K], runtime: Runtime
) -> list[Tensor]:
    """Return the scaled gradients of the embedding, the encoder and the decoder for one batch."""
    training_spec = TrainingSpec.for_student(recipe)
    # From a zero start, most of the layers' weights would have no gradient to compare.
    config = training_spec.model.model_copy(update={"zero_start": False})
    model = new_transformer(config, vocab_size, corpus.source).to(runtime.device)
    backward = ForwardBackward(
        model, recipe.training, runtime, training_spec.objective, in_place=False
    )
    batches = BatchLoader(corpus, training_spec).at(0, tasks)
    scaler = torch.amp.GradScaler(runtime.device.type, LOSS_SCALE)
    backward([batch.to(runtime.device) for batch in batches], scaler, may_split=False)
    require(backward.compiled == runtime.compiled, NOT_COMPILED_MESSAGE)
    return [
        torch.cat([p.grad.flatten() for p in part.parameters() if p.grad is not None]).cpu()
        for part in (model.embedding, model.encoder, model.decoder)
    ]


def _train_briefly(recipe: Recipe, dataset: Dataset, runtime: Runtime) -> tuple[Stepper, Tensor]:
    """Train for four passes over one batch per task mix, and return the stepper and its losses."""
    training_spec = TrainingSpec.for_student(recipe)
    model = Transformer(training_spec.model, len(dataset.vocabulary))
    stepper = Stepper(model, recipe.training, runtime, training_spec.objective)
    loader = BatchLoader(dataset.corpus, training_spec)
    losses = []
    for index, tasks in [*enumerate(TASK_MIXES, start=1)] * 4:
        step = index * training_spec.steps // len(TASK_MIXES) - 1  # to the end of any annealing
        stepper(loader.at(step, tasks), 0.0002 * index)
        losses.append(stepper.pop_loss_sum())
    return stepper, torch.tensor(losses)
