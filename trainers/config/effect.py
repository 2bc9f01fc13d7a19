"""Rules for whether a setting of a recipe has an effect, given the other settings.

A setting with no effect is not sampled, logged or exported, and is in no store key. A task's k is
the number of tokens decoded at once: 1 for AT, a few for SAT, and N (all of them) for NAT.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from trainers.config.registry import CURRICULUM_KEYS, SCHEDULE_KEYS, Registry
from trainers.config.sections import DEFAULT_METHOD, META_LEARNING_KEYS
from trainers.curriculum.schedule import N
from trainers.data.settings import NON_TEXT_SOURCE_KEYS
from trainers.objectives import DEFAULT_OBJECTIVE

DEFAULT_PACING = "linear"
FINAL_K_KEY = "decoding.k"
"""The key of the k that the curriculum ends at, and that the model decodes with."""
SECTION_CHOICE = "choice"
"""The key under which a search space lists alternatives for several keys of a section."""
SAT_KEYS = ("ks", "window", "pacing", "base", "rate")

Lookup = Callable[[str], Any]
"""A function that returns the value of a dotted key, or None where it has none."""


def has_effect(key: str, lookup: Lookup, registry: Registry) -> bool:
    """Return whether changing the dotted `key` could change how the model trains or decodes."""
    section, _, name = key.rpartition(".")
    if name == SECTION_CHOICE:
        return True
    if key == "decoding.beam":
        return lookup(FINAL_K_KEY) == 1
    if section == "curriculum" and name in SCHEDULE_KEYS:
        return _affects_schedule(name, lookup, registry)
    if key == "curriculum.objective":
        return _may_train_nat(lookup)
    if section == "decoding" and _ends_at_finite_k(lookup):
        return name in ("k", "average") or (name == "dedup" and lookup(FINAL_K_KEY) != 1)
    if key == "model.copy" and not _may_train_nat(lookup):
        return False
    if section == "curriculum" and name not in CURRICULUM_KEYS:
        return name in registry.objectives[objective_name(lookup)].model_fields
    if section == "pretrain" and name != "method":
        methods = ["meta"] if name in META_LEARNING_KEYS else ["multitask", "meta"]
        return _pretraining_method(lookup) in methods
    if key == "decoding.length_ratio" and lookup("model.length_predictor"):
        return False
    if key == "model.layers":
        return not (lookup("model.encoder_layers") and lookup("model.decoder_layers"))
    if key == "teacher.steps":
        return not lookup("teacher.path")
    if key == "decoding.dedup":
        return not registry.objectives[objective_name(lookup)].collapses
    if key in registry.optional_keys:
        return key in registry.objectives[objective_name(lookup)].uses
    if name == "muon_rate":
        return lookup(f"{section}.optimiser") != "adam"
    if name == "augmentation":
        return lookup("data.source") not in NON_TEXT_SOURCE_KEYS
    if name == "distil_monolingual":
        return section == "training" and _can_distil_monolingual(lookup)
    if key == "model.zero_start":
        return not _is_fine_tuned(lookup)
    # Random weights are not fine-tuned: they are all trained.
    if key == "training.tune":
        return _is_fine_tuned(lookup)
    if key == "teacher.training.tune":
        return _pretraining_method(lookup) != "none" and not lookup("teacher.path")
    return True


def in_dependency_order(keys: Collection[str]) -> list[str]:
    """Reorder keys so that each comes after those that decide whether it has an effect.

    `keys` must be in the order of their sections' fields.
    """
    first = [key for key in keys if key.endswith(f".{SECTION_CHOICE}")]
    first += [FINAL_K_KEY, "pretrain.method", "model.encoder_layers", "model.decoder_layers"]
    first += [
        f"curriculum.{name}" for name in ("stages", "sat_steps", "sat_share", "pacing", "objective")
    ]
    if "training.tune" in keys or "model.zero_start" in keys:
        first += ["curriculum.start_from_teacher"]
    if "training.muon_rate" in keys:
        first += ["training.optimiser"]
    return list(dict.fromkeys([*(key for key in first if key in keys), *keys]))


def _affects_schedule(name: str, lookup: Lookup, registry: Registry) -> bool:
    """Return whether a schedule key of the `curriculum` section has an effect."""
    if name == "stages":
        return True
    stages = lookup("curriculum.stages")
    if stages is not None:
        return name == "total_steps" and uses_total_steps(stages)
    if lookup(FINAL_K_KEY) == 1 and name in SAT_KEYS:
        return False
    if name in SAT_KEYS and 0 in (lookup("curriculum.sat_steps"), lookup("curriculum.sat_share")):
        return False
    if name in ("base", "rate"):
        pacing = lookup("curriculum.pacing") or DEFAULT_PACING
        return isinstance(pacing, str) and name in registry.pacings[pacing].arguments
    return True


def uses_total_steps(stages: Iterable[Any]) -> bool:
    """Return whether any custom stage, raw or validated, takes its length from `total_steps`."""
    return any(dict(stage).get("steps") is None for stage in stages)


def objective_name(lookup: Lookup) -> str:
    """Return the name of the NAT objective in use: the default one if k = N is never trained."""
    name = lookup("curriculum.objective") if _may_train_nat(lookup) else None
    return name or DEFAULT_OBJECTIVE.name


def _ends_at_finite_k(lookup: Lookup) -> bool:
    return lookup(FINAL_K_KEY) not in (None, N)


def _may_train_nat(lookup: Lookup) -> bool:
    """Return whether the curriculum ends at k = N, or has explicit stages, which may include it."""
    return not _ends_at_finite_k(lookup) or lookup("curriculum.stages") is not None


def _can_distil_monolingual(lookup: Lookup) -> bool:
    """Return whether the teacher may be asked for targets, and there is monolingual source text."""
    may_distil = lookup("training.distillation") is not False or lookup("curriculum.stages")
    source_text = lookup(f"data.monolingual.{lookup('data.source')}")
    return bool(may_distil and not lookup("data.distilled") and source_text)


def _is_fine_tuned(lookup: Lookup) -> bool:
    """Return whether the student starts from trained weights, and not from random ones."""
    has_initial_model = lookup("start_from") or lookup("curriculum.start_from_teacher")
    return _pretraining_method(lookup) != "none" or bool(has_initial_model)


def _pretraining_method(lookup: Lookup) -> str:
    """Return the method in use, which is "none" without corpora or with `start_from`."""
    if not lookup("pretrain.corpora") or lookup("start_from"):
        return "none"
    return lookup("pretrain.method") or DEFAULT_METHOD
