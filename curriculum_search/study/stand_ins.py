"""Reading a study without running its plugins.

A trial's record has the few facts that its plugins gave. From those come stand-ins, with which its
recipe can be read, drawn and found in the store, though not trained or decoded.
"""

import json
from functools import cache
from typing import Any, TypeVar

from pydantic import create_model

from trainers.config.curriculum import Curriculum
from trainers.config.registry import BUILT_IN, Registry
from trainers.curriculum.pacing import Pacing
from trainers.errors import PluginError
from trainers.metrics import Metric
from trainers.model.config import ModelConfig
from trainers.objectives import Objective
from trainers.objectives.base import DecodingSettings
from trainers.plugins import Plugin
from trainers.settings import Settings

S = TypeVar("S", bound=Settings)
Facts = dict[str, Any]
METRIC_TRAITS = ("name", "label", "source_digest")
OBJECTIVE_TRAITS = (
    *("name", "source_digest", "version", "decoder_version"),
    *("anneals", "cost", "shares_batch"),
)


def metric_facts(metric: type[Metric]) -> Facts | None:
    return {name: getattr(metric, name) for name in METRIC_TRAITS} if metric.source_digest else None


def curriculum_facts(curriculum: Curriculum) -> Facts:
    """The facts to record of its objective and its pacing, if they are a plugin's."""
    facts, objective = {}, curriculum.chosen_objective()
    if objective.source_digest:
        traits = {name: getattr(objective, name) for name in OBJECTIVE_TRAITS}
        facts["objective"] = traits | {
            "uses": sorted(objective.uses),
            "defaults": objective.defaults(),
            "head": objective.model_kind.head,
        }
    registry = curriculum.registry
    if keys := sorted(registry.decoding_settings.keys() - BUILT_IN.decoding_settings.keys()):
        facts["decoding"] = {key: registry.neutral_decoding[key] for key in keys}
    if isinstance(name := curriculum.pacing, str) and name not in BUILT_IN.pacings:
        arguments, error = curriculum.registry.pacings[name].arguments, curriculum.pacing_error
        starts = [] if error else curriculum.stage_starts()
        facts["pacing"] = {"name": name, "arguments": arguments, "starts": starts, "error": error}
    return facts


def stand_in_registry(facts: Facts, metric: Facts | None, plugins: tuple[Plugin, ...]) -> Registry:
    return _registry(json.dumps([facts, metric]), plugins)


@cache
def _registry(recorded: str, plugins: tuple[Plugin, ...]) -> Registry:
    facts, metric = json.loads(recorded)
    pacings, objectives = dict(BUILT_IN.pacings), dict(BUILT_IN.objectives)
    if pacing := facts.get("pacing"):
        pacings[pacing["name"]] = _pacing(**pacing)
    if objective := facts.get("objective"):
        objectives[objective["name"]] = _objective(**objective)
    if neutral := facts.get("decoding"):  # any objective can bring them into the registry
        objectives[""] = _objective({}, decoding_settings=_settings(DecodingSettings, neutral))
    own_metric = {metric["name"]: type("StandIn", (Metric,), metric)} if metric else {}
    return Registry(pacings, objectives, {**BUILT_IN.metrics, **own_metric}, plugins)


def _pacing(name: str, arguments: list[str], starts: list[float], error: str | None) -> Pacing:
    def recorded(stage: int, **_: float) -> float:
        if error:
            raise PluginError(error)
        return starts[stage]

    return Pacing(name, recorded, tuple(arguments))


def _objective(defaults: Facts, head: str | None = None, **traits: Any) -> type[Objective]:
    stand_in = _settings(Objective, defaults)
    stand_in.model_kind = type("StandIn", (ModelConfig,), {"head": head, "__module__": __name__})
    for name, value in traits.items():
        setattr(stand_in, name, value)
    return stand_in


def _settings(base: type[S], defaults: Facts) -> type[S]:
    fields: dict[str, Any] = {key: (Any, default) for key, default in defaults.items()}
    return create_model("StandIn", __base__=base, **fields)
