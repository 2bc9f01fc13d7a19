"""What makes a space the study that it is. A study is resumed only under an equal definition."""

from collections.abc import Iterator, Mapping
from typing import Any

from curriculum_search.space.ranges import Range
from curriculum_search.space.settings import LIMITS, SearchSettings
from trainers.config.pretraining import Pretrain
from trainers.config.recipe import Recipe

# fmt: off
FORMAT_1_NAMES = {
    "version", "steps", "beam", "seed", "sampler", "early_stopping", "baselines",
    "method", "temperature", "inner_rate", "inner_steps", "second_order",
    "d_model", "d_hidden", "layers", "heads", "dropout", "copy",
    "batch_tokens", "learning_rate", "warmup_steps", "cooldown", "label_smoothing", "clip_norm",
    "weight_decay", "adam_beta1", "adam_beta2", "distillation",
    "ks", "window", "pacing", "base", "rate",
    "at_steps", "sat_steps", "nat_steps", "total_steps", "stages",
    "npd", "dedup", "length_ratio",
}
# fmt: on
"""Keys with these names are in every definition. This list never grows: any other key is left out
at its default, so adding one to the file format changes no study."""


def definition(
    typical: Recipe, search: SearchSettings, ranges: Mapping[str, Range]
) -> dict[str, Any]:
    """The values by dotted key, without the data, whose contents the study adds."""
    values, defaults = _values(typical, search), _values(Recipe(data="demo"), SearchSettings())
    defaults |= {f"pretrain.{name}": info.default for name, info in Pretrain.model_fields.items()}
    objectives = typical.registry.objectives.values()
    searched = ranges.get("curriculum.objective")
    in_use = searched.extremes if searched else [typical.curriculum.objective]

    def is_default(key: str, value: object) -> bool:
        name = key.removeprefix("curriculum.")
        owners = [kind for kind in objectives if name in kind.model_fields]
        # So that a new objective with another default for this key changes no study.
        owners = [kind for kind in owners if kind.name in in_use] or owners[:1]
        usual = [owner.defaults()[name] for owner in owners] or [defaults.get(key)]
        return all(value == default for default in usual)

    fixed = {
        key: value
        for key, value in values.items()
        if key.rpartition(".")[2] in FORMAT_1_NAMES or not is_default(key, value)
    }
    if plugins := typical.registry.plugins:
        fixed["plugins"] = [plugin.digest for plugin in plugins]
    return fixed | {key: span.model_dump(mode="json") for key, span in ranges.items()}


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _values(recipe: Recipe, search: SearchSettings) -> dict[str, Any]:
    paths: dict[str, Any] = {"data": True, "pretrain": {"corpora"}, "teacher": {"path"}}
    values = recipe.model_dump(mode="json", by_alias=True, exclude=paths)
    return dict(flattened(values | {"search": search.model_dump(mode="json", exclude=LIMITS)}))
