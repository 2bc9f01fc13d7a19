"""The one step from a file of any format to the newest. It runs in memory, as the file is read.

A format differs from the next in its defaults alone, so the step writes those into the values.
Nothing after it asks which format a recipe came from. To change a default, raise FORMAT_VERSION
and put the old value in the tables of every earlier format.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import create_model

from trainers.config.recipe import FORMAT_VERSION
from trainers.config.registry import Registry
from trainers.data.settings import primary_subtag

Section = dict[str, Any]


def _tokenizer_by_language(data: Section) -> str:
    target = primary_subtag(str(data.get("target")))
    if target in ("zh", "zho", "chi", "cmn", "yue"):
        return "zh"
    unspaced = "ja", "jp", "jpn", "ko", "kor", "th", "tha", "lo", "lao", "km", "khm", "my", "mya"
    return "char" if target in unspaced else "13a"


PLAIN_LAYERS = {"rotary": False, "qk_norm": False, "zero_start": False}
LEGACY_DEFAULTS: dict[int, Mapping[str, Mapping[str, object | Callable[[Section], object]]]] = {
    1: {
        "data": {
            "normalise": False,
            "drop_overlap": False,
            "bleu_tokenizer": _tokenizer_by_language,
        },
        "model": PLAIN_LAYERS,
        "training": {
            "optimiser": "adam",
            "learning_rate": 0.003,
            "warmup_steps": 200,
            "flat_rate": False,
            "cooldown": 0.15,
            "distil_monolingual": False,
        },
        "decoding": {"blank_penalty": 0.0, "avoid_repeats": False},
    },
}
"""By format and section, the defaults that are not today's."""
OBJECTIVE_DEFAULTS: dict[int, Mapping[str, Section]] = {
    1: {"ctc": {"upsample": 2.0}, "ctc_glancing": {"upsample": 2.0}, "dag": {"upsample": 3.0}},
}
"""They cannot be written into a space, whose samples and baselines may have any objective."""
LEGACY_SEARCH_DEFAULTS: dict[int, Section] = {1: {"confirm_seeds": 3, "min_teacher_bleu": 0}}
"""These are apart because a recipe has no such section."""


def upgrade_values(values: Section) -> Section:
    """The values of a recipe or a space, in the newest format."""
    if type(version := values.get("version")) is not int or version not in LEGACY_DEFAULTS:
        return values
    values = deepcopy(values) | {"version": FORMAT_VERSION}
    for name, defaults in LEGACY_DEFAULTS[version].items():
        _fill(values, name, defaults)
    # Where the student's value is a range, the teacher's is the default.
    for name in ("model", "training"):
        section, teacher = values[name], values.get("teacher") or {}
        if isinstance(section, dict) and isinstance(teacher, dict):
            defaults = LEGACY_DEFAULTS[version][name]
            _fill(
                teacher, name, {k: v for k, v in defaults.items() if isinstance(section[k], dict)}
            )
            values["teacher"] = teacher
    return values


def upgrade_model_config(stored: Any) -> Any:
    """The `model` section of stored weights. They have no layer that it does not mention."""
    return PLAIN_LAYERS | stored if isinstance(stored, dict) else stored


def _fill(values: Section, name: str, defaults: Mapping[str, object]) -> None:
    section = values[name] = {} if values.get(name) is None else values[name]
    for key, default in defaults.items() if isinstance(section, dict) else ():
        section.setdefault(key, default(section) if callable(default) else default)


@cache
def upgrade_registry(registry: Registry, version: int) -> Registry:
    """The registry, with the defaults that its objectives had in that format."""
    objectives = dict(registry.objectives)
    for name, defaults in OBJECTIVE_DEFAULTS.get(version, {}).items():
        kind, fields = objectives[name], objectives[name].model_fields
        changed: Section = {k: (fields[k].rebuild_annotation(), v) for k, v in defaults.items()}
        objectives[name] = create_model(kind.__name__, __base__=kind, **changed)
    return replace(registry, objectives=objectives)
