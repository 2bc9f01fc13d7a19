"""A space: a recipe in which some values are ranges."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from curriculum_search.space import reading
from curriculum_search.space.ranges import Choice, Range
from curriculum_search.space.sample import Params, Sample, flattened
from curriculum_search.space.settings import RESUMABLE_KEYS
from trainers.caching import cached_property
from trainers.config.effect import has_effect
from trainers.config.file import RecipeFile, with_value
from trainers.config.recipe import Recipe
from trainers.config.registry import is_schedule_key
from trainers.errors import PluginError

MOST_LISTED = 1000
"""Of a space with more combinations than this, some are drawn to stand for all."""
DRAWN = 300
PATH_FIELDS: dict[str, Any] = {
    "data": True,
    "start_from": True,
    "pretrain": {"corpora"},
    "teacher": {"path"},
}
"""The fields of a recipe that name files. A study is identified by their contents instead."""


class Space:
    """The ranges of a file, and the samples that they give."""

    def __init__(self, file: RecipeFile, is_shipped: bool = False, stretch: float = 1) -> None:
        """Validate the file and run its plugins. Ready-made spaces and the starter are shipped."""
        reading.check_sections(file)
        file.load_plugins()
        self.file = file
        self.name = file.path.stem
        self.is_shipped = is_shipped
        self.registry = replace(file.registry, length_ratio_p99=stretch, inherited=file.inherited)
        self.ranges = reading.ranges_in(file)
        self.search = reading.search_settings(file, self.ranges)
        self.metric = file.registry.metrics[self.search.metric]
        self._fixed = reading.recipe_values(file)

        reading.check_each_value(file, self.ranges, self._recipe)
        if next(self._sensible(), None) is None:
            first = self._values(reading.first_values(self.ranges))
            drawn = self._values(next(self._listed_or_drawn()))
            reading.raise_no_valid_sample(file, first, drawn)
        reading.check_grid(file, self.search, self.ranges)
        self.initial_samples = reading.initial_samples(
            file, self.search, self.ranges, self.sample_like
        )
        reading.check_baselines(file, self.search, self.typical)

    @classmethod
    def load(
        cls,
        name: str,
        data: Path | None = None,
        overrides: Sequence[str] = (),
        begun: Mapping[str, Any] | None = None,
    ) -> "Space":
        file = reading.read_space(name, data, overrides, begun or {})
        return cls(file, file.path.parent == reading.READY_MADE_DIR)

    def with_corpus_defaults(self, stretch: float) -> "Space":
        """Return a copy with the defaults that follow a corpus's `Dataset.length_ratio_p99`."""
        sized = Space(self.file, self.is_shipped, stretch)
        sized.search = self.search
        return sized

    def with_search(self, **settings: Any) -> "Space":
        """Return a copy with these `search` settings changed."""
        changed = copy(self)
        changed.search = self.search.model_copy(update=settings)
        changed.distinct_samples = self.distinct_samples  # which take a while to list
        return changed

    def with_fixed_values(self, values: Params) -> "Space":
        """The part of it in which these ranges have these values."""
        part = copy(self)
        part.ranges = self.ranges | {key: Choice(choice=(v,)) for key, v in values.items()}
        for name in vars(part).keys() & vars(Space).keys():
            del vars(part)[name]  # what was worked out for the whole
        return part

    @cached_property
    def varying_keys(self) -> list[str]:
        """The keys of the ranges that have more than one value."""
        return [key for key, span in self.ranges.items() if not span.is_single]

    @cached_property
    def schedule_keys(self) -> list[str]:
        """The ranges that say which k is trained when. All others are settings."""
        return [
            k for k in self.varying_keys if is_schedule_key(k) and k != "curriculum.total_steps"
        ]

    @cached_property
    def settings_keys(self) -> list[str]:
        return [key for key in self.varying_keys if key not in self.schedule_keys]

    def choose(self, pick: Callable[[str, Range], Any]) -> Params:
        """Have `pick` give a value to each range that has an effect, given the values before it."""
        params: Params = {}
        for key, span in self.ranges.items():
            if self._has_effect(key, params):
                params[key] = pick(key, span)
        return params

    def sample(self, params: Params) -> Sample | None:
        """None if the values make no sense together."""
        try:
            sample = Sample(params, self._recipe(params))
            sample.at_scale(self.search.scales[0])  # which may leave it no steps
        except ValidationError:
            return None
        return sample

    def sample_like(self, *sources: Params) -> Sample | None:
        """Each range takes the first of these values that it has, or else its typical one."""

        def pick(key: str, span: Range) -> Any:
            found = [
                own for values in sources if key in values for own in span.matches(values[key])
            ]
            return [*found, span.typical][0]

        return self.sample(self.choose(pick))

    def grid(
        self, params: Params | None = None, keys: Sequence[str] | None = None
    ) -> Iterator[Params]:
        """Every combination of a finite space, with the last range turning fastest."""
        params, keys = params or {}, list(self.ranges) if keys is None else keys
        if not keys:
            yield params
        elif not self._has_effect(keys[0], params):
            yield from self.grid(params, keys[1:])
        else:
            for value in self.ranges[keys[0]].options or ():
                yield from self.grid(params | {keys[0]: value}, keys[1:])

    @cached_property
    def num_combinations(self) -> float:
        """An upper bound on the distinct samples. Infinite if any range is."""
        return math.prod(len(s.options) if s.options else math.inf for s in self.ranges.values())

    @cached_property
    def _listed(self) -> list[Params] | None:
        if self.num_combinations == math.inf:
            return None
        listed = list(islice(self.grid(), MOST_LISTED + 1))
        return listed if len(listed) <= MOST_LISTED else None

    @cached_property
    def distinct_samples(self) -> list[Sample]:
        """The distinct samples that make sense: all of them if `size` is known, or else some."""
        distinct: dict[str, Sample] = {}
        for sample in self._sensible():
            distinct.setdefault(sample.fingerprint, sample)
        return list(distinct.values())

    def invalid_choices(self) -> dict[str, str]:
        """The choices that make sense in no sample, as `key: value`, each with one reason why."""
        reasons: dict[str, str] = {}
        sensible: set[str] = set()
        for params in self._listed_or_drawn():
            chosen = [f"{k}: {v}" for k, v in params.items() if isinstance(self.ranges[k], Choice)]
            if sensible.issuperset(chosen):
                continue
            try:
                self._recipe(params)
                sensible.update(chosen)
            except ValidationError as error:
                reason = error.errors()[0]["msg"].removeprefix("Value error, ")
                reasons = dict.fromkeys(chosen, reason) | reasons
        return {choice: reason for choice, reason in reasons.items() if choice not in sensible}

    @property
    def size(self) -> int | None:
        return len(self.distinct_samples) if self._listed else None

    @cached_property
    def typical(self) -> Sample:
        """Each range's first choice or middle value, if those make sense together."""
        return self.sample(self.choose(lambda _, span: span.typical)) or next(self._sensible())

    @cached_property
    def searches_schedule_alone(self) -> bool:
        """Whether all the samples have the same steps, and the same settings but the schedule."""
        if not all(map(is_schedule_key, self.ranges)):
            return False
        return len({sample.training_spec.steps for sample in self.distinct_samples}) == 1

    def fixed_recipe(self) -> Recipe:
        for key in self.ranges:
            raise self.file.error(
                key,
                "this is a range, and a recipe has none. Fix its value with --set, or search with "
                "`run` and then `export` the best",
            )
        if error := self.typical.recipe.curriculum.pacing_error:
            raise PluginError(error)
        return self.typical.recipe

    def custom_baseline(self, name: str, sample: Sample) -> Sample:
        """The user's baseline with the sample's other settings, or else with the typical ones."""
        values = dict(flattened(self.search.custom_baselines[name]))
        try:
            baseline = sample.overridden(values, self.registry)
            baseline.at_scale(self.search.scales[0])
        except ValidationError:  # such as phases that do not fit in this sample's steps
            return self.typical.overridden(values)
        return baseline

    @property
    def recipes(self) -> list[Recipe]:
        """The typical one, and then all or some of the others."""
        return [sample.recipe for sample in (self.typical, *self.distinct_samples)]

    def definition(self) -> dict[str, Any]:
        """Return the settings that identify a study of this space, by dotted key, without the data.

        A study resumes only under an equal definition. All values are spelt out but the objectives'
        defaults, which differ between objectives; `version` and the plugins' digests imply those.
        """
        recipe = self.typical.recipe
        values = recipe.model_dump(mode="json", by_alias=True, exclude=PATH_FIELDS)
        values["version"] = self.file.version
        values["search"] = self.search.model_dump(mode="json", exclude=RESUMABLE_KEYS)
        searched = self.ranges.get("curriculum.objective")
        in_use = searched.extremes if searched else [recipe.curriculum.objective]
        objectives = recipe.registry.objectives.values()
        for name, value in (recipe.curriculum.model_extra or {}).items():
            owners = [objective for objective in objectives if name in objective.model_fields]
            # So that a new objective with another default for this key changes no study.
            owners = [objective for objective in owners if objective.name in in_use] or owners[:1]
            if all(value == owner.defaults()[name] for owner in owners):
                del values["curriculum"][name]
        fixed = {key: value for key, value in flattened(values) if value is not None}
        if recipe.registry.plugins:
            fixed["plugins"] = [plugin.digest for plugin in recipe.registry.plugins]
        return fixed | {key: span.model_dump(mode="json") for key, span in self.ranges.items()}

    def _sensible(self) -> Iterator[Sample]:
        return filter(None, map(self.sample, self._listed_or_drawn()))

    def _listed_or_drawn(self) -> Iterator[Params]:
        generator = random.Random(0)
        drawn = (self.choose(lambda _, span: span.draw(generator)) for _ in range(DRAWN))
        return iter(self._listed or drawn)

    def _has_effect(self, key: str, params: Params) -> bool:
        return has_effect(key, (self._fixed_by_key | params).get, self.file.registry)

    @cached_property
    def _fixed_by_key(self) -> dict[str, Any]:
        return dict(flattened(self._values({})))

    def _recipe(self, params: Params) -> Recipe:
        return Recipe.model_validate(self._values(params), context=self.registry)

    def _values(self, params: Params) -> dict[str, Any]:
        values = self._fixed
        for key in self.ranges:  # one inside `stages` is always replaced below
            section, _, name = key.partition(".")
            rest = {other: value for other, value in values[section].items() if other != name}
            values = values | {section: rest}
        for key, value in params.items():
            values = with_value(values, key, value)
        return values
