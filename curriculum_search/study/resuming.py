"""A study's own space, from its description. A space that we ship may have changed since."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from curriculum_search.space.settings import LIMITS
from curriculum_search.space.space import Space
from curriculum_search.study.description import StudyDescription
from trainers.config.file import RecipeFile, value_at, with_value
from trainers.config.paths import DATA_PATHS
from trainers.errors import InputError

FROM_THE_COMMAND = [
    *(f"data.{key}" for key in ("source", "target", *DATA_PATHS)),
    *("pretrain.corpora", "teacher.path", "start_from", "plugins"),
    *(f"search.{key}" for key in LIMITS - {"trials", "start_with", "confirm_seeds", "finalists"}),
]
"""Where its files are now, and where it is to run."""


def own_space(before: StudyDescription, asked: RecipeFile) -> Space | None:
    """None unless `asked`, which is our space with the user's changes, changes nothing of it."""
    if before.changes is None or before.compared:
        return None
    if any(key not in asked.overridden for key in before.changes if not _is_limit(key)):
        return None
    values = deepcopy({"data": before.data, "search": before.search})
    fixed = [key for key in before.definition if key not in before.searched]
    for key in (*fixed, *before.searched):  # the ranges' order decides what is drawn
        if not key.startswith(("data", "search.")):
            values = with_value(values, key, before.definition[key])
    changed = [leaf for key in asked.overridden for leaf in _leaves(key, asked, before)]
    for key in (*FROM_THE_COMMAND, *changed):
        values = with_value(values, key, value_at(asked.values, key), keep_none=False)
    with suppress(InputError):
        space = Space(replace(asked, values=values, lines={}), is_shipped=True)
        return space if before.is_of(space) else None
    return None


def _is_limit(key: str) -> bool:
    return key.removeprefix("search.") in LIMITS


def _leaves(key: str, asked: RecipeFile, before: StudyDescription) -> Iterator[str]:
    """A section that is set as a whole stands for each key in it."""
    value: Any = value_at(asked.values, key)
    if isinstance(value, dict) and any(own.startswith(f"{key}.") for own in before.definition):
        for name in value:
            yield from _leaves(f"{key}.{name}", asked, before)
    else:
        yield key
