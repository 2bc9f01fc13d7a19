"""Checks that a training step replayed from a CUDA graph does what an eager step does.

A graph freezes every Python number and every tensor's address. A fault of that kind only shows when
the graph is replayed on values other than those it captured, so each replay gets new ones.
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
    GRADIENT_GAP,
    NOT_COMPILED,
    PAPERS_TRAINER,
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
"""Each finite k divides the corpus's width, so it does not change a batch's shape."""
SCHEDULE_STEPS = 64
RATES = 0.002, 0.001, 0.004, 0.008
"""The learning rate of each round: warm-up, capture, replay, and replay after a restart."""
FIRST_JOB: Overrides = {
    "model": {"zero_start": False},  # or most weights would have no gradient to compare
    "curriculum": {"stages": [{"steps": SCHEDULE_STEPS, "ks": ["N"]}]},
}
NEXT_JOB: Overrides = {
    "model": {"dropout": 0.3},
    "training": {"seed": 2, "label_smoothing": 0.4, "muon_rate": 0.005},
}
"""The settings that may differ between two jobs that share a worker's graphs."""
LOSS_GAP = {"fp32": 0.002, "bf16": 0.02, "fp16": 0.02}
UPDATE_GAP = 0.25
"""Muon amplifies rounding, so this is loose. A stale rate changes an update by 75% or more."""
REMEDY = "Set CURRICULUM_SEARCH_GRAPHS=no, which is slower, or update the driver and torch."


class StepGaps(NamedTuple):
    """How far a graphed step is from an eager one. All but `loss` are relative."""

    loss: float
    gradient: float
    update: float


def graph_checks(recipe: Recipe, wide: Recipe | None, runtime: Runtime) -> Iterator[CheckResult]:
    """Check the graphs of each kind of step. `wide` is compiled; it is None if nothing can be."""
    if not runtime.graphed:
        yield CheckResult("graphs", True, why_no_graphs(runtime), skipped=True)
        return
    variants: dict[str, Overrides] = {
        name: {"curriculum": {"objective": name}} for name in OBJECTIVES
    }
    for name, objective in OBJECTIVES.items():
        for loss_name, share_key in objective.optional_losses.items():
            variants[loss_name] = {"curriculum": {"objective": name, share_key: 0.5}}
    comparisons = {
        name: partial(check_graphed_steps, with_overrides(recipe, changes), runtime)
        for name, changes in variants.items()
    }
    papers = with_overrides(recipe, PAPERS_TRAINER)
    comparisons["plain layers and Adam"] = partial(check_graphed_steps, papers, runtime)
    captioner = with_overrides(recipe, {"model": {"length_predictor": True}})
    comparisons["vectors"] = partial(check_graphed_steps, captioner, runtime, vectors=True)
    if wide:
        compiled = replace(runtime, compiled=True)
        comparisons["compiled layers"] = partial(check_graphed_steps, wide, compiled)
    for name, compare in comparisons.items():
        yield run_check(f"graphs of {name}", compare, REMEDY)


def why_no_graphs(runtime: Runtime) -> str:
    return "switched off" if runtime.device.type == "cuda" else "only a GPU has them"


def check_graphed_steps(recipe: Recipe, runtime: Runtime, vectors: bool = False) -> str:
    """Train a graphed and an eager stepper side by side, and raise Failed where they differ."""
    recipe = with_overrides(recipe, FIRST_JOB)
    next_recipe = with_overrides(recipe, NEXT_JOB)
    training_spec = TrainingSpec.for_student(recipe)
    with random_corpus(vectors) as corpus:
        warm_up, capture, replay, restarted = _rounds(BatchLoader(corpus, training_spec))

    def new_model(job: Recipe) -> Transformer:
        return new_transformer(job.student_model, VOCAB_SIZE, corpus.source, job.training.seed)

    def new_stepper(job: Recipe, graphed: bool) -> Stepper:
        job_runtime = replace(runtime, graphed=graphed)
        return Stepper(new_model(job), job.training, job_runtime, training_spec.objective)

    graphed = new_stepper(recipe, graphed=True)
    eager = new_stepper(recipe, graphed=False)
    gaps = _compare_round("the warm-up", graphed, eager, warm_up, RATES[0])
    gaps += _compare_round("the capture", graphed, eager, capture, RATES[1])
    gaps += _compare_round("a replay on a new batch and rate", graphed, eager, replay, RATES[2])
    graphed.reset(new_model(next_recipe), next_recipe.training)
    eager = new_stepper(next_recipe, graphed=False)
    gaps += _compare_round("a replay for the next job", graphed, eager, restarted, RATES[3])
    require(graphed.runtime.compiled == runtime.compiled, NOT_COMPILED)
    largest = StepGaps(*np.max(gaps, axis=0))
    return f"over {len(gaps)} steps on different batches, {_describe(largest)}"


