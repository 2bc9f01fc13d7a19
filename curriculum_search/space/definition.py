"""What makes a space the study that it is. A study is resumed only under an equal definition."""

from collections.abc import Iterator, Mapping
from typing import Any

from curriculum_search.space.ranges import Range
from curriculum_search.space.settings import LIMITS, SearchSettings
from trainers.config.recipe import Recipe


def definition(
    typical: Recipe, search: SearchSettings, ranges: Mapping[str, Range], version: int
) -> dict[str, Any]:
    """The values by dotted key, without the data, whose contents the study adds.

    All are spelt out but the objectives' defaults, which differ from one objective to another.
    `version` and the plugins' digests stand for those.
    """
    paths: dict[str, Any] = {
        "data": True,
        "start_from": True,
        "pretrain": {"corpora"},
        "teacher": {"path"},
    }
    values = typical.model_dump(mode="json", by_alias=True, exclude=paths)
    values |= {"version": version, "search": search.model_dump(mode="json", exclude=LIMITS)}
    searched = ranges.get("curriculum.objective")
    in_use = searched.extremes if searched else [typical.curriculum.objective]
    for name, value in (typical.curriculum.model_extra or {}).items():
        owners = [
            kind for kind in typical.registry.objectives.values() if name in kind.model_fields
        ]
        # So that a new objective with another default for this key changes no study.
        owners = [kind for kind in owners if kind.name in in_use] or owners[:1]
        if all(value == owner.defaults()[name] for owner in owners):
            del values["curriculum"][name]
    fixed = {key: value for key, value in flattened(values) if value is not None}
    if plugins := typical.registry.plugins:
        fixed["plugins"] = [plugin.digest for plugin in plugins]
    return fixed | {key: span.model_dump(mode="json") for key, span in ranges.items()}


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
