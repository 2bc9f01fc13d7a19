"""Converting a model folder to ONNX graphs, a standalone script and MLflow's files."""

import inspect
import json
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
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

MIN_AGREEMENT = 0.9
"""In fp32 only near ties can differ, so less than this is a fault."""
OWN_IMPORT = re.compile(r"^(?:#.*\n)*from (trainers\.\S+) import .*\n", re.MULTILINE)
LOADER_TEMPLATE = Path(__file__).with_name("mlflow_loader.py")
LOADER_PREFIX = "mlflow_loader_"
CODE_FOLDER = "code"
"""The subfolder that MLflow adds to `sys.path`."""
REQUIREMENTS = ("mlflow", "numpy", "onnxruntime>=1.24.1", "pandas", "sentencepiece")


def require_convertible(original: ModelFolder) -> None:
    if reason := why_not_convertible(original.recipe):
        raise InputError(f"{original.folder} {reason}. Translate with the folder as it is.")


def convert(original: ModelFolder, out: Path, int8: bool, sentences: Sequence[str]) -> int:
    """Write the folder, and return how many of the sentences it translates as the original does."""
    require_convertible(original)
    _require_replaceable(out)
    own = original.default_decoding()
    method = replace(own, candidates=1) if isinstance(own, NAT) else own
    expected = original.translator(method).translate(sentences, method)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=out) as aside:
        _write(original, draft := Path(aside), int8)
        found = ConvertedModel(draft).translator(method).translate(sentences, method)
        agreeing = sum(one == other for one, other in zip(expected, found, strict=True))
        if not int8 and agreeing < MIN_AGREEMENT * len(sentences):
            raise TrainingError(
                f"Only {agreeing} of {len(sentences)} translations agree with the original's, so "
                "nothing was written. Try the versions of onnx and torch in constraints.txt."
            )
        (out / CODE_FOLDER).mkdir(exist_ok=True)
        for earlier_loader in (out / CODE_FOLDER).glob(f"{LOADER_PREFIX}*.py"):
            earlier_loader.unlink()
        for name in (*CHECKSUMMED_FILES, *_own_texts(), CONVERTED_FILE):
            shutil.move(draft / name, out / name)
    return agreeing


def _write(original: ModelFolder, folder: Path, int8: bool) -> None:
    recipe, method = original.recipe, original.nat_decoding()
    weights = original.verified_weights(STUDENT_FILE, recipe.student_model)
    model = load_transformer(weights, recipe.student_model, torch.device("cpu"))
    export_graphs(model, recipe, original.description.length_ratio, folder, int8)
    shutil.copyfile(original.folder / VOCABULARY_FILE, folder / VOCABULARY_FILE)
    (folder / CODE_FOLDER).mkdir()
    for name, text in _own_texts().items():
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
            name: file_sha256(folder / name) for name in (*CHECKSUMMED_FILES, *_own_texts())
        },
    ).model_dump()
    write_json(folder / CONVERTED_FILE, conversion | {"digest": content_hash(conversion)})


def _own_texts() -> dict[str, str]:
    return {SCRIPT_FILE: standalone_script(), **mlflow_files()}


def _require_replaceable(out: Path) -> None:
    """Only a conversion that is still as we wrote it is replaced."""
    if not out.exists() or (out.is_dir() and not any(out.glob("[!.]*"))):
        return
    if not (out / CONVERTED_FILE).is_file():
        raise InputError(f"{out} is in use, and is no earlier conversion. Choose another folder.")
    stored = read_versioned(out / CONVERTED_FILE, CONVERTED_VERSION)
    changed = (
        [CONVERTED_FILE]
        if stored.pop("digest", None) != content_hash(stored)
        else [
            name
            # An older conversion has fewer files, and the user may have added one of these names.
            for name, digest in (dict.fromkeys(_own_texts()) | stored["checksums"]).items()
            if (out / name).exists() and file_sha256(out / name) != digest
        ]
    )
    if changed:
        raise InputError(
            f"{out / changed[0]} may have been edited since it was written. Choose another folder, "
            "or delete this one."
        )


def standalone_script() -> str:
    def source(found: re.Match[str]) -> str:
        return f"{inspect.getsource(import_module(found[1]))}\n\n"

    return OWN_IMPORT.sub(source, inspect.getsource(translate))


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
