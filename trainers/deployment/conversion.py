"""Converting a model folder for ONNX Runtime or CTranslate2, with a script and MLflow's files."""

import inspect
import json
import platform
import re
import shutil
import tempfile
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from itertools import chain
from pathlib import Path

import torch

from trainers.config.yaml import dump_yaml
from trainers.data.vocabulary import VOCABULARY_FILE
from trainers.decoding.methods import NAT, Beam, Method
from trainers.deployment import translate
from trainers.deployment.converted import (
    SCRIPT_FILE,
    Conversion,
    ConvertedModel,
    Runtime,
    network_settings,
    why_not_convertible,
    why_not_portable,
)
from trainers.deployment.export import export_network
from trainers.deployment.translate import CONVERTED_VERSION, RUNTIME_FILES
from trainers.errors import InputError, TrainingError
from trainers.files import content_hash, file_sha256, read_versioned, write_json
from trainers.model.transformer import load_transformer
from trainers.model_files import CONVERTED_FILE, STUDENT_FILE
from trainers.model_folder import ModelFolder
from trainers.teachers import TEACHER_WEIGHTS_FILE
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
REQUIREMENTS = ("mlflow", "numpy", "pandas", "sentencepiece", "sentencex")
RUNTIME_REQUIREMENTS = {"onnx": "onnxruntime>=1.24.1", "ctranslate2": "ctranslate2>=4.9.5"}


@dataclass(frozen=True)
class ConversionRequest:
    """Which of a folder's models to convert, and for which runtime and precision."""

    original: ModelFolder
    runtime: Runtime = "onnx"
    int8: bool = False
    teacher: bool = False

    def check(self) -> None:
        """Raise InputError unless the runtime can run the model."""
        original = self.original
        teacher_config = original.description.teacher
        if not self.teacher:
            reason = why_not_convertible(original.recipe, self.runtime)
        elif self.runtime != "ctranslate2":
            raise InputError("--teacher needs beam search. Add --format ctranslate2.")
        elif teacher_config and original.recipe.is_text:
            reason = why_not_portable(teacher_config, original.recipe)
        else:
            reason = "has no teacher of text that was trained by this package"
        if reason:
            raise InputError(f"{original.folder} {reason}. `translate` runs the folder as it is.")

    @property
    def method(self) -> Method:
        """The decoding of the original that the converted model should reproduce."""
        if self.teacher:
            return Beam(self.original.beam)
        method = self.original.default_decoding()
        return replace(method, candidates=1) if isinstance(method, NAT) else method


def convert(
    request: ConversionRequest, out: Path, sentences: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Convert the model into `out`. Return the original's translations of `sentences`, and its own.

    The files are staged, and moved into place only after that comparison with the original.
    """
    request.check()
    _require_replaceable(out)
    expected = request.original.translator(request.method).translate(sentences, request.method)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=out) as temporary:
        staging = Path(temporary)
        names = _write_files(request, staging)
        converted = ConvertedModel(staging)
        method = request.method
        if isinstance(method, Beam):
            method = replace(method, uses_student=True)
        actual = converted.translator(method).translate(sentences, method)
        num_equal = sum(a == b for a, b in zip(expected, actual, strict=True))
        if not request.int8 and num_equal < MIN_AGREEMENT * len(sentences):
            raise TrainingError(
                f"Only {num_equal} of {len(sentences)} translations agree with the original's, so "
                "nothing was written. Try the versions of the libraries in constraints.txt."
            )
        _remove_earlier_conversion(out, kept=names)
        (out / CODE_FOLDER).mkdir(exist_ok=True)
        for name in (*names, CONVERTED_FILE):
            shutil.move(staging / name, out / name)
    return expected, actual


def _write_files(request: ConversionRequest, folder: Path) -> list[str]:
    """Write a converted folder, and return the names of its files other than converted.json."""
    original = request.original
    recipe = original.recipe
    length_ratio = original.description.length_ratio
    settings = network_settings(recipe, length_ratio, request.runtime)
    method = original.nat_decoding()
    settings |= {
        "dedup": method.dedup,
        "rewrites": original.rewrites,
        "iterations": method.iterations,
    }
    config = recipe.student_model
    weights_file = STUDENT_FILE
    if request.teacher and original.description.teacher:
        config = original.description.teacher
        weights_file = TEACHER_WEIGHTS_FILE
        settings |= {"k": 1, "beam": original.beam, "dedup": False}
        settings |= {"rewrites": False, "iterations": 1}
    weights = original.verified_weights(weights_file, config)
    model = load_transformer(weights, config, torch.device("cpu"))
    export_network(
        model, recipe, original.vocabulary, length_ratio, folder, request.runtime, request.int8
    )
    shutil.copyfile(original.folder / VOCABULARY_FILE, folder / VOCABULARY_FILE)
    write_json(folder / PROFILE_FILE, asdict(original.profile))
    names = sorted(path.name for path in folder.iterdir())
    (folder / CODE_FOLDER).mkdir()
    for name, text in _text_files(request.runtime).items():
        (folder / name).write_text(text, encoding="utf-8")
        names.append(name)
    conversion = Conversion(
        data=original.data().model_dump(mode="json", include={"source", "target", "columns"}),
        bleu_tokenizer=original.bleu_tokenizer,
        max_length=original.description.max_length,
        int8=request.int8,
        doubled=original.description.doubled,
        checksums={name: file_sha256(folder / name) for name in names},
        **settings,
    ).model_dump()
    write_json(folder / CONVERTED_FILE, conversion | {"digest": content_hash(conversion)})
    return names


def _text_files(runtime: Runtime) -> dict[str, str]:
    """Return the script and MLflow's files, by their paths within a converted folder."""
    return {SCRIPT_FILE: standalone_script(), **mlflow_files(runtime)}


def _remove_earlier_conversion(folder: Path, kept: Container[str]) -> None:
    """Delete what an earlier conversion has in `folder` that the new one will not replace."""
    for loader in (folder / CODE_FOLDER).glob(f"{LOADER_PREFIX}*.py"):
        loader.unlink()
    if (folder / CONVERTED_FILE).is_file():
        written_earlier = read_versioned(folder / CONVERTED_FILE, CONVERTED_VERSION)["checksums"]
        for path in folder.iterdir():
            if path.name in written_earlier and path.name not in kept:
                path.unlink()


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
    names = [PROFILE_FILE, *chain(*RUNTIME_FILES.values()), *_text_files("onnx")]
    checksums = dict.fromkeys(names) | stored["checksums"]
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


def mlflow_files(runtime: Runtime) -> dict[str, str]:
    """Return the files that make the folder an MLflow model, by their paths within it."""
    loader = LOADER_TEMPLATE.read_text(encoding="utf-8")
    # MLflow imports the loader by name and Python caches it, so only equal loaders share a name.
    loader_module = f"{LOADER_PREFIX}{content_hash(loader)}"
    requirements = sorted([*REQUIREMENTS, RUNTIME_REQUIREMENTS[runtime]])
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
        "dependencies": [f"python={python_version}", "pip", {"pip": requirements}],
    }
    return {
        "MLmodel": dump_yaml(description),
        f"{CODE_FOLDER}/{loader_module}.py": loader,
        "conda.yaml": dump_yaml(conda_environment),
        "python_env.yaml": dump_yaml(virtualenv),
        "requirements.txt": "".join(f"{requirement}\n" for requirement in requirements),
    }
