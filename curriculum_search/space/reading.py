"""Reading a space's file and validating it, with errors that point to the key at fault."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

import search_spaces
from curriculum_search.space.ranges import Choice, Interval, Range, WholeInterval
from curriculum_search.space.sample import Params, Sample, flattened
from curriculum_search.space.settings import DEFAULT_SCALES, SearchSettings
from trainers.config.curriculum import Curriculum, StageSettings
from trainers.config.effect import in_dependency_order
from trainers.config.file import (
    RecipeFile,
    keyed_by_index,
    make_paths_absolute,
    nested_types,
    suggest_key,
    value_at,
    with_value,
)
from trainers.config.recipe import Recipe, with_teacher_settings
from trainers.config.sections import Decoding, Pretrain, TeacherSettings, Training
from trainers.config.upgrade import LEGACY_SEARCH_DEFAULTS, upgrade_values
from trainers.errors import InputError
from trainers.external_models import inherit_start_settings
from trainers.model.config import ModelConfig
from trainers.settings import Settings

READY_MADE_DIR = Path(search_spaces.__file__).parent
SEARCHABLE_SECTIONS: dict[str, type[Settings]] = {
    "pretrain": Pretrain,
    "model": ModelConfig,
    "training": Training,
    "curriculum": Curriculum,
    "decoding": Decoding,
    "teacher": TeacherSettings,
}
SECTIONS = [*Recipe.model_fields, "plugins", "search"]
SHARED_WITH_BASELINES = {
    *("data", "start_from", "plugins", "search", "training.seed"),
    *("pretrain.corpora", "teacher.path", "teacher.prompt"),
}
"""The keys that a baseline cannot change, since it is compared with the searched trials."""


def read_space(
    name: str, data: Path | None, overrides: Sequence[str], begun: Mapping[str, Any]
) -> RecipeFile:
    """A file, or a ready-made space, whose data is under the current folder.

    `begun` is the definition of a study or a model to go on with. That keeps the format and the
    scales that it began with, unless the file gives others.
    """
    path, ready_made = Path(name), {path.stem: path for path in READY_MADE_DIR.glob("*.yaml")}
    folder = path.parent
    if not path.is_file() and not path.is_fifo():
        if name.removesuffix(".yaml") not in ready_made:
            raise InputError(
                f"{name} is neither a file nor a ready-made space. Check the path, or use one "
                f"of: {', '.join(sorted(ready_made))}."
            )
        folder, path = Path(), ready_made[name.removesuffix(".yaml")]
    if data and not data.is_dir():
        raise InputError(f"--data {data} is not a folder. Check the path.")
    file = RecipeFile.read(path)
    for assignment in overrides:
        file.override(assignment)
    if begun.get("version") and file.values.get("version") is None:
        file.values["version"] = begun["version"]
    has_one_scale = begun.get("search.early_stopping") and begun.get("search.scales") == [1]
    if has_one_scale and value_at(file.values, "search.scales") is None:
        file.values = with_value(file.values, "search.scales", [1])
    make_paths_absolute(file, data or folder, folder)
    inherit_start_settings(file)
    return file


def check_sections(file: RecipeFile) -> None:
    for key in file.values.keys() - set(SECTIONS):
        raise file.error(str(key), f"unknown key. {suggest_key(str(key), SECTIONS)}")


def recipe_values(file: RecipeFile) -> dict[str, Any]:
    """Return the sections that make up a recipe, in the newest format and still with any ranges."""
    sections = {
        name: section
        for name, section in upgrade_values(file.values).items()
        # A section with every line commented out is None, and counts as empty.
        if section is not None and name not in ("plugins", "search")
    }
    return with_teacher_settings(sections)


def search_settings(file: RecipeFile, ranges: Mapping[str, Range]) -> SearchSettings:
    """Parse the `search` section. A search that stops early has `DEFAULT_SCALES` by default."""
    section = file.values.get("search")
    if isinstance(section, dict | None):
        section = LEGACY_SEARCH_DEFAULTS.get(file.version, {}) | (section or {})
    search = file.validate(SearchSettings, section, ["search"])
    if ranges and search.early_stopping and "scales" not in search.model_fields_set:
        return search.model_copy(update={"scales": DEFAULT_SCALES})
    return search


def ranges_in(file: RecipeFile) -> dict[str, Range]:
    ranges: dict[str, Range] = {}
    for section, settings in SEARCHABLE_SECTIONS.items():
        fields = file.fields_of(settings)
        if settings is TeacherSettings:
            fields = {"steps": fields["steps"]}
        values = file.values.get(section)
        for name, value in values.items() if isinstance(values, dict) else ():
            if not isinstance(value, dict) or name not in fields:
                continue
            if name == "seed":
                raise file.error(
                    "training.seed",
                    "a search over seeds would only find the luckiest. Give one; "
                    "search.confirm_seeds tries others",
                )
            if name == "corpora":
                raise file.error(
                    "pretrain.corpora",
                    "give the whole list, as in [{source: de, target: en, train: PATH}]. It cannot "
                    "be a range, since the corpora decide the vocabulary",
                )
            ranges[f"{section}.{name}"] = _range(file, [section, name], fields[name])
    stages = value_at(file.values, "curriculum.stages")
    for place, stage in keyed_by_index(stages).items() if isinstance(stages, list) else ():
        for name, field in StageSettings.model_fields.items():
            where, value = ["curriculum", "stages", place, name], value_at(stage, name)
            items = keyed_by_index(value).items() if isinstance(value, list) else ()
            inside = [[*where, number] for number, item in items if isinstance(item, dict)]
            for key in [where] if isinstance(value, dict) else inside:
                ranges[".".join(key)] = _range(file, key, field)
    return {key: ranges[key] for key in in_dependency_order(ranges)}


def _range(file: RecipeFile, key: list[str], field: FieldInfo) -> Range:
    value = value_at(file.values, ".".join(key))
    interval = Interval if float in nested_types(field.annotation) else WholeInterval
    is_interval = value.keys() & interval.model_fields.keys() and "choice" not in value
    kind: type[Range] = interval if is_interval else Choice
    return file.validate(kind, value, key)


def first_values(ranges: Mapping[str, Range]) -> Params:
    """Return each range's first choice or minimum."""
    return {key: span.extremes[0] for key, span in ranges.items()}


