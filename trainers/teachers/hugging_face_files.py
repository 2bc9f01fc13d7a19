"""The files of a Hugging Face translation model, by name or folder. None of them is code."""

import shutil
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from trainers.config.file import is_hub_name
from trainers.data.language_codes import LanguageCodes, Languages, codes_for
from trainers.environment import SAFE_LOAD_KWARGS, import_transformers_quietly
from trainers.errors import InputError, summarise_error
from trainers.files import content_hash, file_sha256

CONFIG = "config.json"
DESCRIPTIONS = [
    *(CONFIG, "generation_config.json", "tokenizer*", "*tokens*.json", "vocab.*", "merges.txt"),
    *("*.spm", "spiece.model", "sentencepiece*.model"),
]
TARGET_VOCABULARY = "target_vocab.json"
"""A Marian model with separate vocabularies needs it."""
WEIGHTS = ["model*.safetensors*"], ["pytorch_model*.bin*"]
"""The first kind that a model has. transformers reads the second with torch's `weights_only`."""


@dataclass(frozen=True)
class HuggingFaceFiles:
    files: tuple[Path, ...]
    prompt: str | None
    codes: LanguageCodes | None
    vocabulary = None

    @classmethod
    def find(cls, place: Path, prompt: str | None, languages: Languages) -> Self:
        """A name is fetched into Hugging Face's own cache, unless it is there."""
        transformers = import_transformers()
        try:
            for weights in WEIGHTS:
                wanted = [*DESCRIPTIONS, TARGET_VOCABULARY, *weights]
                folder = place if place.exists() else _fetch(place, wanted)
                if files := _matching(folder, weights):
                    break
            else:
                raise InputError(f"{place} has no weights for PyTorch. Give another model.")
            config = transformers.AutoConfig.from_pretrained(folder, **SAFE_LOAD_KWARGS)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **SAFE_LOAD_KWARGS)
        except InputError:
            raise
        except Exception as error:  # the hub's, its client's or the model's own
            raise InputError(
                f"{place} is neither a model folder nor a Hugging Face model that opens without "
                f"running code of its own ({summarise_error(error)})."
            ) from None
        if not config.is_encoder_decoder:
            raise InputError(f"{place} is no encoder and decoder. Give a translation model.")
        files += _matching(folder, DESCRIPTIONS)
        if getattr(tokenizer, "separate_vocabs", False):
            files.append(folder / TARGET_VOCABULARY)
        return cls(tuple(files), prompt, codes_for(tokenizer, languages, prompt))

    @property
    def digest(self) -> str:
        digests = {path.name: file_sha256(path) for path in self.files}
        return content_hash(digests, self.prompt, *self.codes or ())

    def copy_into(self, folder: Path) -> dict[str, Any]:
        for path in self.files:
            shutil.copyfile(path, folder / path.name)
        return {"hugging_face": [path.name for path in self.files]}


def is_hugging_face(place: Path) -> bool:
    return (place / CONFIG).exists() or is_hub_name(str(place), Path())


def import_transformers() -> Any:
    try:
        return import_transformers_quietly()
    except ImportError:
        raise InputError(
            "It is no folder from `train`, so it is taken for a Hugging Face model. Check the "
            "path, or in the checkout, run `pip install '.[transformers]'`."
        ) from None


def _fetch(name: Path, patterns: list[str]) -> Path:
    hub = import_module("huggingface_hub")
    return Path(hub.snapshot_download(str(name), allow_patterns=patterns))


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    files = (path for path in sorted(folder.iterdir()) if path.is_file() and path.suffix != ".py")
    return [path for path in files if any(fnmatch(path.name, pattern) for pattern in patterns)]
