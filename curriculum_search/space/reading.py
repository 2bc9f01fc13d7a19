"""Finding a space's file, and the ranges in it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

import search_spaces
from curriculum_search.space.ranges import Choice, Interval, Range, WholeInterval
from trainers.config.curriculum import Curriculum, StageSettings
from trainers.config.effect import in_deciding_order
from trainers.config.file import (
    RecipeFile,
    anchor_paths,
    by_place,
    types_within,
    value_at,
    with_value,
)
from trainers.config.sections import Decoding, Pretrain, TeacherSettings, Training
from trainers.errors import InputError
from trainers.external_models import fill_from_start
from trainers.model.config import ModelConfig
from trainers.settings import Settings

READY_MADE = Path(search_spaces.__file__).parent
SEARCHABLE: dict[str, type[Settings]] = {
    "pretrain": Pretrain,
    "model": ModelConfig,
    "training": Training,
    "curriculum": Curriculum,
    "decoding": Decoding,
    "teacher": TeacherSettings,
}


def read_space(
    name: str, data: Path | None, overrides: Sequence[str], begun: Mapping[str, Any]
) -> RecipeFile:
    """A file, or a ready-made space, whose data is under the current folder.

    `begun` is the definition of a study or a model to go on with. That keeps the format and the
    scales that it began with, unless the file gives others.
    """
    path, ready_made = Path(name), {path.stem: path for path in READY_MADE.glob("*.yaml")}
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
    anchor_paths(file, data or folder, folder)
    fill_from_start(file)
    return file


def ranges_in(file: RecipeFile) -> dict[str, Range]:
    ranges: dict[str, Range] = {}
    for section, settings in SEARCHABLE.items():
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
    for place, stage in by_place(stages).items() if isinstance(stages, list) else ():
        for name, field in StageSettings.model_fields.items():
            where, value = ["curriculum", "stages", place, name], value_at(stage, name)
            items = by_place(value).items() if isinstance(value, list) else ()
            inside = [[*where, number] for number, item in items if isinstance(item, dict)]
            for key in [where] if isinstance(value, dict) else inside:
                ranges[".".join(key)] = _range(file, key, field)
    return {key: ranges[key] for key in in_deciding_order(ranges)}


def _range(file: RecipeFile, key: list[str], field: FieldInfo) -> Range:
    value = value_at(file.values, ".".join(key))
    interval = Interval if float in types_within(field.annotation) else WholeInterval
    is_interval = value.keys() & interval.model_fields.keys() and "choice" not in value
    kind: type[Range] = interval if is_interval else Choice
    return file.validate(kind, value, key)
