"""Reading and validating a search space's YAML file, with errors that name the faulty key."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

import search_spaces
from curriculum_search.space.ranges import Choice, IntegerInterval, Interval, Range
from curriculum_search.space.sample import Params, Sample, expanded, flattened
from curriculum_search.space.settings import DEFAULT_FRONT_FINALISTS, DEFAULT_SCALES, SearchSettings
from trainers.config.curriculum import Curriculum
from trainers.config.effect import SECTION_CHOICE, in_dependency_order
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
from trainers.config.stages import StageSettings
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
    name: str, data: Path | None, overrides: Sequence[str], previous: Mapping[str, Any]
) -> RecipeFile:
    """Read a space's file, apply the `key=value` overrides, and make its paths absolute.

    `data` is the folder of `--data`. `previous` is the stored definition of a study or a model to
    resume, whose format version and scales are kept unless the file gives others.
    """
    path, base_folder = _locate_space(name)
    if data and not data.is_dir():
        raise InputError(f"--data {data} is not a folder. Check the path.")
    file = RecipeFile.read(path)
    for assignment in overrides:
        file.override(assignment)
    if previous.get("version") and file.values.get("version") is None:
        file.values["version"] = previous["version"]
    had_one_scale = previous.get("search.early_stopping") and previous.get("search.scales") == [1]
    if had_one_scale and value_at(file.values, "search.scales") is None:
        file.values = with_value(file.values, "search.scales", [1])
    make_paths_absolute(file, data or base_folder, base_folder)
    inherit_start_settings(file)
    return file


def _locate_space(name: str) -> tuple[Path, Path]:
    """Return a space's file, and the folder that its paths are relative to.

    `name` is a path or the name of a ready-made space, whose data is under the current folder.
    """
    path = Path(name)
    if path.is_file() or path.is_fifo():
        return path, path.parent
    ready_made = {file.stem: file for file in READY_MADE_DIR.glob("*.yaml")}
    stem = name.removesuffix(".yaml")
    if stem not in ready_made:
        raise InputError(
            f"{name} is neither a file nor a ready-made space. Check the path, or use one "
            f"of: {', '.join(sorted(ready_made))}."
        )
    return ready_made[stem], Path()


def check_sections(file: RecipeFile) -> None:
    """Raise if the file has an unknown top-level key."""
    unknown = [str(key) for key in file.values if key not in SECTIONS]
    if unknown:
        raise file.error(unknown[0], f"unknown key. {suggest_key(unknown[0], SECTIONS)}")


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
    if search.cost:
        return _front_settings(file, search)
    if ranges and search.early_stopping and "scales" not in search.model_fields_set:
        return search.model_copy(update={"scales": DEFAULT_SCALES})
    return search


def _front_settings(file: RecipeFile, search: SearchSettings) -> SearchSettings:
    """Return the settings of a search of the front, which has no short runs and no baselines."""
    if search.custom_baselines:
        raise file.error("search.baselines", "search.cost has none. Use search.start_with")
    if search.sampler != "tpe":
        raise file.error("search.sampler", "search.cost has its own sampler. Remove this")
    settings: dict[str, Any] = {"scales": (1,), "early_stopping": False, "baselines": False}
    if search.confirm_seeds == "auto":
        settings["confirm_seeds"] = search.initial_seed_count
    if "finalists" not in search.model_fields_set:
        settings["finalists"] = DEFAULT_FRONT_FINALISTS
    return search.model_copy(update=settings)


def parse_ranges(file: RecipeFile) -> dict[str, Range]:
    """Return the file's ranges by dotted key, each after those that decide if it has an effect."""
    ranges = _section_ranges(file) | _stage_ranges(file)
    return {key: ranges[key] for key in in_dependency_order(ranges)}


def _section_ranges(file: RecipeFile) -> dict[str, Range]:
    """Return the ranges that lie directly in a section, such as `model.dropout`."""
    ranges: dict[str, Range] = {}
    for section, settings_class in SEARCHABLE_SECTIONS.items():
        values = file.values.get(section)
        if not isinstance(values, dict):
            continue
        fields = file.fields_of(settings_class)
        if settings_class is TeacherSettings:
            fields = {"steps": fields["steps"]}
        if SECTION_CHOICE in values:
            ranges[f"{section}.{SECTION_CHOICE}"] = _parse_section_choice(file, section)
        for name, value in values.items():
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
            ranges[f"{section}.{name}"] = _parse_range(file, [section, name], fields[name])
    return ranges


