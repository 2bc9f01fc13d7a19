"""Reading a study without running its plugins.

The report, `clean` and `--from` compare recipes and derive store keys from them, so they need each
trial's `Recipe`, which is validated against the classes in a registry. A study therefore records
the attributes ("facts") of its plugins' classes, and stand-in classes are built from those. With
stand-ins a recipe can be read, drawn and found in the store, but not trained or decoded.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

from pydantic import create_model

from trainers.config.curriculum import Curriculum
from trainers.config.registry import BUILT_IN_REGISTRY, Registry, load_registry
from trainers.curriculum.pacing import Pacing
from trainers.errors import PluginError
from trainers.metrics import Metric
from trainers.model.config import ModelConfig
from trainers.objectives import Objective
from trainers.objectives.base import DecodingSettings
from trainers.plugins import Plugin
from trainers.settings import Settings

SettingsT = TypeVar("SettingsT", bound=Settings)
Facts = dict[str, Any]
METRIC_ATTRIBUTES = ("name", "label", "source_digest")
OBJECTIVE_ATTRIBUTES = (
    *("name", "source_digest", "version", "decoder_version"),
    *("anneals", "cost", "shares_batch"),
)


def metric_facts(metric: type[Metric]) -> Facts | None:
    """Return the facts to record of a plugin's metric, or None for a built-in one."""
    return (
        {name: getattr(metric, name) for name in METRIC_ATTRIBUTES}
        if metric.source_digest
        else None
    )


def curriculum_facts(curriculum: Curriculum) -> Facts:
    """Return the facts to record of any objective, decoding settings and pacing from plugins."""
    facts: Facts = {}
    objective = curriculum.chosen_objective()
    if objective.source_digest:
        facts["objective"] = {name: getattr(objective, name) for name in OBJECTIVE_ATTRIBUTES} | {
            "uses": sorted(objective.uses),
            "defaults": objective.defaults(),
            "head": objective.model_kind.head,
        }
    registry = curriculum.registry
    decoding_keys = registry.decoding_settings.keys() - BUILT_IN_REGISTRY.decoding_settings.keys()
    if decoding_keys:
        facts["decoding"] = {key: registry.neutral_decoding[key] for key in sorted(decoding_keys)}
    if isinstance(curriculum.pacing, str) and curriculum.pacing not in BUILT_IN_REGISTRY.pacings:
        facts["pacing"] = {
            "name": curriculum.pacing,
            "arguments": registry.pacings[curriculum.pacing].arguments,
            "starts": [] if curriculum.pacing_error else curriculum.stage_starts(),
            "error": curriculum.pacing_error,
        }
    return facts


def study_registry(
    stored_plugins: Sequence[Facts], trusted: bool, metric: Facts | None, curriculum: Facts
) -> Registry:
    """Return the registry of a study's plugins: their own if `trusted`, and else one of stand-ins.

    `metric` and `curriculum` are what `metric_facts` and `curriculum_facts` returned.
    """
    plugins = tuple(map(Plugin.model_validate, stored_plugins))
    if trusted or not plugins:
        return load_registry(plugins)
    return _stand_in_registry(json.dumps(curriculum | {"metric": metric}), plugins)


@cache
def _stand_in_registry(facts_json: str, plugins: tuple[Plugin, ...]) -> Registry:
    """Build a registry from facts. They come as JSON, so that equal facts give the same classes."""
    facts = json.loads(facts_json)
    pacings = dict(BUILT_IN_REGISTRY.pacings)
    objectives = dict(BUILT_IN_REGISTRY.objectives)
    metrics = dict(BUILT_IN_REGISTRY.metrics)
    if "pacing" in facts:
        pacings[facts["pacing"]["name"]] = _stand_in_pacing(**facts["pacing"])
    if "objective" in facts:
        objectives[facts["objective"]["name"]] = _stand_in_objective(**facts["objective"])
    if "decoding" in facts:  # a registry collects these from its objectives, whatever their names
        decoding_settings = _subclass_with_fields(DecodingSettings, facts["decoding"])
        objectives[""] = _stand_in_objective({}, decoding_settings=decoding_settings)
    if facts["metric"]:
        metrics[facts["metric"]["name"]] = type("StandIn", (Metric,), facts["metric"])
    return Registry(pacings, objectives, metrics, plugins)


def _stand_in_pacing(
    name: str, arguments: list[str], starts: list[float], error: str | None
) -> Pacing:
    """Return a pacing function that replays the recorded start of each stage, or its error."""

    def recorded_start(stage: int, **_: float) -> float:
        if error:
            raise PluginError(error)
        return starts[stage]

    return Pacing(name, recorded_start, tuple(arguments))


def _stand_in_objective(
    defaults: Facts, head: str | None = None, **attributes: Any
) -> type[Objective]:
    """Return an objective class with these settings, head and class attributes, but no loss."""
    stand_in = _subclass_with_fields(Objective, defaults)
    stand_in.model_kind = type("StandIn", (ModelConfig,), {"head": head, "__module__": __name__})
    for name, value in attributes.items():
        setattr(stand_in, name, value)
    return stand_in


def _subclass_with_fields(base: type[SettingsT], defaults: Facts) -> type[SettingsT]:
    """Return a pydantic subclass of `base` with an untyped field for each of `defaults`."""
    fields: dict[str, Any] = {key: (Any, default) for key, default in defaults.items()}
    return create_model("StandIn", __base__=base, **fields)
