"""The pacing functions, objectives and metrics that a recipe can name: ours, and its plugins'."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from trainers.caching import cached_property
from trainers.curriculum.pacing import PACINGS, Pacing
from trainers.errors import InputError
from trainers.metrics import METRICS, Metric
from trainers.objectives import OBJECTIVES, Objective
from trainers.objectives.base import OPTIONAL_KEYS
from trainers.plugins import Plugin

SCHEDULE_KEYS = (
    *("ks", "window", "pacing", "base", "rate"),
    *("at_steps", "sat_steps", "at_share", "sat_share", "nat_steps", "total_steps", "stages"),
)
CURRICULUM_KEYS = (*SCHEDULE_KEYS, "start_from_teacher", "objective")
"""The keys of `curriculum` that are not an objective's."""


def is_schedule_key(dotted: str) -> bool:
    return dotted.removeprefix("curriculum.").partition(".")[0] in SCHEDULE_KEYS


@dataclass(frozen=True, eq=False)
class Registry:
    """Each recipe has its own, so two models in one process may have two versions of a plugin."""

    pacings: Mapping[str, Pacing]
    objectives: Mapping[str, type[Objective]]
    metrics: Mapping[str, type[Metric]]
    plugins: tuple[Plugin, ...] = ()
    length_ratio_p99: float = 1
    """The target tokens for each source token that nearly all pairs stay within, once the corpus
    has been read. Objectives size themselves by it."""
    inherited: Mapping[str, Any] = field(default_factory=dict)
    """The objective's settings that came from `start_from`, and so suit another corpus."""

    @cached_property
    def objective_settings(self) -> dict[str, FieldInfo]:
        """The fields of all the objectives. Of two with one name, the later objective's."""
        objectives = self.objectives.values()
        return {key: info for kind in objectives for key, info in kind.model_fields.items()}

    @cached_property
    def decoding_settings(self) -> dict[str, FieldInfo]:
        """The fields that the objectives add to `decoding`."""
        kinds = (objective.decoding_settings for objective in self.objectives.values())
        return {key: info for kind in kinds for key, info in kind.model_fields.items()}

    @cached_property
    def decoding_defaults(self) -> dict[str, Any]:
        return {key: info.default for key, info in self.decoding_settings.items()}

    @cached_property
    def neutral_decoding(self) -> dict[str, Any]:
        kinds = (objective.decoding_settings for objective in self.objectives.values())
        return {key: value for kind in kinds for key, value in kind.neutral().items()}

    @cached_property
    def optional_keys(self) -> frozenset[str]:
        return OPTIONAL_KEYS | {f"decoding.{key}" for key in self.decoding_settings}


@cache
def load_registry(plugins: tuple[Plugin, ...]) -> Registry:
    """This runs the plugins."""
    pacings, objectives, metrics = dict(PACINGS), dict(OBJECTIVES), dict(METRICS)
    for plugin in plugins:
        defined = list(_definitions(plugin))
        if not defined:
            raise InputError(
                f"{plugin.file} defines nothing to use. Put @pacing on a function, or give a "
                "subclass of Objective or Metric a `name`."
            )
        for thing in defined:
            if isinstance(thing, Pacing):
                _add(pacings, thing, plugin)
                continue
            thing.source_digest = plugin.digest
            if issubclass(thing, Objective):
                _check_objective(thing, plugin)
                _add(objectives, thing, plugin)
            else:
                if thing.statistics is Metric.statistics:
                    raise InputError(
                        f"{plugin.file}: {thing.__name__} has no `statistics`. Add it."
                    )
                _add(metrics, thing, plugin)
    return Registry(pacings, objectives, metrics, plugins)


def _definitions(plugin: Plugin) -> Iterator[Pacing | type[Objective] | type[Metric]]:
    """What the file defines, and not what it imports. A class with no name is only a base."""
    module = plugin.run()
    for thing in {id(thing): thing for thing in vars(module).values()}.values():
        if isinstance(thing, Pacing):
            own = thing not in PACINGS.values()
        else:
            is_class = isinstance(thing, type) and issubclass(thing, Objective | Metric)
            own = is_class and thing.__module__ == module.__name__
            own = own and "name" in {*vars(thing), *inspect.get_annotations(thing)}
        if own:
            yield thing


def _add(known: dict[str, Any], thing: Any, plugin: Plugin) -> None:
    if not (isinstance(thing.name, str) and thing.name.isidentifier()):
        raise InputError(f"{plugin.file}: {thing.name!r} is no name. Use letters, digits and _.")
    if thing.name in known:
        raise InputError(f"{plugin.file}: the name {thing.name} is taken. Choose another.")
    known[thing.name] = thing


def _check_objective(objective: type[Objective], plugin: Plugin) -> None:
    where = f"{plugin.file}: {objective.__name__}"
    for key, info in objective.model_fields.items():
        if key in CURRICULUM_KEYS:
            raise InputError(f"{where}.{key} is a key of `curriculum` already. Rename it.")
        if key in Objective.__class_vars__:
            raise InputError(f"{where}.{key} is annotated, which makes it a setting. Remove that.")
        if info.alias:
            raise InputError(f"{where}.{key} has an alias, which a setting cannot. Remove it.")
        if info.is_required():
            raise InputError(f"{where}.{key} has no default. Give it one.")
    try:  # workers and exports get the settings as plain values
        objective.model_validate(objective.defaults())
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join([where, *map(str, fault["loc"][:1])])
        raise InputError(f"{place} has a default that is not valid. {fault['msg']}.") from None
    known = BUILT_IN_REGISTRY.optional_keys | {
        f"decoding.{k}" for k in objective.decoding_settings.model_fields
    }
    if not known.issuperset(objective.uses):
        raise InputError(f"{where}.uses should list some of {', '.join(sorted(known))}.")
    if objective.loss is Objective.loss:
        raise InputError(f"{where} has no `loss`. Give it one.")


BUILT_IN_REGISTRY = load_registry(())
