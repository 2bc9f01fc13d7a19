"""The one rule for whether a setting has an effect, given the others.

A setting with none is not sampled, logged or exported, and is in no name.
"""

from collections.abc import Callable, Collection
from typing import Any

from trainers.config.registry import CURRICULUM_KEYS, SCHEDULE_KEYS, Registry
from trainers.config.sections import DEFAULT_METHOD, META_LEARNING_KEYS
from trainers.curriculum.schedule import N
from trainers.objectives import DEFAULT_OBJECTIVE

DEFAULT_PACING, FINAL_K_KEY = "linear", "decoding.k"
SAT_KEYS = ("ks", "window", "pacing", "base", "rate")

Lookup = Callable[[str], Any]
"""The value of a dotted key, or None where it has none."""


def has_effect(key: str, value: Lookup, registry: Registry) -> bool:
    section, _, name = key.rpartition(".")
    if section == "curriculum" and name in SCHEDULE_KEYS:
        return _shapes_schedule(name, value, registry)
    if key == "curriculum.objective":
        return _may_train_n(value)
    if section == "decoding" and _is_finite(value):
        return name in ("k", "average") or (name == "dedup" and value(FINAL_K_KEY) != 1)
    if key == "model.copy" and not _may_train_n(value):
        return False
    if section == "curriculum" and name not in CURRICULUM_KEYS:
        return name in registry.objectives[objective_name(value)].model_fields
    if section == "pretrain" and name != "method":
        return _pretraining(value) in (
            ["meta"] if name in META_LEARNING_KEYS else ["multitask", "meta"]
        )
    if key == "decoding.length_ratio" and value("model.length_predictor"):
        return False
    if key == "model.layers":
        return not (value("model.encoder_layers") and value("model.decoder_layers"))
    if key == "teacher.steps":
        return not value("teacher.path")
    if key == "decoding.dedup":
        return not registry.objectives[objective_name(value)].collapses
    if key in registry.optional_keys:
        return key in registry.objectives[objective_name(value)].uses
    if name == "muon_rate":
        return value(f"{section}.optimiser") != "adam"
    if name == "distil_monolingual":
        distils = value("training.distillation") is not False or value("curriculum.stages")
        distils = distils and not value("data.distilled")
        has_text = value(f"data.monolingual.{value('data.source')}")
        return section == "training" and distils and bool(has_text)
    is_fine_tuned = _pretraining(value) != "none" or any(
        map(value, ("start_from", "curriculum.start_from_teacher"))
    )
    if key == "model.zero_start":
        return not is_fine_tuned
    # Random weights are not fine-tuned: they are all trained.
    if key == "training.tune":
        return is_fine_tuned
    if key == "teacher.training.tune":
        return _pretraining(value) != "none" and not value("teacher.path")
    return True


def in_dependency_order(keys: Collection[str]) -> list[str]:
    """Keys that are in their sections' order, with each put after those that decide its effect."""
    first = [FINAL_K_KEY, "pretrain.method", "model.encoder_layers", "model.decoder_layers"]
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
    if value(FINAL_K_KEY) == 1 and name in SAT_KEYS:
        return False
    if name in SAT_KEYS and 0 in (value("curriculum.sat_steps"), value("curriculum.sat_share")):
        return False
    if name in ("base", "rate"):
        pacing = value("curriculum.pacing") or DEFAULT_PACING
        return isinstance(pacing, str) and name in registry.pacings[pacing].arguments
    return True


def objective_name(value: Lookup) -> str:
    return (_may_train_n(value) and value("curriculum.objective")) or DEFAULT_OBJECTIVE.name


def _is_finite(value: Lookup) -> bool:
    return value(FINAL_K_KEY) not in (None, N)


def _may_train_n(value: Lookup) -> bool:
    return not _is_finite(value) or value("curriculum.stages") is not None


def _pretraining(value: Lookup) -> str:
    is_used = value("pretrain.corpora") and not value("start_from")
    return (value("pretrain.method") or DEFAULT_METHOD) if is_used else "none"
