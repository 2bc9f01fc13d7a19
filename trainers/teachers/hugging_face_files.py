"""Lookup of a Hugging Face translation model's files, by hub name or folder, without any code."""

import shutil
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from trainers.config.file import is_hub_name
from trainers.data.language_codes import LanguageCodes, Languages, resolve_language_codes
from trainers.environment import SAFE_LOAD_KWARGS, import_transformers_quietly
from trainers.errors import InputError, summarise_error
from trainers.files import content_hash, file_sha256

CONFIG_FILE = "config.json"
METADATA_PATTERNS = [
    CONFIG_FILE,
    "generation_config.json",
    "tokenizer*",
    "*tokens*.json",
    "vocab.*",
    "merges.txt",
    "*.spm",
    "spiece.model",
    "sentencepiece*.model",
]
"""The configuration and tokenizer files."""
TARGET_VOCABULARY_FILE = "target_vocab.json"
"""A file that only a Marian model with separate vocabularies needs."""
WEIGHT_PATTERNS = ["model*.safetensors*"], ["pytorch_model*.bin*"]
"""The weight formats, preferred first. transformers reads .bin with torch's `weights_only`."""


@dataclass(frozen=True)
class HuggingFaceFiles:
    """A Hugging Face teacher's files, with its prompt and language codes, to store in a dataset.

    `vocabulary` is None, since the student does not share this teacher's.
    """

    files: tuple[Path, ...]
    prompt: str | None
    codes: LanguageCodes | None
    vocabulary = None

    @classmethod
    def find(cls, name_or_path: Path, prompt: str | None, languages: Languages) -> Self:
        """Locate and check a model's files. A hub name is downloaded into Hugging Face's cache."""
        transformers = import_transformers()
        try:
            folder, files = _find_weights(name_or_path)
            config = transformers.AutoConfig.from_pretrained(folder, **SAFE_LOAD_KWARGS)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **SAFE_LOAD_KWARGS)
        except InputError:
            raise
        except Exception as error:  # the hub's, its client's or the model's own
            raise InputError(
                f"{name_or_path} is neither a model folder nor a Hugging Face model that opens "
                f"without running code of its own ({summarise_error(error)})."
            ) from None
        if not config.is_encoder_decoder:
            raise InputError(f"{name_or_path} is no encoder and decoder. Give a translation model.")
        files += _matching_files(folder, METADATA_PATTERNS)
        if getattr(tokenizer, "separate_vocabs", False):
            files.append(folder / TARGET_VOCABULARY_FILE)
        return cls(tuple(files), prompt, resolve_language_codes(tokenizer, languages, prompt))

    @property
    def digest(self) -> str:
        """The content hash of the files, the prompt and the language codes."""
        digests = {path.name: file_sha256(path) for path in self.files}
        return content_hash(digests, self.prompt, *self.codes or ())

    def copy_into(self, folder: Path) -> dict[str, Any]:
        """Copy the files into a dataset's folder, and return their entry for dataset.json."""
        for path in self.files:
            shutil.copyfile(path, folder / path.name)
        return {"hugging_face": [path.name for path in self.files]}


def is_hugging_face(name_or_path: Path) -> bool:
    """Return whether the path is a Hugging Face model's folder, or a name on the hub."""
    return (name_or_path / CONFIG_FILE).exists() or is_hub_name(str(name_or_path), Path())


def import_transformers() -> Any:
    """Import the optional `transformers`, or raise an InputError that says how to install it."""
    try:
        return import_transformers_quietly()
    except ImportError:
        raise InputError(
            "It is no folder from `train`, so it is taken for a Hugging Face model. Check the "
            "path, or in the checkout, run `pip install '.[transformers]'`."
        ) from None


def _find_weights(name_or_path: Path) -> tuple[Path, list[Path]]:
    """Return a model's local folder, downloading it if need be, and the weight files in it."""
    for weight_patterns in WEIGHT_PATTERNS:
        folder = name_or_path
        if not folder.exists():
            patterns = [*METADATA_PATTERNS, TARGET_VOCABULARY_FILE, *weight_patterns]
            hub = import_module("huggingface_hub")
            folder = Path(hub.snapshot_download(str(name_or_path), allow_patterns=patterns))
        weight_files = _matching_files(folder, weight_patterns)
        if weight_files:
            return folder, weight_files
    raise InputError(f"{name_or_path} has no weights for PyTorch. Give another model.")


def _matching_files(folder: Path, patterns: list[str]) -> list[Path]:
    """Return the folder's files that match any of the glob patterns, except Python files."""
    files = (path for path in sorted(folder.iterdir()) if path.is_file() and path.suffix != ".py")
    return [path for path in files if any(fnmatch(path.name, pattern) for pattern in patterns)]
