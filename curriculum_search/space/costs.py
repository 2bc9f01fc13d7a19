"""The measures of what a recipe costs to train and to decode, which need no timing."""

from collections.abc import Callable, Collection

from trainers.config.recipe import Recipe

COST_FUNCTIONS: dict[str, Callable[[Recipe, int], int]] = {
    "steps": lambda recipe, _: recipe.curriculum.schedule().steps,
    "pre-training batches": lambda recipe, _: recipe.pretraining_batches,
    "parameters": lambda recipe, vocab_size: recipe.student_model.num_parameters(vocab_size),
    "decoder passes in training": lambda recipe, _: round(
        recipe.curriculum.chosen_objective().cost
    ),
    "batch tokens": lambda recipe, _: recipe.training.batch_tokens,
    "NPD candidates": lambda recipe, _: recipe.candidates,
}
"""The measures of cost, as functions of a recipe and its vocabulary size."""
MIN_COST_RATIO = 1.01
"""Costs within this ratio count as equal. `qk_norm`, for example, adds only a few parameters."""


def costs_differ(costs: Collection[float]) -> bool:
    return bool(costs) and max(costs) > MIN_COST_RATIO * min(costs)