def check_each_value(
    file: RecipeFile, ranges: Mapping[str, Range], build_recipe: Callable[[Params], Recipe]
) -> None:
    """Check that every value is valid by itself. Some of their combinations may still not be."""
    first = first_values(ranges)
    variants = [first | {key: value} for key, span in ranges.items() for value in span.extremes]
    for params in [first, *variants]:
        try:
            build_recipe(params)
        except ValidationError as error:
            faults = [fault for fault in error.errors() if not _is_cross_field(fault)]
            if faults:
                raise file.explain(faults, Recipe) from None


def _is_cross_field(fault: ErrorDetails) -> bool:
    """Whether an error lies in a combination of values, as an even `npd` has with the objective."""
    location = fault["loc"]
    return fault["type"] == "value_error" and (len(location) < 2 or location == ("decoding", "npd"))


def raise_no_valid_sample(
    file: RecipeFile, first: dict[str, Any], drawn: dict[str, Any]
) -> NoReturn:
    """Explain why a space has no valid sample, given its first and one drawn recipe's values."""
    file.validate(Recipe, first)
    try:
        file.validate(Recipe, drawn)
    except InputError as error:
        remedy = "Almost every sample is like this one: narrow the ranges."
        raise InputError(f"{error} {remedy}") from None
    raise file.error("search.scales", "the first leaves no steps to train. Raise it")


def check_grid(file: RecipeFile, search: SearchSettings, ranges: Mapping[str, Range]) -> None:
    for key, span in ranges.items():
        if search.sampler == "grid" and not span.options:
            raise file.error(key, "a grid cannot cover this range. Give it a step")


def initial_samples(
    file: RecipeFile,
    search: SearchSettings,
    ranges: Mapping[str, Range],
    sample_like: Callable[[Params], Sample | None],
) -> list[Sample]:
    """Return the samples that `search.start_with` names, checking that they lie in the ranges."""
    samples = []
    for index, settings in enumerate(search.start_with):
        entry = f"search.start_with.{index}"
        values = dict(flattened(settings))
        for key, value in values.items():
            if key not in ranges:
                remedy = suggest_key(key, ranges) if ranges else "Remove it"
                raise file.error(f"{entry}.{key}", f"this is not one of the ranges. {remedy}")
            if not ranges[key].matches(value):
                raise file.error(f"{entry}.{key}", "this is outside its range. Widen the range")
        sample = sample_like(values)
        if sample is None:
            raise file.error(entry, "these values make no sense together. Change one")
        samples.append(sample)
    return samples


def check_baselines(file: RecipeFile, search: SearchSettings, typical: Sample) -> None:
    """Check that each of the user's baselines is a valid change to the typical sample."""
    for name, settings in search.custom_baselines.items():
        location = ["search", "baselines", name]
        values = dict(flattened(settings))
        for key in values:
            if any(f"{key}.".startswith(f"{shared}.") for shared in SHARED_WITH_BASELINES):
                problem = "a baseline shares this with the trials. Remove it, or use `compare`"
                raise file.error(".".join([*location, key]), problem)
        try:
            typical.overridden(values).at_scale(search.scales[0])
        except ValidationError as error:
            raise file.explain(error.errors(), Recipe, location) from None
