"""What the paths in a recipe are relative to."""

import os
import re
from pathlib import Path

from trainers.config.file import RecipeFile
from trainers.data.download import MULTI30K

DATA_PATHS = [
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


def anchor_paths(file: RecipeFile, data_folder: Path, own_folder: Path) -> None:
    """Make paths absolute. A model or a plugin is not data, so --data does not move it."""

    def folder_of(key: str) -> Path:
        return Path() if key in file.overridden else own_folder

    values = file.values
    if isinstance(data := values.get("data"), dict):
        data |= {key: _anchored(data[key], data_folder) for key in DATA_PATHS if key in data}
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
        return str(MULTI30K.stands_in_for(value, folder) or own)
    return value


def is_hub_name(text: str, folder: Path) -> bool:
    """Hugging Face's OWNER/NAME, where `folder` has no OWNER that it could be a path into."""
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text, re.ASCII)
    return bool(is_name) and not (folder / text).parent.exists()
