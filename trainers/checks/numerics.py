"""Whether each fast way of training computes what the plain way does."""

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
from trainers.training.gradients import ForwardBackward, loss_and_gradients
from trainers.training.runtime import (
    Runtime,
    compile_function,
    configure_compiler,
    explain_compile_error,
)
from trainers.training.spec import TrainingSpec
from trainers.training.step import Stepper

Overrides = Mapping[str, Mapping[str, Any]]
"""New values for a recipe, by section and key."""

REFERENCE_RUNTIME = Runtime(torch.device("cpu"), "fp32", compiled=False)
TASKS: list[list[K]] = [[1], [2, 4], [8, 16], [16, "N"], ["N"]]
LOSS_GAP, RESUMED_GAP = 0.05, 0.05
GRADIENT_GAP = {"fp32": 0.01, "bf16": 0.1, "fp16": 0.1}
LOSS_SCALE = 1024.0
"""It keeps small gradients, such as the bigram loss's, from underflowing in fp16."""
ANNOTATED_PAIRS = 2000
NUMERICS_REMEDY = (
    "Try CURRICULUM_SEARCH_PRECISION=fp32, CURRICULUM_SEARCH_GRAPHS=no and "
    "CURRICULUM_SEARCH_COMPILE=no in turn, and train with the one that mends it."
)
COMPILED_LAYERS = "compiled layers"
NOT_COMPILED = "the layers did not compile, as the warning says"
PAPERS_TRAINER: Overrides = {
    "model": PLAIN_LAYERS,
    "training": {"optimiser": "adam"},
}


def numerics_checks(
    recipe: Recipe, wide: Recipe, dataset: Dataset, runtime: Runtime
) -> Iterator[CheckResult]:
    """Check eager steps on the device against the CPU's. Only the layers of `wide` are compiled."""
    runtime = replace(runtime, graphed=False)
    for name, objective in OBJECTIVES.items():
        if annotator := objective.annotator:
            annotating = partial(annotates, annotator, dataset)
            yield (check := run_check(annotator.name, annotating, annotator.remedy))
            if check.skipped:
                yield replace(check, name=f"objective {name}")
                continue
        agree = partial(losses_agree, recipe, dataset, name, runtime)
        yield run_check(f"objective {name}", agree, NUMERICS_REMEDY)
    papers = with_overrides(recipe, PAPERS_TRAINER)
    agree = partial(losses_agree, papers, dataset, "cross_entropy", runtime)
    yield run_check("plain layers and Adam", agree, NUMERICS_REMEDY)
    for name, objective in OBJECTIVES.items():
        # An inherited loss is checked with the objective that defines it.
        for loss_name, share_key in vars(objective).get("optional_losses", {}).items():
            settings = {"objective": name, share_key: 1.0}
            agree = partial(check_optional_loss_gradients, recipe, runtime, settings)
            yield run_check(loss_name, agree, NUMERICS_REMEDY)
    yield run_check("vectors", partial(check_vector_gradients, recipe, runtime), NUMERICS_REMEDY)
    yield (
        compiling := run_check(
            "compiling",
            partial(compiles, runtime.device),
            "Training goes on uncompiled, which is slower. Install g++ and python3-dev, or name a "
            "working compiler in CXX.",
        )
    )
    if compiling.ok:
        agree = partial(check_compiled_layers, wide, dataset, replace(runtime, compiled=True))
        yield run_check(COMPILED_LAYERS, agree, NUMERICS_REMEDY)
    yield run_check("resume", partial(resumes, recipe, dataset), NUMERICS_REMEDY)


def with_overrides(recipe: Recipe, changes: Overrides) -> Recipe:
    """Return the recipe with these keys of these sections replaced."""
    values = recipe.model_dump(by_alias=True, exclude_defaults=True)
    for section, settings in changes.items():
        values[section] = values.get(section, {}) | dict(settings)
    return Recipe.model_validate(values)


def with_objective(recipe: Recipe, objective: str) -> Recipe:
    return recipe.model_copy(
        update={"curriculum": recipe.curriculum.with_overrides(objective=objective)}
    )


def annotates(annotator: Annotator, dataset: Dataset) -> str:
    try:
        annotator.require_libraries()
    except InputError as error:
        raise CheckSkipped(error) from None
    corpus = dataset.corpus
    pairs = corpus.strided_indices(ANNOTATED_PAIRS).tolist()
    with tempfile.TemporaryDirectory() as scratch:
        sample = ((corpus.sentence(p, SOURCE), corpus.sentence(p, TARGET)) for p in pairs)
        write_corpus(Path(scratch), sample)
        return f"made for {len([*annotator.annotate(Corpus(Path(scratch)))]):,} pairs"


def losses_agree(recipe: Recipe, dataset: Dataset, objective: str, runtime: Runtime) -> str:
    recipe = with_objective(recipe, objective)
    (_, plain), (stepper, fast) = (
        _trained(recipe, dataset, one) for one in (REFERENCE_RUNTIME, runtime)
    )
    require(stepper.runtime.compiled == runtime.compiled, NOT_COMPILED)
    gap, first, last = (fast - plain).abs().max().item(), fast[len(TASKS) - 1], fast[-1]
    return require(
        gap < LOSS_GAP and bool(last < first),
        f"in {runtime.precision} on {runtime.device}, its loss goes from {first:.2f} to "
        f"{last:.2f}, within {gap:.3f} of the CPU's in fp32",
    )


