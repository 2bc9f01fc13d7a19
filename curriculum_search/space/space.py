"""A search space: a training recipe in which some values are ranges.

A range is conditional: it gets a value only if its key has an effect, given the values before it.
"""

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
from curriculum_search.space.sample import Params, Sample, expanded, flattened
from curriculum_search.space.settings import RESUMABLE_KEYS
from trainers.caching import cached_property
from trainers.config.effect import has_effect
from trainers.config.file import RecipeFile, with_value
from trainers.config.recipe import Recipe
from trainers.config.registry import is_schedule_key
from trainers.data.vocabulary import Vocabulary
from trainers.errors import PluginError

MAX_GRID_SIZE = 1000
"""A space with more combinations than this is represented by `NUM_RANDOM_DRAWS` random ones."""
NUM_RANDOM_DRAWS = 300
PATH_FIELDS: dict[str, Any] = {
    "data": True,
    "start_from": True,
    "pretrain": {"corpora"},
    "teacher": {"path"},
}
"""The fields of a recipe that name files. A study is identified by their contents instead."""


class Space:
    """The ranges of a file, and the samples that they give."""

    def __init__(
        self, file: RecipeFile, is_shipped: bool = False, length_ratio_p99: float = 1
    ) -> None:
        """Validate the file and run its plugins.

        `is_shipped` marks a space that comes with the package: a ready-made one, or the starter.
        `length_ratio_p99` is the corpus statistic on which some of the recipes' defaults depend.
        """
        reading.check_sections(file)
        file.load_plugins()
        self.file = file
        self.name = file.path.stem
        self.is_shipped = is_shipped
        self.registry = replace(
            file.registry, length_ratio_p99=length_ratio_p99, inherited=file.inherited
        )
        self.ranges = reading.parse_ranges(file)
        self.search = reading.search_settings(file, self.ranges)
        self.metric = file.registry.metrics[self.search.metric]
        self._file_values = reading.recipe_values(file)

        reading.check_each_value(file, self.ranges, self._build_recipe)
        if next(self._valid_samples(), None) is None:
            first = self._recipe_values(reading.first_values(self.ranges))
            drawn = self._recipe_values(next(self._candidate_params()))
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
        previous: Mapping[str, Any] | None = None,
    ) -> "Space":
        """Read and validate a space from a path or a ready-made space's name.

        `data` is the folder that its data paths are relative to, and `overrides` are `key=value`
        assignments. `previous` is the stored `definition` of a study that is being resumed.
        """
        file = reading.read_space(name, data, overrides, previous or {})
        return cls(file, file.path.parent == reading.READY_MADE_DIR)

    def with_corpus_defaults(self, length_ratio_p99: float) -> "Space":
        """Return a copy with the defaults that follow a corpus's `Dataset.length_ratio_p99`."""
        space = Space(self.file, self.is_shipped, length_ratio_p99)
        space.search = self.search
        return space

    def with_search(self, **settings: Any) -> "Space":
        """Return a copy with these `search` settings changed."""
        space = copy(self)
        space.search = self.search.model_copy(update=settings)
        space.distinct_samples = self.distinct_samples  # slow to compute, so share the cache
        return space

    def with_fixed_values(self, values: Params) -> "Space":
        """Return the subspace in which the ranges of these keys are fixed to these values."""
        subspace = copy(self)
        fixed_ranges = {key: Choice(choice=(value,)) for key, value in values.items()}
        subspace.ranges = self.ranges | fixed_ranges
        for cached_name in vars(subspace).keys() & vars(Space).keys():
            del vars(subspace)[cached_name]  # a cached property of the whole space
        return subspace

    @cached_property
    def varying_keys(self) -> list[str]:
        """The keys of the ranges that have more than one value."""
        return [key for key, value_range in self.ranges.items() if not value_range.is_single]

    @cached_property
    def schedule_keys(self) -> list[str]:
        """The varying keys that decide which k (tokens decoded in parallel) is trained when."""
        return [
            key
            for key in self.varying_keys
            if is_schedule_key(key) and key != "curriculum.total_steps"
        ]

    @cached_property
    def settings_keys(self) -> list[str]:
        """The varying keys outside the schedule, such as the learning rate and the total steps."""
        return [key for key in self.varying_keys if key not in self.schedule_keys]

    @cached_property
    def vocab_size(self) -> int:
        """The size of a given vocabulary that is on this machine, or else `data.vocab_size`."""
        recipe = self.typical.recipe
        paths = [path for path in recipe.given_vocabularies() if path.is_file()]
        return len(Vocabulary(paths[0])) if paths else recipe.data_settings.vocab_size

    def choose(self, pick: Callable[[str, Range], Any]) -> Params:
        """Return params with `pick(key, range)` for each range that has an effect, in order."""
        params: Params = {}
        for key, value_range in self.ranges.items():
            if self._has_effect(key, params):
                params[key] = pick(key, value_range)
        return params

    def sample(self, params: Params) -> Sample | None:
        """Return the sample with these params, or None if they give no valid recipe."""
        try:
            sample = Sample(params, self._build_recipe(params))
            sample.at_scale(self.search.scales[0])  # raises if the lowest rung has no steps
        except ValidationError:
            return None
        return sample

    def sample_like(self, *preferences: Params) -> Sample | None:
        """Return the sample that follows the preferred values, or None if it is invalid.

        Each range takes its value from the first of `preferences` whose value lies in it, or else
        takes its typical value.
        """

        def pick(key: str, value_range: Range) -> Any:
            for params in preferences:
                matches = value_range.matches(params[key]) if key in params else []
                if matches:
                    return matches[0]
            return value_range.typical

        return self.sample(self.choose(pick))

    def grid(self) -> Iterator[Params]:
        """Yield every combination of a finite space, with the last range varying fastest."""
        return self._extend_grid({}, list(self.ranges))

    def _extend_grid(self, params: Params, keys: Sequence[str]) -> Iterator[Params]:
        """Yield `params` extended with every combination of the ranges of `keys`."""
        if not keys:
            yield params
        elif not self._has_effect(keys[0], params):
            yield from self._extend_grid(params, keys[1:])
        else:
            for value in self.ranges[keys[0]].options or ():
                yield from self._extend_grid(params | {keys[0]: value}, keys[1:])

    @cached_property
    def num_combinations(self) -> float:
        """An upper bound on the number of distinct samples; infinite if a range is continuous."""
        return math.prod(
            len(value_range.options) if value_range.options else math.inf
            for value_range in self.ranges.values()
        )

    @cached_property
    def _full_grid(self) -> list[Params] | None:
        """Every combination, or None if there are more than `MAX_GRID_SIZE`."""
        if self.num_combinations == math.inf:
            return None
        grid = list(islice(self.grid(), MAX_GRID_SIZE + 1))
        return grid if len(grid) <= MAX_GRID_SIZE else None

    @cached_property
    def distinct_samples(self) -> list[Sample]:
        """The valid samples without duplicates: all if `size` is known, or else a random subset."""
        distinct: dict[str, Sample] = {}
        for sample in self._valid_samples():
            distinct.setdefault(sample.fingerprint, sample)
        return list(distinct.values())

    def invalid_choices(self) -> dict[str, str]:
        """Return the choices that occur in no valid sample, as `key: value`, each with a reason."""
        reasons: dict[str, str] = {}
        valid_choices: set[str] = set()
        for params in self._candidate_params():
            choices = [
                f"{key}: {value}"
                for key, value in params.items()
                if isinstance(self.ranges[key], Choice)
            ]
            if valid_choices.issuperset(choices):
                continue
            try:
                self._build_recipe(params)
                valid_choices.update(choices)
            except ValidationError as error:
                reason = error.errors()[0]["msg"].removeprefix("Value error, ")
                reasons = dict.fromkeys(choices, reason) | reasons
        return {choice: reason for choice, reason in reasons.items() if choice not in valid_choices}

    @property
    def size(self) -> int | None:
        """The number of distinct valid samples, or None if the space is too large to enumerate."""
        return len(self.distinct_samples) if self._full_grid else None

    @cached_property
    def typical(self) -> Sample:
        """The sample of each range's first choice or middle value, or else the first valid one."""
        params = self.choose(lambda _, value_range: value_range.typical)
        return self.sample(params) or next(self._valid_samples())

    @cached_property
    def searches_schedule_alone(self) -> bool:
        """Whether the samples differ only in schedule, and all have the same number of steps."""
        if not all(map(is_schedule_key, self.ranges)):
            return False
        return len({sample.training_spec.steps for sample in self.distinct_samples}) == 1

    def fixed_recipe(self) -> Recipe:
        """Return the recipe of a file without ranges. Raise if it has one, or its pacing fails."""
        if self.ranges:
            raise self.file.error(
                next(iter(self.ranges)),
                "this is a range, and a recipe has none. Fix its value with --set, or search with "
                "`run` and then `export` the best",
            )
        recipe = self.typical.recipe
        if recipe.curriculum.pacing_error:
            raise PluginError(recipe.curriculum.pacing_error)
        return recipe

    def custom_baseline(self, name: str, sample: Sample) -> Sample:
        """Apply a user's baseline to `sample`, or to the typical sample if that is invalid."""
        overrides = dict(flattened(self.search.custom_baselines[name]))
        try:
            baseline = sample.overridden(overrides, self.registry)
            baseline.at_scale(self.search.scales[0])
        except ValidationError:  # such as phases that do not fit in this sample's steps
            return self.typical.overridden(overrides)
        return baseline

    @property
    def recipes(self) -> list[Recipe]:
        """The recipes of the typical sample and of `distinct_samples`."""
        return [sample.recipe for sample in (self.typical, *self.distinct_samples)]

    def definition(self) -> dict[str, Any]:
        """Return the settings that identify a study of this space, by dotted key, without the data.

        A study resumes only under an equal definition. All values are explicit but the objectives'
        defaults, which differ between objectives; `version` and the plugins' digests imply those.
        """
        recipe = self.typical.recipe
        values = recipe.model_dump(mode="json", by_alias=True, exclude=PATH_FIELDS)
        values["version"] = self.file.version
        values["search"] = self.search.model_dump(mode="json", exclude=RESUMABLE_KEYS)
        for name, value in (recipe.curriculum.model_extra or {}).items():
            if self._is_objective_default(name, value):
                del values["curriculum"][name]
        fixed = {key: value for key, value in flattened(values) if value is not None}
        if recipe.registry.plugins:
            fixed["plugins"] = [plugin.digest for plugin in recipe.registry.plugins]
        return fixed | {
            key: value_range.model_dump(mode="json") for key, value_range in self.ranges.items()
        }

    def _is_objective_default(self, name: str, value: Any) -> bool:
        """Return whether `value` is the default of a setting in the objectives that declare it.

        Only the objectives in use count, or else the first that declares the setting, so that a
        new objective with another default does not change the definition of existing studies.
        """
        recipe = self.typical.recipe
        objective_range = self.ranges.get("curriculum.objective")
        used_names = objective_range.extremes if objective_range else [recipe.curriculum.objective]
        objectives = recipe.registry.objectives.values()
        declaring = [objective for objective in objectives if name in objective.model_fields]
        in_use = [objective for objective in declaring if objective.name in used_names]
        return all(value == objective.defaults()[name] for objective in in_use or declaring[:1])

    def _valid_samples(self) -> Iterator[Sample]:
        """Yield the samples of those `_candidate_params` that give a valid recipe."""
        return filter(None, map(self.sample, self._candidate_params()))

    def _candidate_params(self) -> Iterator[Params]:
        """Yield the full grid or, if it is too large, random combinations from a fixed seed."""
        rng = random.Random(0)
        random_draws = (
            self.choose(lambda _, value_range: value_range.draw(rng))
            for _ in range(NUM_RANDOM_DRAWS)
        )
        return iter(self._full_grid or random_draws)

    def _has_effect(self, key: str, params: Params) -> bool:
        """Return whether a key affects the recipe, given the fixed values and `params`."""
        return has_effect(key, (self._flat_fixed_values | expanded(params)).get, self.file.registry)

    @cached_property
    def _flat_fixed_values(self) -> dict[str, Any]:
        """The file's values outside its ranges, by dotted key."""
        return dict(flattened(self._recipe_values({})))

    def _build_recipe(self, params: Params) -> Recipe:
        return Recipe.model_validate(self._recipe_values(params), context=self.registry)

    def _recipe_values(self, params: Params) -> dict[str, Any]:
        """Return the file's nested values, with its ranges removed and `params` inserted."""
        values = self._file_values
        for key in self.ranges:  # a range inside `stages` stays, but is always replaced below
            section, _, name = key.partition(".")
            without_range = {
                other_name: value
                for other_name, value in values[section].items()
                if other_name != name
            }
            values = values | {section: without_range}
        for key, value in expanded(params).items():
            values = with_value(values, key, value)
        return values
