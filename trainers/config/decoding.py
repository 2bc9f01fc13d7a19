"""The decoding method that a recipe's settings describe.

`decoding.k` is the number of tokens decoded at once: a number for SAT, or N (all) for NAT.
"""

from typing import Literal

from trainers.config.recipe import Recipe
from trainers.config.sections import MAX_ADAPTIVE_ITERATIONS
from trainers.curriculum.schedule import N
from trainers.decoding.methods import NAT, SAT, Beam, Method


def decoding_method(recipe: Recipe) -> Method:
    """Return the method that decodes at the recipe's `decoding.k`."""
    if recipe.decoding.k == N:
        return nat_method(recipe)
    if recipe.beam > 1:
        return Beam(recipe.beam, uses_student=True)
    return SAT(recipe.decoding.k, _removes_repeats(recipe))


def nat_method(recipe: Recipe, iterations: int | Literal["adaptive"] | None = None) -> NAT:
    """Return the method that decodes at k = N, with the recipe's iterations unless settings."""
    iterations = iterations or recipe.iterations
    objective = recipe.curriculum.chosen_objective()
    return NAT(
        recipe.candidates,
        _removes_repeats(recipe),
        MAX_ADAPTIVE_ITERATIONS if iterations == "adaptive" else iterations,
        objective.decode,
        objective.confidence,
        _objective_settings(recipe),
    )


def active_decoding_options(recipe: Recipe) -> dict[str, object]:
    """Return the optional decoding settings that are switched on. Store keys hash only these."""
    off_values = {"iterations": 1, "average": 1, "k": N, "beam": 1}
    off_values |= recipe.registry.neutral_decoding
    options = {
        "iterations": recipe.iterations,
        "average": recipe.decoding.average,
        "k": recipe.decoding.k,
        "beam": recipe.beam,
        **_objective_settings(recipe),
    }
    return {key: value for key, value in options.items() if value != off_values[key]}


def _objective_settings(recipe: Recipe) -> dict[str, object]:
    """Return the keys that objectives add to `decoding`, switched off if they have no effect."""
    settings = recipe.decoding.objective_settings.items()
    effective = {key: value for key, value in settings if recipe.has_effect(f"decoding.{key}")}
    return recipe.registry.neutral_decoding | effective


def _removes_repeats(recipe: Recipe) -> bool:
    return recipe.decoding.dedup and recipe.has_effect("decoding.dedup")
