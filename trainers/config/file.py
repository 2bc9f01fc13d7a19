"""The YAML file of a recipe or a space: its values, its paths, and errors that point into it."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from trainers.config.curriculum import Curriculum
from trainers.config.recipe import FORMAT_VERSION, Recipe
from trainers.config.registry import BUILT_IN_REGISTRY, Registry, load_registry
from trainers.config.sections import Decoding
from trainers.config.upgrade import upgrade_registry, upgrade_values
from trainers.config.yaml import MAX_DEPTH, parse_yaml
from trainers.data.download import MULTI30K
from trainers.errors import InputError
from trainers.files import check_version, read_bounded
from trainers.plugins import Plugin

MAX_BYTES = 1 << 20
S = TypeVar("S", bound=BaseModel)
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


@dataclass
class RecipeFile:
    path: Path
    values: dict[str, Any]
    lines: dict[str, int] = field(default_factory=dict)
    overridden: list[str] = field(default_factory=list)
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
        if type(version := values.get("version")) is int and version > 0:  # or `Recipe` objects
            check_version(path, version, FORMAT_VERSION)
        return cls(path, values, lines)

    @property
    def version(self) -> int:
        """The format that it is read in."""
        return version if type(version := self.values.get("version")) is int else FORMAT_VERSION

    @property
    def versioned_values(self) -> dict[str, Any]:
        """The values, which are then the same whether or not a study has told them their format."""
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
        """Run the plugins that the file names. From here on, its values hold their text."""
        listed = self.values.get("plugins") or []
        if not (isinstance(listed, list) and all(isinstance(p, str | dict) for p in listed)):
            raise self.error("plugins", "give a list of Python files, as in [my_ideas.py]")
        plugins = dict.fromkeys(
            self.validate(Plugin, entry, ["plugins", str(place)])
            if isinstance(entry, dict)
            else Plugin.read(self.path.parent / entry)
            for place, entry in enumerate(listed)
        )
        if plugins:
            self.values["plugins"] = [plugin.model_dump() for plugin in plugins]
        self.registry = upgrade_registry(load_registry(tuple(plugins)), self.version)

    def recipe(self) -> Recipe:
        """The recipe of a file that has no ranges. This runs its plugins."""
        self.load_plugins()
        values = upgrade_values(self.values)
        return self.validate(Recipe, {k: v for k, v in values.items() if k != "plugins"})

    def validate(self, settings: type[S], values: object, under: Sequence[str] = ()) -> S:
        try:
            return settings.model_validate(values, context=self.registry)
        except ValidationError as error:
            raise self.explain(error.errors(), settings, under) from None

    def fields_of(self, section: type[BaseModel]) -> dict[str, FieldInfo]:
        """A section's fields, by the keys that a file gives them."""
        declared = section.model_fields.items()
        own = {info.alias or name: info for name, info in declared if not info.exclude}
        if section is Curriculum:
            return own | self.registry.objective_settings
        return own | self.registry.decoding_settings if section is Decoding else own

    def error(self, key: str, problem: str) -> InputError:
        places = ["--set" for given in self.overridden if f"{key}.".startswith(f"{given}.")]
        parents = [key.rsplit(".", up)[0] for up in range(key.count(".") + 1)]
        places += [f"line {self.lines[parent]}" for parent in parents if parent in self.lines]
        return InputError(
            f"{', '.join([str(self.path), *places[:1]])}: {key and f'{key}: '}{problem}."
        )

    def explain(
        self, details: Sequence[ErrorDetails], settings: type[BaseModel], under: Sequence[str] = ()
    ) -> InputError:
        """One message for the most telling of pydantic's errors."""
        located = [(*self._locate(settings, detail), detail) for detail in details]
        key, known, detail = min(located, key=_least_telling)
        match detail["type"]:
            case "extra_forbidden":
                problem = f"unknown key. {suggest_key(key[-1], known)}"
            case "missing":
                problem = "this key is missing, and has no default. Add it"
            case "value_error":
                problem = str(detail["ctx"]["error"])
            case _:
                wanted = dict.fromkeys(_expected(d) for k, _, d in located if k == key)
                problem = f"found {_shown(detail['input'])}, but it should {' or '.join(wanted)}"
        return self.error(".".join([*under, *key]), problem)

    def _locate(
        self, settings: type[BaseModel], detail: ErrorDetails
    ) -> tuple[list[str], list[str]]:
        """Pydantic's location without its union labels, and the keys that are known there."""
        key: list[str] = []
        fields = self.fields_of(settings)
        for depth, part in enumerate(detail["loc"], 1):
            if detail["type"] == "extra_forbidden" and depth == len(detail["loc"]):
                return [*key, str(part)], list(fields)
            if isinstance(part, int) or part in fields:
                key.append(str(part))
            if isinstance(part, str) and part in fields:
                within = nested_types(fields[part].annotation)
                inner = [t for t in within if isinstance(t, type) and issubclass(t, BaseModel)]
                fields = {k: info for t in inner for k, info in self.fields_of(t).items()}
        return key, list(fields)