def check_optional_loss_gradients(
    recipe: Recipe, runtime: Runtime, curriculum_settings: dict[str, object]
) -> str:
    """Compare gradients, since a loss such as the bigram loss is almost constant in a new model."""
    recipe = with_overrides(recipe, {"curriculum": curriculum_settings})
    with random_corpus() as corpus:
        return _gradients_agree(recipe, corpus, VOCAB_SIZE, ["N"], runtime)


def check_vector_gradients(recipe: Recipe, runtime: Runtime) -> str:
    """Compare a step on a source of vectors, with the length predictor that it has by default."""
    recipe = with_overrides(recipe, {"model": {"length_predictor": True}})
    with random_corpus(vectors=True) as corpus:
        return _gradients_agree(recipe, corpus, VOCAB_SIZE, [1, 4, "N"], runtime)


def compiles(device: torch.device) -> str:
    """The loss alone, which needs all that a layer does and is ready sooner."""
    generator = torch.Generator().manual_seed(0)
    states, embedding = (torch.randn(rows, 32, generator=generator) for rows in (40, 100))
    tensors = states, embedding, torch.arange(40), torch.ones(40), torch.tensor(0.1)
    inputs = [tensor.to(device) for tensor in tensors]
    try:
        configure_compiler()
        found = compile_function(loss_and_gradients)(*inputs)
    except Exception as error:
        raise CheckFailed(f"it failed. {explain_compile_error(error)}") from None
    torch.testing.assert_close(found, loss_and_gradients(*inputs), atol=0.02, rtol=0.02)
    return "the compiled loss and its gradients agree with the plain ones"


def check_compiled_layers(recipe: Recipe, dataset: Dataset, runtime: Runtime) -> str:
    """Adam hides a gradient's size from the losses, so the gradients are compared too."""
    vocab_size = len(dataset.vocabulary)
    finding = _gradients_agree(recipe, dataset.corpus, vocab_size, [1, 4, "N"], runtime)
    return f"{finding}, and {losses_agree(recipe, dataset, 'cross_entropy', runtime)}"


def resumes(recipe: Recipe, dataset: Dataset) -> str:
    """A GPU's sums are not in a fixed order, so the gap is judged beside what training changed."""
    values = recipe.resolved() | {"curriculum": {"total_steps": 40}, "decoding": {"npd": 1}}
    values["training"] |= {"distillation": False}
    short = Recipe.model_validate(values)
    with tempfile.TemporaryDirectory() as scratch:
        whole, resumed = (Pipeline(short, dataset, open_store(Path(scratch, n))) for n in "ab")
        resumed.advance_student(20)
        one, other = (load_file(p.folder(p.graph.student) / WEIGHTS_FILE) for p in (whole, resumed))
    first = Transformer(short.model, len(dataset.vocabulary), short.training.seed).state_dict()
    gap, moved = (
        torch.cat([(one[name] - to[name]).flatten() for name in one]).norm().item()
        for to in (other, first)
    )
    finding = f"a resumed run ends {gap / moved:.2%} of its way from a whole one"
    return require(gap < RESUMED_GAP * moved, finding)


def _gradients_agree(
    recipe: Recipe, corpus: Corpus, vocab_size: int, tasks: list[K], runtime: Runtime
) -> str:
    expected = _gradients(recipe, corpus, vocab_size, tasks, REFERENCE_RUNTIME)
    actual = _gradients(recipe, corpus, vocab_size, tasks, runtime)
    gaps = [(b - a).norm() / a.norm() for a, b in zip(expected, actual, strict=True)]
    gap = torch.stack(gaps).max().item()
    finding = f"the gradients are within {gap:.2%} of the CPU's plain ones"
    return require(gap < GRADIENT_GAP[runtime.precision], finding)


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
    require(backward.compiled == runtime.compiled, NOT_COMPILED)
    return [
        torch.cat([p.grad.flatten() for p in part.parameters() if p.grad is not None]).cpu()
        for part in (model.embedding, model.encoder, model.decoder)
    ]


def _trained(recipe: Recipe, dataset: Dataset, runtime: Runtime) -> tuple[Stepper, Tensor]:
    """Return the stepper and its losses after four passes over a batch for each of TASKS."""
    training_spec = TrainingSpec.for_student(recipe)
    model = Transformer(training_spec.model, len(dataset.vocabulary))
    stepper = Stepper(model, recipe.training, runtime, training_spec.objective)
    batches, losses = BatchLoader(dataset.corpus, training_spec), []
    for index, ks in [*enumerate(TASKS, start=1)] * 4:
        step = index * training_spec.steps // len(TASKS) - 1  # to the end of any annealing
        stepper(batches.at(step, ks), 0.0002 * index)
        losses.append(stepper.pop_loss_sum())
    return stepper, torch.tensor(losses)
