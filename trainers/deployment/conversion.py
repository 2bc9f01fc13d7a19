"""Converting a model folder to ONNX graphs, a standalone script and MLflow's files."""

import inspect
import json
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path

import torch

from trainers.config.yaml import dump_yaml
from trainers.data.vocabulary import VOCABULARY_FILE
from trainers.decoding.methods import NAT
from trainers.deployment import translate
from trainers.deployment.converted import (
    SCRIPT_FILE,
    Conversion,
    ConvertedModel,
    network_settings,
    why_not_convertible,
)
from trainers.deployment.export import export_graphs
from trainers.deployment.translate import CHECKSUMMED_FILES, CONVERTED_VERSION
from trainers.errors import InputError, TrainingError
from trainers.files import content_hash, file_sha256, read_versioned, write_json
from trainers.model.transformer import load_transformer
from trainers.model_files import CONVERTED_FILE, STUDENT_FILE
from trainers.model_folder import ModelFolder
from trainers.text.profile import PROFILE_FILE

MIN_AGREEMENT = 0.9
"""The least share of translations that must equal the original's. In fp32 only near ties can
differ, so less than this is a fault."""
PACKAGE_IMPORT = re.compile(
    r"^(?:#.*\n)*from (trainers\.\S+) import (?:\([^)]*\)|.*)\n", re.MULTILINE
)
"""An import from `trainers`, with the comments above it."""
LOADER_TEMPLATE = Path(__file__).with_name("mlflow_loader.py")
LOADER_PREFIX = "mlflow_loader_"
CODE_FOLDER = "code"
"""The subfolder that MLflow adds to `sys.path`."""
REQUIREMENTS = ("mlflow", "numpy", "onnxruntime>=1.24.1", "pandas", "sentencepiece", "sentencex")


def require_convertible(original: ModelFolder) -> None:
    """Raise InputError unless the model can be converted."""
    reason = why_not_convertible(original.recipe)
    if reason:
        raise InputError(f"{original.folder} {reason}. Translate with the folder as it is.")


def convert(original: ModelFolder, out: Path, int8: bool, sentences: Sequence[str]) -> int:
    """Convert the model into `out`, and return how many `sentences` it translates unchanged.

    The files are staged, and moved into place only after that comparison with the original.
    """
    require_convertible(original)
    _require_replaceable(out)
    method = original.default_decoding()
    if isinstance(method, NAT):
        method = replace(method, candidates=1)
    expected = original.translator(method).translate(sentences, method)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=out) as temporary:
        staging = Path(temporary)
        _write_files(original, staging, int8)
        actual = ConvertedModel(staging).translator(method).translate(sentences, method)
        num_equal = sum(a == b for a, b in zip(expected, actual, strict=True))
        if not int8 and num_equal < MIN_AGREEMENT * len(sentences):
            raise TrainingError(
                f"Only {num_equal} of {len(sentences)} translations agree with the original's, so "
                "nothing was written. Try the versions of onnx and torch in constraints.txt."
            )
        (out / CODE_FOLDER).mkdir(exist_ok=True)
        for previous_loader in (out / CODE_FOLDER).glob(f"{LOADER_PREFIX}*.py"):
            previous_loader.unlink()
        for name in (*CHECKSUMMED_FILES, *_text_files(), CONVERTED_FILE):
            shutil.move(staging / name, out / name)
    return num_equal


