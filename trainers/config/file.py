"""The YAML file of a recipe or a search space: its raw values, its paths and its error messages.

A recipe configures one training run. A search space is a recipe with ranges for some values.
"""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from trainers.config.curriculum import Curriculum
from trainers.config.recipe import FORMAT_VERSION, Recipe
from trainers.config.registry import BUILT_IN_REGISTRY, Registry, load_registry
from trainers.config.sections import Decoding
from trainers.config.upgrade import upgrade_registry, upgrade_values
from trainers.config.yaml import MAX_DEPTH, parse_yaml
from trainers.data.download import cached_path
from trainers.errors import InputError
from trainers.files import check_version, read_bounded
from trainers.plugins import Plugin

MAX_BYTES = 1 << 20
ModelT = TypeVar("ModelT", bound=BaseModel)
DATA_PATH_KEYS = [
    "train",
    "valid",
    "test",
    "distilled",
    "vocab",
    "vectors",
    "monolingual",
    "images",
    "features",
]
EXPECTATION_BY_ERROR_TYPE = {
    "model_type": "be a section of keys",
    "tuple_type": "be a list",
    "int_type": "be a whole number",
    "float_type": "be a number",
    "bool_type": "be true or false",
    "string_type": "be text",
    "path_type": "be a path",
    "too_short": "not be empty",
}


class LocatedError(NamedTuple):
    """One of pydantic's errors, with the key in the file that it is about."""

    key_parts: list[str]
    valid_keys: list[str]
    """The keys that are allowed at that level, from which to suggest a correction."""
    detail: ErrorDetails


