"""Upgrade of a recipe or search-space file to the newest format, in memory, as it is read.

A format differs from the next in its defaults only, so the upgrade writes those into the values.
No later code asks which format a recipe came from. To change a default, raise FORMAT_VERSION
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
from trainers.data.settings import UNKEYED_VOCAB_SAMPLE, primary_subtag

Section = dict[str, Any]


def _tokenizer_by_language(data: Section) -> str:
    """Return format 1's default sacreBLEU tokenizer for the target language of a `data` section."""
    target = primary_subtag(str(data.get("target")))
    if target in ("zh", "zho", "chi", "cmn", "yue"):
        return "zh"
    unspaced = "ja", "jp", "jpn", "ko", "kor", "th", "tha", "lo", "lao", "km", "khm", "my", "mya"
    return "char" if target in unspaced else "13a"


PLAIN_LAYERS = {"rotary": False, "qk_norm": False, "zero_start": False, "portable": False}
"""The `model` settings of a standard Transformer, which format 1 had by default."""
LEGACY_DEFAULTS: dict[int, Mapping[str, Mapping[str, object | Callable[[Section], object]]]] = {
    1: {
        "data": {
            "normalise": False,
            "drop_overlap": False,
            "target_output": False,
            "vocab_sample": UNKEYED_VOCAB_SAMPLE,
            "bleu_tokenizer": _tokenizer_by_language,
        },
        "model": PLAIN_LAYERS,
        "training": {
            "packing": False,
            "optimiser": "adam",
            "learning_rate": 0.003,
            "warmup_steps": 200,
            "flat_rate": False,
            "cooldown": 0.15,
            "distil_monolingual": False,
        },
        "decoding": {"blank_penalty": 0.0, "avoid_repeats": False},
    },
    2: {
        "data": {"target_output": False, "vocab_sample": UNKEYED_VOCAB_SAMPLE},
        "model": {"portable": False},
        "training": {"packing": False},
    },
}
"""The defaults that differ from the newest format's, by format and section."""
LEGACY_OBJECTIVE_DEFAULTS: dict[int, Mapping[str, Section]] = {
    1: {"ctc": {"upsample": 2.0}, "ctc_glancing": {"upsample": 2.0}, "dag": {"upsample": 3.0}},
}
"""The objectives' former defaults, by format and objective. They cannot be written into a search
space, whose samples and baselines may have any objective."""
LEGACY_SEARCH_DEFAULTS: dict[int, Section] = {1: {"confirm_seeds": 3, "min_teacher_bleu": 0}}
"""The former defaults of a search space's `search` section, which a recipe does not have."""


def upgrade_values(values: Section) -> Section:
    """Return the values of a recipe or a search space in the newest format."""
    version = values.get("version")
    if type(version) is not int or version not in LEGACY_DEFAULTS:
        return values
    values = deepcopy(values) | {"version": FORMAT_VERSION}
    for name, defaults in LEGACY_DEFAULTS[version].items():
        _set_defaults(values, name, defaults)
    # Where the student's value is a search range (a dictionary), the teacher's is the default.
    for name in ("model", "training"):
        student = values.get(name)
        teacher = values.get("teacher") or {}
        if isinstance(student, dict) and isinstance(teacher, dict):
            defaults = LEGACY_DEFAULTS[version].get(name, {})
            searched = {key: defaults[key] for key in defaults if isinstance(student[key], dict)}
            _set_defaults(teacher, name, searched)
            values["teacher"] = teacher
    return values


def upgrade_model_config(stored: Any) -> Any:
    """Return the `model` section of stored weights, with the features that it omits turned off."""
    return PLAIN_LAYERS | stored if isinstance(stored, dict) else stored


def _set_defaults(values: Section, name: str, defaults: Mapping[str, object]) -> None:
    """Add missing keys to the section `name`, in place. A callable default is given the section."""
    if values.get(name) is None:
        values[name] = {}
    section = values[name]
    if isinstance(section, dict):
        for key, default in defaults.items():
            section.setdefault(key, default(section) if callable(default) else default)


@cache
def upgrade_registry(registry: Registry, version: int) -> Registry:
    """Return a copy of the registry whose objectives have the defaults of that format version."""
    objectives = dict(registry.objectives)
    for name, defaults in LEGACY_OBJECTIVE_DEFAULTS.get(version, {}).items():
        base = objectives[name]
        fields: Section = {
            key: (base.model_fields[key].rebuild_annotation(), default)
            for key, default in defaults.items()
        }
        objectives[name] = create_model(base.__name__, __base__=base, **fields)
    return replace(registry, objectives=objectives)
