"""The one rule for whether a setting has an effect, given the others.

A setting with none is not sampled, logged or exported, and is in no name.
"""

from collections.abc import Callable, Collection
from typing import Any

from trainers.config.pretraining import DEFAULT_METHOD, META_KEYS
from trainers.config.registry import CURRICULUM_KEYS, SCHEDULE_KEYS, Registry
from trainers.objectives import DEFAULT_OBJECTIVE

DEFAULT_PACING = "linear"
SAT_KEYS = ("ks", "window", "pacing", "base", "rate")

Lookup = Callable[[str], Any]
"""The value of a dotted key, or None where it has none."""


def has_effect(key: str, value: Lookup, registry: Registry) -> bool:
    section, _, name = key.rpartition(".")
    if section == "curriculum" and name in SCHEDULE_KEYS:
        return _shapes_schedule(name, value, registry)
    if section == "curriculum" and name not in CURRICULUM_KEYS:
        return name in registry.objectives[_objective(value)].model_fields
    if section == "pretrain" and name != "method":
        return _pretraining(value) in (["meta"] if name in META_KEYS else ["multitask", "meta"])
    if key == "decoding.length_ratio" and value("model.length_predictor"):
        return False
    if key == "model.layers":
        return not (value("model.encoder_layers") and value("model.decoder_layers"))
    if key == "teacher.steps":
        return not value("teacher.path")
    if key == "decoding.dedup":
        return not registry.objectives[_objective(value)].collapses
    if key in registry.optional_keys:
        return key in registry.objectives[_objective(value)].uses
    if name == "muon_rate":
        return value(f"{section}.optimiser") != "adam"
    if name == "distil_monolingual":
        distils = value("training.distillation") is not False and not value("data.distilled")
        has_text = value(f"data.monolingual.{value('data.source')}")
        return section == "training" and distils and bool(has_text)
    is_fine_tuned = _pretraining(value) != "none" or bool(value("curriculum.start_from_teacher"))
    if key == "model.zero_start":
        return not is_fine_tuned
    # Random weights are not fine-tuned: they are all trained.
    if key == "training.tune":
        return is_fine_tuned
    if key == "teacher.training.tune":
        return _pretraining(value) != "none" and not value("teacher.path")
    return True


def in_deciding_order(keys: Collection[str]) -> list[str]:
    """Keys that are in their sections' order, with each put after those that decide its effect."""
    first = ["pretrain.method", "model.encoder_layers", "model.decoder_layers"]
    first += [
        f"curriculum.{name}" for name in ("stages", "sat_steps", "sat_share", "pacing", "objective")
    ]
    if "training.tune" in keys or "model.zero_start" in keys:
        first += ["curriculum.start_from_teacher"]
    if "training.muon_rate" in keys:
        first += ["training.optimiser"]
    return list(dict.fromkeys([*(key for key in first if key in keys), *keys]))


def _shapes_schedule(name: str, value: Lookup, registry: Registry) -> bool:
    if name == "stages":
        return True
    if value("curriculum.stages") is not None:
        return False
    if name in SAT_KEYS and 0 in (value("curriculum.sat_steps"), value("curriculum.sat_share")):
        return False
    if name in ("base", "rate"):
        pacing = value("curriculum.pacing") or DEFAULT_PACING
        return isinstance(pacing, str) and name in registry.pacings[pacing].arguments
    return True


def _objective(value: Lookup) -> str:
    return value("curriculum.objective") or DEFAULT_OBJECTIVE.name


def _pretraining(value: Lookup) -> str:
    return (value("pretrain.method") or DEFAULT_METHOD) if value("pretrain.corpora") else "none"