@dataclass
class RecipeFile:
    """The unvalidated values of a file, with what is needed to point an error at its line."""

    path: Path
    values: dict[str, Any]
    lines: dict[str, int] = field(default_factory=dict)
    """The line number of each dotted key."""
    overridden: list[str] = field(default_factory=list)
    """The dotted keys that `--set` has changed."""
    registry: Registry = BUILT_IN_REGISTRY
    inherited: dict[str, Any] = field(default_factory=dict)
    """The values of `curriculum` that were filled in from the folder of `start_from`."""

    @classmethod
    def read(cls, path: Path) -> "RecipeFile":
        return cls.parse(read_bounded(path, MAX_BYTES, "1 MB for a recipe"), path)

    @classmethod
    def parse(cls, content: bytes, path: Path) -> "RecipeFile":
        values, lines = parse_yaml(content, str(path))
        if not isinstance(values, dict):
            raise InputError(f"{path}: expected keys and their values, such as `data: demo`.")
        version = values.get("version")
        if type(version) is int and version > 0:  # `Recipe` refuses any other value
            check_version(path, version, FORMAT_VERSION)
        return cls(path, values, lines)

    @property
    def version(self) -> int:
        """The format version that the file states, or else the newest."""
        version = self.values.get("version")
        return version if type(version) is int else FORMAT_VERSION

    @property
    def versioned_values(self) -> dict[str, Any]:
        """The values with an explicit `version`, for comparing files that may not state theirs."""
        return self.values | {"version": self.version}

    def override(self, assignment: str) -> None:
        """Apply `--set key.path=value`. The value `null` removes the key."""
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set {assignment}: expected key.path=value.")
        if key.count(".") > MAX_DEPTH:
            raise InputError(f"--set {key[:40]}…: no key has so many parts. Check it.")
        value, _ = parse_yaml(os.fsencode(text), f"--set {key}")
        self.values = with_value(self.values, key, value, keep_none=False)
        self.overridden.append(key)

    def load_plugins(self) -> None:
        """Run the file's plugins into `registry`, and put their code in `values`."""
        entries = self.values.get("plugins") or []
        if not (
            isinstance(entries, list) and all(isinstance(item, str | dict) for item in entries)
        ):
            raise self.error("plugins", "give a list of Python files, as in [my_ideas.py]")
        plugins = dict.fromkeys(
            self.validate(Plugin, entry, ["plugins", str(index)])
            if isinstance(entry, dict)
            else Plugin.read(self.path.parent / entry)
            for index, entry in enumerate(entries)
        )
        if plugins:
            self.values["plugins"] = [plugin.model_dump() for plugin in plugins]
        self.registry = upgrade_registry(load_registry(tuple(plugins)), self.version)

    def recipe(self) -> Recipe:
        """Run the plugins, and return the validated recipe of a file that has no ranges."""
        self.load_plugins()
        values = upgrade_values(self.values)
        return self.validate(Recipe, {key: values[key] for key in values if key != "plugins"})

    def validate(self, schema: type[ModelT], values: object, prefix: Sequence[str] = ()) -> ModelT:
        """Validate the values that the file has under the keys `prefix`, or raise InputError."""
        try:
            return schema.model_validate(values, context=self.registry)
        except ValidationError as error:
            raise self.explain(error.errors(), schema, prefix) from None

    def fields_of(self, section: type[BaseModel]) -> dict[str, FieldInfo]:
        """Return a section's fields by their keys in a file, with those that objectives add."""
        declared = section.model_fields.items()
        fields = {info.alias or name: info for name, info in declared if not info.exclude}
        if section is Curriculum:
            return fields | self.registry.objective_settings
        return fields | self.registry.decoding_settings if section is Decoding else fields

    def error(self, key: str, problem: str) -> InputError:
        """Return an error that names the file, the dotted key, and its line or `--set`."""
        key_and_parents = [key.rsplit(".", levels)[0] for levels in range(key.count(".") + 1)]
        lines = [self.lines[name] for name in key_and_parents if name in self.lines]
        location = str(self.path)
        if any(name in self.overridden for name in key_and_parents):
            location += ", --set"
        elif lines:
            location += f", line {lines[0]}"
        return InputError(f"{location}: {key}: {problem}." if key else f"{location}: {problem}.")

    def explain(
        self, details: Sequence[ErrorDetails], schema: type[BaseModel], prefix: Sequence[str] = ()
    ) -> InputError:
        """Return an error for the user, about the most informative of pydantic's errors."""
        errors = [self._locate(schema, detail) for detail in details]
        key_parts, valid_keys, detail = min(errors, key=_error_rank)
        match detail["type"]:
            case "extra_forbidden":
                problem = f"unknown key. {suggest_key(key_parts[-1], valid_keys)}"
            case "missing":
                problem = "this key is missing, and has no default. Add it"
            case "value_error":
                problem = str(detail["ctx"]["error"])
            case _:
                at_same_key = [error.detail for error in errors if error.key_parts == key_parts]
                expected = " or ".join(dict.fromkeys(map(_expectation, at_same_key)))
                problem = f"found {_short_repr(detail['input'])}, but it should {expected}"
        return self.error(".".join([*prefix, *key_parts]), problem)

    def _locate(self, schema: type[BaseModel], detail: ErrorDetails) -> LocatedError:
        """Find an error's key, by dropping the labels of union members from pydantic's location."""
        key_parts: list[str] = []
        fields = self.fields_of(schema)
        for depth, part in enumerate(detail["loc"], 1):
            if detail["type"] == "extra_forbidden" and depth == len(detail["loc"]):
                return LocatedError([*key_parts, str(part)], list(fields), detail)
            if isinstance(part, int) or part in fields:
                key_parts.append(str(part))
            if isinstance(part, str) and part in fields:
                fields = {
                    key: info
                    for member in nested_types(fields[part].annotation)
                    if isinstance(member, type) and issubclass(member, BaseModel)
                    for key, info in self.fields_of(member).items()
                }
        return LocatedError(key_parts, list(fields), detail)


def suggest_key(unknown_key: str, valid_keys: Iterable[str]) -> str:
    """Return a hint that names the closest valid key, or lists them all if none is close."""
    valid_keys = list(valid_keys)
    matches = difflib.get_close_matches(unknown_key.lower(), valid_keys, n=1)
    if matches:
        return f"Did you mean '{matches[0]}'? If not, remove it"
    return f"Use one of: {', '.join(valid_keys)}"


def with_value(
    values: dict[str, Any], key: str, value: object, keep_none: bool = True
) -> dict[str, Any]:
    """Return a copy of `values` with the dotted `key` set. A number in the key indexes a list.

    Unless `keep_none`, the value None removes the key.
    """
    head, _, tail = key.partition(".")
    is_removal = value is None and not keep_none
    if not tail and is_removal:
        return {name: item for name, item in values.items() if name != head}
    if not tail:
        return values | {head: value}
    child = values.get(head)
    if isinstance(child, dict):
        return values | {head: with_value(child, tail, value, keep_none)}
    items = keyed_by_index(child) if isinstance(child, list | tuple) else {}
    if tail.partition(".")[0] in items:
        return values | {head: list(with_value(items, tail, value, keep_none).values())}
    return values if is_removal else values | {head: with_value({}, tail, value)}