def suggest_key(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return (
        f"Did you mean '{close[0]}'? If not, remove it"
        if close
        else f"Use one of: {', '.join(known)}"
    )


def with_value(
    values: dict[str, Any], key: str, value: object, keep_none: bool = True
) -> dict[str, Any]:
    """A copy of `values` with the dotted `key` set. A number in it is a place in a list."""
    first, _, rest = key.partition(".")
    inner, is_removed = values.get(first), value is None and not keep_none
    if not rest:
        return {k: v for k, v in (values | {first: value}).items() if k != first or not is_removed}
    if isinstance(inner, list | tuple) and rest.partition(".")[0] in (
        places := keyed_by_index(inner)
    ):
        return values | {first: [*with_value(places, rest, value, keep_none).values()]}
    if not isinstance(inner, dict):
        return values if is_removed else values | {first: with_value({}, rest, value)}
    return values | {first: with_value(inner, rest, value, keep_none)}


def value_at(values: object, key: str) -> Any:
    """The value of the dotted `key`, or None."""
    for name in key.split("."):
        values = keyed_by_index(values) if isinstance(values, list) else values
        values = values.get(name) if isinstance(values, dict) else None
    return values


def keyed_by_index(items: Sequence[Any]) -> dict[str, Any]:
    return {str(place): item for place, item in enumerate(items)}


def nested_types(annotation: object) -> Iterator[object]:
    """The annotation, and every type nested in it."""
    yield annotation
    for argument in get_args(annotation):
        yield from nested_types(argument)


def _least_telling(error: tuple[list[str], list[str], ErrorDetails]) -> tuple[object, ...]:
    """The teacher repeats the student's faults, a misspelt key explains a missing one, and of a
    union's errors the deepest is from the type that was meant."""
    key, _, detail = error
    kind = detail["type"]
    return key[:1] == ["teacher"], kind != "extra_forbidden", -len(key), kind != "value_error"


def _expected(detail: ErrorDetails) -> str:
    plain = {
        "model_type": "be a section of keys",
        "tuple_type": "be a list",
        "int_type": "be a whole number",
        "float_type": "be a number",
        "bool_type": "be true or false",
        "string_type": "be text",
        "path_type": "be a path",
        "too_short": "not be empty",
    }
    return plain.get(detail["type"], str(detail["msg"]).partition("should ")[2] or detail["msg"])


def _shown(value: object) -> str:
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:60]}…"


def make_paths_absolute(file: RecipeFile, data_folder: Path, own_folder: Path) -> None:
    """Make paths absolute. A model or a plugin is not data, so --data does not move it."""

    def folder_of(key: str) -> Path:
        return Path() if key in file.overridden else own_folder

    values = file.values
    if isinstance(data := values.get("data"), dict):
        data |= {key: _anchored(data[key], data_folder) for key in DATA_PATH_KEYS if key in data}
    for name, key in (("teacher", "path"), ("data", "image_encoder")):
        section, folder = values.get(name), folder_of(f"{name}.{key}")
        if isinstance(section, dict) and not is_hub_name(str(section.get(key)), folder):
            section |= {key: _anchored(section[key], folder)} if key in section else {}
    if isinstance(start := values.get("start_from"), str):
        values["start_from"] = _anchored(start, folder_of("start_from"))
    pretrain = values.get("pretrain")
    corpora = pretrain.get("corpora") if isinstance(pretrain, dict) else None
    for corpus in corpora if isinstance(corpora, list) else ():
        if isinstance(corpus, dict) and "train" in corpus:
            corpus["train"] = _anchored(corpus["train"], data_folder)
    if isinstance(plugins := values.get("plugins"), list):
        folder = folder_of("plugins")
        values["plugins"] = [_anchored(p, folder) if isinstance(p, str) else p for p in plugins]


def _anchored(value: object, folder: Path) -> object:
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    if isinstance(value, dict):
        return {key: _anchored(item, folder) for key, item in value.items()}
    if isinstance(value, str):
        own = folder.resolve() / os.path.expanduser(value)  # noqa: PTH111 (leaves an unknown ~name)
        return str(MULTI30K.cached_path(value, folder) or own)
    return value


def is_hub_name(text: str, folder: Path) -> bool:
    """Hugging Face's OWNER/NAME, where `folder` has no OWNER that it could be a path into."""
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
