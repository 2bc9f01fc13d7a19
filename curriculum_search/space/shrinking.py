"""`run --scale`: a smaller space, to try the real one out on."""

import json
from collections.abc import Callable
from typing import Any

from curriculum_search.space.space import Space
from trainers.config.curriculum import DEFAULT_TOTAL_STEPS
from trainers.config.file import value_at
from trainers.errors import InputError

STEPS = [
    *(f"curriculum.{phase}_steps" for phase in ("at", "sat", "nat", "total")),
    *("training.warmup_steps", "teacher.steps", "teacher.training.warmup_steps"),
    *("pretrain.steps", "pretrain.warmup_steps"),
]
SIZES = [
    *(f"model.{key}" for key in ("d_hidden", "layers", "encoder_layers", "decoder_layers")),
    "training.batch_tokens",
]


def shrunk(space: Space, scale: float) -> list[str]:
    """The assignments that multiply all its steps by `scale`, and its sizes by the fourth root.

    A narrower model needs a higher rate, so Adam's is divided by that root.
    """
    if not 0 < scale <= 1:
        raise InputError(f"--scale is {scale:g}. Give a number above 0 and up to 1, such as 0.1.")
    recipe, root = space.typical.recipe, scale**0.25
    values = recipe.model_dump(mode="json", by_alias=True)
    if not (recipe.curriculum.nat_steps or recipe.curriculum.total_steps):
        values["curriculum"]["total_steps"] = DEFAULT_TOTAL_STEPS
    stages = [f"curriculum.stages.{n}.steps" for n in range(len(recipe.curriculum.stages or ()))]
    changes = dict.fromkeys([*STEPS, *stages], _whole(scale))
    is_given = bool(recipe.teacher.path or recipe.start_from)  # and then decides the sizes
    for who in () if is_given else ("", "teacher."):
        heads = value_at(values, f"{who}model.heads")
        changes |= {f"{who}{key}": _whole(root) for key in SIZES}
        changes[f"{who}model.d_model"] = _whole(root, unit=2 * heads)
        changes[f"{who}training.learning_rate"] = lambda rate: round(
            min(rate / root, max(rate, 0.01)), 8
        )
    assignments = []
    for key, change in changes.items():
        span = space.ranges.get(key)
        if value := span.model_dump(exclude_defaults=True) if span else value_at(values, key):
            assignments.append(f"{key}={json.dumps(_changed(value, change))}")
    return assignments


def _whole(factor: float, unit: int = 1) -> Callable[[float], float]:
    return lambda value: max(round(value * factor / unit), 1) * unit if value else 0


def _changed(value: Any, change: Callable[[float], float]) -> Any:
    if isinstance(value, dict):
        return {key: _changed(item, change) for key, item in value.items()}
    if isinstance(value, tuple):
        return [*dict.fromkeys(_changed(item, change) for item in value)]
    return value if value is None or isinstance(value, bool) else change(value)
