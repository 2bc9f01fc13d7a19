"""Checks that a training step replayed from a CUDA graph does what an eager step does.

A graph freezes every Python number and every tensor's address. A fault of that kind only shows when
the graph is replayed on values other than those it captured, so each replay gets new ones.

A stepper owns a model and its optimiser, and takes one training step when called. A task is a k,
the number of tokens that the decoder predicts at once, where N is the whole sentence.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainers.checks import CheckFailed, CheckResult, require, run_check
from trainers.checks.numerics import (
    GRADIENT_TOLERANCE,
    NOT_COMPILED_MESSAGE,
    PAPER_OVERRIDES,
    Overrides,
    with_overrides,
)
from trainers.checks.synthetic import VOCAB_SIZE, random_corpus
from trainers.config.recipe import Recipe
from trainers.curriculum.schedule import K
from trainers.model.transformer import Transformer, new_transformer
from trainers.objectives import OBJECTIVES
from trainers.objectives.context import Batch
from trainers.training.batches import BatchLoader
from trainers.training.runtime import Runtime
from trainers.training.spec import TrainingSpec
from trainers.training.step import BatchSignature, Stepper, batch_signature

TASK_MIXES: list[list[K]] = [[1, 2, 3, 6, 9], [2, "N"], ["N"]]
"""The tasks that share a step. Each finite k divides the padded length, so shapes do not change."""
SCHEDULE_STEPS = 64
LEARNING_RATES = 0.002, 0.001, 0.004, 0.008
"""The learning rate of each round: warm-up, capture, replay, and replay after a restart."""
FIRST_JOB_OVERRIDES: Overrides = {
    "model": {"zero_start": False},  # or most weights would have no gradient to compare
    "curriculum": {"stages": [{"steps": SCHEDULE_STEPS, "ks": ["N"]}]},
}
NEXT_JOB_OVERRIDES: Overrides = {
    "model": {"dropout": 0.3},
    "training": {"seed": 2, "label_smoothing": 0.4, "muon_rate": 0.005},
}
"""The settings that may differ between two jobs that share a worker's graphs."""
LOSS_TOLERANCE = {"fp32": 0.002, "bf16": 0.02, "fp16": 0.02}
UPDATE_TOLERANCE = 0.25
"""A loose bound, as Muon amplifies rounding. A stale rate changes an update by 75% or more."""
GRAPHS_REMEDY = "Set CURRICULUM_SEARCH_GRAPHS=no, which is slower, or update the driver and torch."


class StepErrors(NamedTuple):
    """How far a graphed step is from an eager one. All but `loss` are relative."""

    loss: float
    gradient: float
    update: float


def graph_checks(
    recipe: Recipe, wide_recipe: Recipe | None, runtime: Runtime
) -> Iterator[CheckResult]:
    """Check the CUDA graphs of each objective, optional loss, optimiser and kind of source.

    `wide_recipe` is checked with `torch.compile` as well. It is None if compiling does not work.
    """
    if not runtime.graphed:
        yield CheckResult("graphs", True, graphs_skip_reason(runtime), skipped=True)
        return
    variants: dict[str, Overrides] = {
        name: {"curriculum": {"objective": name}} for name in OBJECTIVES
    }
    for name, objective in OBJECTIVES.items():
        for loss_name, share_key in objective.optional_losses.items():
            variants[loss_name] = {"curriculum": {"objective": name, share_key: 0.5}}
    comparisons = {
        name: partial(check_graphed_steps, with_overrides(recipe, overrides), runtime)
        for name, overrides in variants.items()
    }
    paper_recipe = with_overrides(recipe, PAPER_OVERRIDES)
    comparisons["plain layers and Adam"] = partial(check_graphed_steps, paper_recipe, runtime)
    vector_recipe = with_overrides(recipe, {"model": {"length_predictor": True}})
    comparisons["vectors"] = partial(check_graphed_steps, vector_recipe, runtime, vectors=True)
    if wide_recipe:
        compiled_runtime = replace(runtime, compiled=True)
        comparisons["compiled layers"] = partial(check_graphed_steps, wide_recipe, compiled_runtime)
    for name, compare in comparisons.items():
        yield run_check(f"graphs of {name}", compare, GRAPHS_REMEDY)


def graphs_skip_reason(runtime: Runtime) -> str:
    return "switched off" if runtime.device.type == "cuda" else "only a GPU has them"


def check_graphed_steps(recipe: Recipe, runtime: Runtime, vectors: bool = False) -> str:
    """Train a graphed and an eager stepper side by side, and raise CheckFailed if they differ."""
    recipe = with_overrides(recipe, FIRST_JOB_OVERRIDES)
    next_recipe = with_overrides(recipe, NEXT_JOB_OVERRIDES)
    training_spec = TrainingSpec.for_student(recipe)
    with random_corpus(vectors) as corpus:
        warm_up, capture, replay, restarted = _batches_by_round(BatchLoader(corpus, training_spec))

    def new_model(job_recipe: Recipe) -> Transformer:
        return new_transformer(
            job_recipe.student_model, VOCAB_SIZE, corpus.source, job_recipe.training.seed
        )

    def new_stepper(job_recipe: Recipe, graphed: bool) -> Stepper:
        job_runtime = replace(runtime, graphed=graphed)
        return Stepper(
            new_model(job_recipe), job_recipe.training, job_runtime, training_spec.objective
        )

    graphed = new_stepper(recipe, graphed=True)
    eager = new_stepper(recipe, graphed=False)
    errors = _compare_round("the warm-up", graphed, eager, warm_up, LEARNING_RATES[0])
    errors += _compare_round("the capture", graphed, eager, capture, LEARNING_RATES[1])
    errors += _compare_round(
        "a replay on a new batch and rate", graphed, eager, replay, LEARNING_RATES[2]
    )
    graphed.reset(new_model(next_recipe), next_recipe.training)
    eager = new_stepper(next_recipe, graphed=False)
    errors += _compare_round(
        "a replay for the next job", graphed, eager, restarted, LEARNING_RATES[3]
    )
    require(graphed.runtime.compiled == runtime.compiled, NOT_COMPILED_MESSAGE)
    largest = StepErrors(*np.max(errors, axis=0))
    return f"over {len(errors)} steps on different batches, {_describe_errors(largest)}"