def _write_files(original: ModelFolder, folder: Path, int8: bool) -> None:
    """Write the ONNX graphs, the vocabulary, the script, MLflow's files and converted.json."""
    recipe = original.recipe
    method = original.nat_decoding()
    weights = original.verified_weights(STUDENT_FILE, recipe.student_model)
    model = load_transformer(weights, recipe.student_model, torch.device("cpu"))
    export_graphs(model, recipe, original.description.length_ratio, folder, int8)
    shutil.copyfile(original.folder / VOCABULARY_FILE, folder / VOCABULARY_FILE)
    write_json(folder / PROFILE_FILE, asdict(original.profile))
    (folder / CODE_FOLDER).mkdir()
    for name, text in _text_files().items():
        (folder / name).write_text(text, encoding="utf-8")
    conversion = Conversion(
        data=original.data().model_dump(mode="json", include={"source", "target", "columns"}),
        bleu_tokenizer=original.bleu_tokenizer,
        max_length=original.description.max_length,
        int8=int8,
        **network_settings(recipe, original.description.length_ratio),
        dedup=method.dedup,
        doubled=original.description.doubled,
        rewrites=original.rewrites,
        iterations=method.iterations,
        checksums={
            name: file_sha256(folder / name) for name in (*CHECKSUMMED_FILES, *_text_files())
        },
    ).model_dump()
    write_json(folder / CONVERTED_FILE, conversion | {"digest": content_hash(conversion)})


def _text_files() -> dict[str, str]:
    """Return the script and MLflow's files, by their paths within a converted folder."""
    return {SCRIPT_FILE: standalone_script(), **mlflow_files()}


def _require_replaceable(out: Path) -> None:
    """Raise InputError unless `out` is missing, empty, or an unedited earlier conversion."""
    if not out.exists() or (out.is_dir() and not any(out.glob("[!.]*"))):
        return
    if not (out / CONVERTED_FILE).is_file():
        raise InputError(f"{out} is in use, and is no earlier conversion. Choose another folder.")
    edited = _first_edited_file(out)
    if edited:
        raise InputError(
            f"{edited} may have been edited since it was written. Choose another folder, or delete "
            "this one."
        )


def _first_edited_file(folder: Path) -> Path | None:
    """Return a file of a converted folder that does not match its recorded checksum, if any."""
    stored = read_versioned(folder / CONVERTED_FILE, CONVERTED_VERSION)
    recorded_digest = stored.pop("digest", None)
    if recorded_digest != content_hash(stored):
        return folder / CONVERTED_FILE
    # An older conversion has fewer files, and the user may have added one of the newer names.
    checksums = dict.fromkeys([PROFILE_FILE, *_text_files()]) | stored["checksums"]
    for name, checksum in checksums.items():
        if (folder / name).exists() and file_sha256(folder / name) != checksum:
            return Path(folder, name)
    return None


def standalone_script() -> str:
    """Return the source of translate.py, with each module that it imports from here inlined."""
    inlined = set()

    def module_source(match: re.Match[str]) -> str:
        if match[1] in inlined:
            return ""
        inlined.add(match[1])
        source = inspect.getsource(import_module(match[1]))
        return f"{PACKAGE_IMPORT.sub(module_source, source)}\n\n"

    return PACKAGE_IMPORT.sub(module_source, inspect.getsource(translate))


def mlflow_files() -> dict[str, str]:
    """Return the files that make the folder an MLflow model, by their paths within it."""
    loader = LOADER_TEMPLATE.read_text(encoding="utf-8")
    # MLflow imports the loader by name and Python caches it, so only equal loaders share a name.
    loader_module = f"{LOADER_PREFIX}{content_hash(loader)}"
    python_version = platform.python_version()
    flavour = {
        "loader_module": loader_module,
        "code": CODE_FOLDER,
        "python_version": python_version,
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
    }
    description = {
        "flavors": {"python_function": flavour},
        # No input schema: MLflow would refuse a plain list under one with names, and under one
        # without, it would pass on a table's first column whatever that holds.
        "signature": {"outputs": json.dumps([{"type": "string"}])},
    }
    virtualenv = {
        "python": python_version,
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    conda_environment = {
        "name": "translation-model",
        "channels": ["conda-forge"],
        # MLflow's containers copy this file alone, so it cannot refer to requirements.txt.
        "dependencies": [f"python={python_version}", "pip", {"pip": list(REQUIREMENTS)}],
    }
    return {
        "MLmodel": dump_yaml(description),
        f"{CODE_FOLDER}/{loader_module}.py": loader,
        "conda.yaml": dump_yaml(conda_environment),
        "python_env.yaml": dump_yaml(virtualenv),
        "requirements.txt": "".join(f"{requirement}\n" for requirement in REQUIREMENTS),
    }