def _rounds(batches: BatchLoader) -> list[tuple[list[Batch], ...]]:
    """Return a round for each of RATES: a step for each task mix and each phase of the loss.

    Every round has the same shapes. Its batches come from a later part of the schedule than the
    last round's, so whatever the objective anneals differs too.
    """
    steps_by_graph = []
    for tasks in TASK_MIXES:
        by_phase: dict[int, dict[BatchSignature, list[list[Batch]]]] = defaultdict(dict)
        for step in range(SCHEDULE_STEPS):
            step_batches = batches.at(step, tasks)
            by_shapes = by_phase[step_batches[-1].phase]
            by_shapes.setdefault(batch_signature(step_batches), []).append(step_batches)
        for by_shapes in by_phase.values():
            commonest = max(by_shapes.values(), key=len)
            require(len(commonest) >= len(RATES), "too few batches have the same shape")
            indices = np.linspace(0, len(commonest) - 1, len(RATES), dtype=int)
            steps_by_graph.append([commonest[index] for index in indices])
    return list(zip(*steps_by_graph, strict=True))


def _compare_round(
    name: str, graphed: Stepper, eager: Stepper, steps: Sequence[list[Batch]], rate: float
) -> list[StepGaps]:
    precision = eager.runtime.precision
    limits = StepGaps(LOSS_GAP[precision], GRADIENT_GAP[precision], UPDATE_GAP)
    round_gaps = []
    for batches in steps:
        gaps = _compare_step(graphed, eager, batches, rate)
        if not graphed.runtime.graphed:
            raise CheckFailed(f"no graph was captured: {graphed.graph_failure}")
        is_close = all(gap <= limit for gap, limit in zip(gaps, limits, strict=True))
        require(is_close, f"in {name}, {_describe(gaps)}")
        round_gaps.append(gaps)
    return round_gaps


def _compare_step(graphed: Stepper, eager: Stepper, batches: list[Batch], rate: float) -> StepGaps:
    """Take one step with each. Then make them equal again, so that rounding cannot build up."""
    weights_before = _weights(eager)
    moments_before = _first_moments(eager)
    graphed(batches, rate)
    eager(batches, rate)
    gaps = StepGaps(
        loss=abs(graphed.pop_loss_sum() - eager.pop_loss_sum()),
        # A graph's gradients are in its own memory, but the first moments are linear in them.
        gradient=_relative_gap(moments_before, _first_moments(graphed), _first_moments(eager)),
        update=max(
            _relative_gap(weights_before, _weights(graphed, part), _weights(eager, part))
            for part in ("embedding.", "encoder.", "decoder.")  # Adam's and Muon's, apart
        ),
    )
    graphed.model.load_state_dict(eager.model.state_dict())
    graphed.load_state_dict(eager.state_dict())
    return gaps


def _weights(stepper: Stepper, prefix: str = "") -> dict[str, Tensor]:
    return _copies(stepper.model.state_dict(), prefix)


def _first_moments(stepper: Stepper) -> dict[str, Tensor]:
    return _copies(stepper.state_dict(), "momentum/", "exp_avg/")


def _copies(tensors: Mapping[str, Tensor], *prefixes: str) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items() if name.startswith(prefixes)}


def _relative_gap(
    before: Mapping[str, Tensor], actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]
) -> float:
    """The distance from `actual` to `expected`, as a share of that from `before`."""
    error = torch.cat([(actual[name] - expected[name]).flatten() for name in expected])
    change = torch.cat([(expected[name] - before[name]).flatten() for name in expected])
    # After an overflow in fp16, neither has moved.
    return float((error.norm() / change.norm().clamp(min=1e-12)).nan_to_num(nan=torch.inf))


def _describe(gaps: StepGaps) -> str:
    return (
        f"the loss differs from an eager step's by {gaps.loss:.4f}, the gradient by "
        f"{gaps.gradient:.1%} and the update by {gaps.update:.1%}"
    )