def value_at(values: object, key: str) -> Any:
    """Return the value of the dotted `key`, or None. A number in the key indexes a list."""
    for name in key.split("."):
        values = keyed_by_index(values) if isinstance(values, list) else values
        values = values.get(name) if isinstance(values, dict) else None
    return values


def keyed_by_index(items: Sequence[Any]) -> dict[str, Any]:
    """Return a list as a dictionary with the keys "0", "1" and so on, as in a dotted key."""
    return {str(index): item for index, item in enumerate(items)}


def nested_types(annotation: object) -> Iterator[object]:
    """Yield the annotation, and every type nested in it."""
    yield annotation
    for argument in get_args(annotation):
        yield from nested_types(argument)


def _error_rank(error: LocatedError) -> tuple[object, ...]:
    """Return a sort key that puts the most informative error first.

    The teacher's section only repeats the student's errors, a misspelt key explains a missing one,
    and of a union's errors the deepest is from the type that was meant.
    """
    is_teacher = error.key_parts[:1] == ["teacher"]
    kind = error.detail["type"]
    return is_teacher, kind != "extra_forbidden", -len(error.key_parts), kind != "value_error"


def _expectation(detail: ErrorDetails) -> str:
    """Return the words that complete "it should …" for one of pydantic's errors."""
    from_message = str(detail["msg"]).partition("should ")[2] or detail["msg"]
    return EXPECTATION_BY_ERROR_TYPE.get(detail["type"], from_message)


def _short_repr(value: object) -> str:
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:60]}…"


def make_paths_absolute(file: RecipeFile, data_folder: Path, file_folder: Path) -> None:
    """Make the paths in the file's values absolute, in place.

    Data paths are relative to `data_folder`, which --data may set. Those of models and plugins are
    relative to `file_folder`, or to the current folder if they come from `--set`.
    """

    def base_folder(key: str) -> Path:
        return Path() if key in file.overridden else file_folder

    values = file.values
    data = values.get("data")
    if isinstance(data, dict):
        data |= {key: _absolute(data[key], data_folder) for key in DATA_PATH_KEYS if key in data}
    for name, key in (("teacher", "path"), ("data", "image_encoder")):
        section = values.get(name)
        folder = base_folder(f"{name}.{key}")
        if (
            isinstance(section, dict)
            and key in section
            and not is_hub_name(str(section[key]), folder)
        ):
            section[key] = _absolute(section[key], folder)
    if isinstance(values.get("start_from"), str):
        values["start_from"] = _absolute(values["start_from"], base_folder("start_from"))
    corpora = value_at(values, "pretrain.corpora")
    for corpus in corpora if isinstance(corpora, list) else ():
        if isinstance(corpus, dict) and "train" in corpus:
            corpus["train"] = _absolute(corpus["train"], data_folder)
    if isinstance(values.get("plugins"), list):
        values["plugins"] = [
            _absolute(plugin, base_folder("plugins")) if isinstance(plugin, str) else plugin
            for plugin in values["plugins"]
        ]


def _absolute(value: object, folder: Path) -> object:
    """Resolve a path, or all those in a list or dictionary, against `folder`.

    A path such as `multi30k/train` points into the download cache, unless `folder` has it.
    """
    if isinstance(value, list):
        return [_absolute(item, folder) for item in value]
    if isinstance(value, dict):
        return {key: _absolute(item, folder) for key, item in value.items()}
    if isinstance(value, str):
        path = folder.resolve() / os.path.expanduser(value)  # noqa: PTH111 (keeps an unknown ~name)
        return str(cached_path(value, folder) or path)
    return value


def is_hub_name(text: str, folder: Path) -> bool:
    """Return whether the text is a Hugging Face OWNER/NAME, and no path into `folder`/OWNER."""
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text, re.ASCII)
    return bool(is_name) and not (folder / text).parent.exists()


def pinned_values(recipe: Recipe, digests: dict[str, str]) -> dict[str, Any]:
    """Return a recipe's values for export, with the digests that make it refuse any other data."""
    values = recipe.resolved()
    # At its default, `rate` follows the number of stages, also after an edit of `ks`.
    if values["curriculum"].get("rate") == len(recipe.curriculum.sat_stages()):
        del values["curriculum"]["rate"]
    if recipe.data != "demo":
        values["data"]["digests"] = digests
    return values