def _batches_by_round(loader: BatchLoader) -> list[tuple[list[Batch], ...]]:
    """Return a round of steps for each learning rate: a step per task mix and phase of the loss.

    A step is a list of batches. Every round has the same shapes. Its batches come from a later part
    of the schedule than the previous round's, so whatever the objective anneals differs too.
    """
    steps_by_graph = []
    for tasks in TASK_MIXES:
        by_phase: dict[int, dict[BatchSignature, list[list[Batch]]]] = defaultdict(dict)
        for step in range(SCHEDULE_STEPS):
            step_batches = loader.at(step, tasks)
            by_shapes = by_phase[step_batches[-1].phase]
            by_shapes.setdefault(batch_signature(step_batches), []).append(step_batches)
        for by_shapes in by_phase.values():
            same_shape_steps = max(by_shapes.values(), key=len)
            require(
                len(same_shape_steps) >= len(LEARNING_RATES), "too few batches have the same shape"
            )
            indices = np.linspace(0, len(same_shape_steps) - 1, len(LEARNING_RATES), dtype=int)
            steps_by_graph.append([same_shape_steps[index] for index in indices])
    return list(zip(*steps_by_graph, strict=True))


def _compare_round(
    name: str, graphed: Stepper, eager: Stepper, steps: Sequence[list[Batch]], learning_rate: float
) -> list[StepErrors]:
    """Run the steps on both steppers and return each one's errors. Raise if any is too large."""
    precision = eager.runtime.precision
    tolerances = StepErrors(
        LOSS_TOLERANCE[precision], GRADIENT_TOLERANCE[precision], UPDATE_TOLERANCE
    )
    round_errors = []
    for batches in steps:
        errors = _compare_step(graphed, eager, batches, learning_rate)
        if not graphed.runtime.graphed:
            raise CheckFailed(f"no graph was captured: {graphed.graph_failure}")
        is_close = all(
            error <= tolerance for error, tolerance in zip(errors, tolerances, strict=True)
        )
        require(is_close, f"in {name}, {_describe_errors(errors)}")
        round_errors.append(errors)
    return round_errors


def _compare_step(
    graphed: Stepper, eager: Stepper, batches: list[Batch], learning_rate: float
) -> StepErrors:
    """Take one step with each stepper and return the errors.

    The eager state is then copied to the graphed stepper, so that rounding cannot accumulate.
    """
    weights_before = _weights(eager)
    moments_before = _first_moments(eager)
    graphed(batches, learning_rate)
    eager(batches, learning_rate)
    errors = StepErrors(
        loss=abs(graphed.pop_loss_sum() - eager.pop_loss_sum()),
        # A graph's gradients are in its own memory, but the first moments are linear in them.
        gradient=_relative_error(moments_before, _first_moments(graphed), _first_moments(eager)),
        update=max(
            _relative_error(weights_before, _weights(graphed, part), _weights(eager, part))
            for part in ("embedding.", "encoder.", "decoder.")  # Adam's and Muon's, apart
        ),
    )
    graphed.model.load_state_dict(eager.model.state_dict())
    graphed.load_state_dict(eager.state_dict())
    return errors


def _weights(stepper: Stepper, prefix: str = "") -> dict[str, Tensor]:
    return _clone_with_prefix(stepper.model.state_dict(), prefix)


def _first_moments(stepper: Stepper) -> dict[str, Tensor]:
    """Return a copy of the optimiser's first moments: Muon's momentum and Adam's `exp_avg`."""
    return _clone_with_prefix(stepper.state_dict(), "momentum/", "exp_avg/")


def _clone_with_prefix(tensors: Mapping[str, Tensor], *prefixes: str) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items() if name.startswith(prefixes)}


def _relative_error(
    before: Mapping[str, Tensor], actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]
) -> float:
    """Return ‖actual - expected‖ / ‖expected - before‖, over the tensors in `expected`."""
    error = torch.cat([(actual[name] - expected[name]).flatten() for name in expected])
    change = torch.cat([(expected[name] - before[name]).flatten() for name in expected])
    # After an overflow in fp16, neither has moved.
    return float((error.norm() / change.norm().clamp(min=1e-12)).nan_to_num(nan=torch.inf))


def _describe_errors(errors: StepErrors) -> str:
    return (
        f"the loss differs from an eager step's by {errors.loss:.4f}, the gradient by "
        f"{errors.gradient:.1%} and the update by {errors.update:.1%}"
    )
