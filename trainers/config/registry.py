"""The pacing functions, objectives and metrics that a recipe can name, built in or from plugins."""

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


def is_schedule_key(dotted_key: str) -> bool:
    """Return whether a key such as `curriculum.stages.0.steps` sets the curriculum's schedule."""
    return dotted_key.removeprefix("curriculum.").partition(".")[0] in SCHEDULE_KEYS


@dataclass(frozen=True, eq=False)
class Registry:
    """The pacing functions, objectives and metrics that are available to one recipe, by name.

    It is not global, so two models in one process may have two versions of a plugin.
    """

    pacings: Mapping[str, Pacing]
    objectives: Mapping[str, type[Objective]]
    metrics: Mapping[str, type[Metric]]
    plugins: tuple[Plugin, ...] = ()
    length_ratio_p99: float = 1
    """The 99th percentile of the corpus's target-to-source length ratio, once the corpus has been
    read. Objectives size their decoder inputs by it."""
    inherited: Mapping[str, Any] = field(default_factory=dict)
    """The objective's settings that came from `start_from`, and so suit another corpus."""

    @cached_property
    def objective_settings(self) -> dict[str, FieldInfo]:
        """The fields of all the objectives. Of two with one name, the later objective's."""
        schemas = self.objectives.values()
        return {key: info for schema in schemas for key, info in schema.model_fields.items()}

    @cached_property
    def decoding_settings(self) -> dict[str, FieldInfo]:
        """The fields that the objectives add to `decoding`."""
        schemas = (objective.decoding_settings for objective in self.objectives.values())
        return {key: info for schema in schemas for key, info in schema.model_fields.items()}

    @cached_property
    def decoding_defaults(self) -> dict[str, Any]:
        return {key: info.default for key, info in self.decoding_settings.items()}

    @cached_property
    def neutral_decoding(self) -> dict[str, Any]:
        """The value that switches off each of the objectives' decoding settings."""
        schemas = (objective.decoding_settings for objective in self.objectives.values())
        return {key: value for schema in schemas for key, value in schema.neutral().items()}

    @cached_property
    def optional_keys(self) -> frozenset[str]:
        """The dotted keys that have an effect only under an objective that lists them in `uses`."""
        return OPTIONAL_KEYS | {f"decoding.{key}" for key in self.decoding_settings}


@cache
def load_registry(plugins: tuple[Plugin, ...]) -> Registry:
    """Run the plugins, and return a registry of the built-in definitions and theirs."""
    pacings = dict(PACINGS)
    objectives = dict(OBJECTIVES)
    metrics = dict(METRICS)
    for plugin in plugins:
        definitions = list(_run_plugin(plugin))
        if not definitions:
            raise InputError(
                f"{plugin.file} defines nothing to use. Put @pacing on a function, or give a "
                "subclass of Objective or Metric a `name`."
            )
        for definition in definitions:
            if isinstance(definition, Pacing):
                _register(pacings, definition, plugin)
                continue
            definition.source_digest = plugin.digest
            if issubclass(definition, Objective):
                _check_objective(definition, plugin)
                _register(objectives, definition, plugin)
            elif definition.statistics is Metric.statistics:
                raise InputError(
                    f"{plugin.file}: {definition.__name__} has no `statistics`. Add it."
                )
            else:
                _register(metrics, definition, plugin)
    return Registry(pacings, objectives, metrics, plugins)


def _run_plugin(plugin: Plugin) -> Iterator[Pacing | type[Objective] | type[Metric]]:
    """Run a plugin, and yield the pacing functions, objectives and metrics that it defines.

    Imported ones are skipped, as is a class that declares no `name`, which is only a base class.
    """
    module = plugin.run()
    for value in {id(value): value for value in vars(module).values()}.values():
        if isinstance(value, Pacing) and value not in PACINGS.values():
            yield value
        elif isinstance(value, type) and issubclass(value, Objective | Metric):
            has_name = "name" in {*vars(value), *inspect.get_annotations(value)}
            if has_name and value.__module__ == module.__name__:
                yield value


def _register(by_name: dict[str, Any], definition: Any, plugin: Plugin) -> None:
    """Add a plugin's definition under its name, which must be an unused identifier."""
    name = definition.name
    if not (isinstance(name, str) and name.isidentifier()):
        raise InputError(f"{plugin.file}: {name!r} is no name. Use letters, digits and _.")
    if name in by_name:
        raise InputError(f"{plugin.file}: the name {name} is taken. Choose another.")
    by_name[name] = definition


def _check_objective(objective: type[Objective], plugin: Plugin) -> None:
    """Raise InputError if a plugin's objective has unusable settings or no loss."""
    label = f"{plugin.file}: {objective.__name__}"
    for key, info in objective.model_fields.items():
        if key in CURRICULUM_KEYS:
            raise InputError(f"{label}.{key} is a key of `curriculum` already. Rename it.")
        if key in Objective.__class_vars__:
            raise InputError(f"{label}.{key} is annotated, which makes it a setting. Remove that.")
        if info.alias:
            raise InputError(f"{label}.{key} has an alias, which a setting cannot. Remove it.")
        if info.is_required():
            raise InputError(f"{label}.{key} has no default. Give it one.")
    try:  # workers and exports get the settings as plain values
        objective.model_validate(objective.defaults())
    except ValidationError as error:
        detail = error.errors()[0]
        field_label = ".".join([label, *map(str, detail["loc"][:1])])
        raise InputError(
            f"{field_label} has a default that is not valid. {detail['msg']}."
        ) from None
    decoding_keys = {f"decoding.{key}" for key in objective.decoding_settings.model_fields}
    allowed_keys = BUILT_IN_REGISTRY.optional_keys | decoding_keys
    if not allowed_keys.issuperset(objective.uses):
        raise InputError(f"{label}.uses should list some of {', '.join(sorted(allowed_keys))}.")
    if objective.loss is Objective.loss:
        raise InputError(f"{label} has no `loss`. Give it one.")


BUILT_IN_REGISTRY = load_registry(())