def _parse_section_choice(file: RecipeFile, section: str) -> Choice:
    """Parse a section's `choice`: alternatives, each of which sets some of the section's keys."""
    key = f"{section}.{SECTION_CHOICE}"
    value = value_at(file.values, key)
    # A stored study has it in the form of any other range.
    choice = file.validate(
        Choice, value if isinstance(value, dict) else {"choice": value}, [section]
    )
    for option in choice.options:
        if not isinstance(option, dict):
            raise file.error(key, f"{option} sets no keys. Write each choice as {{KEY: VALUE, …}}")
        for name in option:
            if f"{section}.{name}" in SHARED_WITH_BASELINES:
                raise file.error(key, f"{name} cannot be searched. Move it out of the choice")
            if (
                isinstance(value_at(file.values, f"{section}.{name}"), dict)
                and section != "teacher"
            ):
                raise file.error(key, f"{name} is also a range of its own. Remove one of them")
    return choice


def _stage_ranges(file: RecipeFile) -> dict[str, Range]:
    """Return the ranges in `curriculum.stages`: a stage's field, or an item of a list field."""
    stages = value_at(file.values, "curriculum.stages")
    if not isinstance(stages, list):
        return {}
    ranges = {}
    for stage_index, stage in keyed_by_index(stages).items():
        for name, field in StageSettings.model_fields.items():
            location = ["curriculum", "stages", stage_index, name]
            value = value_at(stage, name)
            if isinstance(value, dict):
                ranges[".".join(location)] = _parse_range(file, location, field)
            elif isinstance(value, list):
                for index, item in keyed_by_index(value).items():
                    if isinstance(item, dict):
                        item_location = [*location, index]
                        ranges[".".join(item_location)] = _parse_range(file, item_location, field)
    return ranges


def _parse_range(file: RecipeFile, location: list[str], field: FieldInfo) -> Range:
    """Parse the range at a key path. The field's type selects a float or an integer interval."""
    value = value_at(file.values, ".".join(location))
    interval_class = Interval if float in nested_types(field.annotation) else IntegerInterval
    is_interval = value.keys() & interval_class.model_fields.keys() and "choice" not in value
    range_class: type[Range] = interval_class if is_interval else Choice
    return file.validate(range_class, value, location)


def first_values(ranges: Mapping[str, Range]) -> Params:
    """Return each range's first choice or minimum."""
    return {key: value_range.extremes[0] for key, value_range in ranges.items()}


def check_each_value(
    file: RecipeFile, ranges: Mapping[str, Range], build_recipe: Callable[[Params], Recipe]
) -> None:
    """Check that every value is valid by itself. Some of their combinations may still not be."""
    first_params = first_values(ranges)
    variants = [
        first_params | {key: value}
        for key, value_range in ranges.items()
        for value in value_range.extremes
    ]
    for params in [first_params, *variants]:
        try:
            build_recipe(params)
        except ValidationError as error:
            field_errors = [detail for detail in error.errors() if not _is_cross_field(detail)]
            if field_errors:
                raise file.explain(field_errors, Recipe) from None


def _is_cross_field(detail: ErrorDetails) -> bool:
    """Return whether an error lies in a combination of values, such as `npd` and the objective."""
    location = detail["loc"]
    return detail["type"] == "value_error" and (
        len(location) < 2 or location in (("decoding", "npd"), ("teacher", "model"))
    )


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
    """Raise if the sampler is a grid and a range is continuous."""
    for key, value_range in ranges.items():
        if search.sampler == "grid" and not value_range.options:
            raise file.error(key, "a grid cannot cover this range. Give it a step")


def initial_samples(
    file: RecipeFile,
    search: SearchSettings,
    ranges: Mapping[str, Range],
    sample_like: Callable[[Params], Sample | None],
) -> list[Sample]:
    """Return the samples that `search.start_with` names, checking that they lie in the ranges.

    `sample_like` completes an entry to a sample, or returns None if its values are incompatible.
    """
    samples = []
    for index, settings in enumerate(search.start_with):
        entry = f"search.start_with.{index}"
        values = _with_section_choices(dict(flattened(settings)), ranges)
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


def _with_section_choices(values: Params, ranges: Mapping[str, Range]) -> Params:
    """Replace the values that identify one of a section's alternatives with that alternative."""
    for key, value_range in ranges.items():
        if key.endswith(f".{SECTION_CHOICE}"):
            for option in value_range.extremes:
                option_values = expanded({key: option})
                shared = option_values.keys() & values.keys()
                if shared and all(values[name] == option_values[name] for name in shared):
                    values = {name: values[name] for name in values.keys() - shared} | {key: option}
    return values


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
