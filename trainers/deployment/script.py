"""A converted model's text files: translate.py as a standalone script, and those for MLflow."""

import inspect
import json
import platform
import re
from importlib import import_module
from pathlib import Path

from trainers.config.yaml import as_yaml
from trainers.deployment import translate
from trainers.files import name_of

OWN_IMPORT = re.compile(r"^(?:#.*\n)*from (trainers\.\S+) import .*\n", re.MULTILINE)
LOADER_TEMPLATE = Path(__file__).with_name("mlflow_loader.py")
LOADER_PREFIX = "mlflow_loader_"
CODE_FOLDER = "code"
"""The subfolder that MLflow adds to `sys.path`."""
REQUIREMENTS = ("mlflow", "numpy", "onnxruntime>=1.24.1", "pandas", "sentencepiece")


def standalone_script() -> str:
    def source(found: re.Match[str]) -> str:
        return f"{inspect.getsource(import_module(found[1]))}\n\n"

    return OWN_IMPORT.sub(source, inspect.getsource(translate))


def mlflow_files() -> dict[str, str]:
    """Return the files that make the folder an MLflow model, by their paths within it."""
    loader = LOADER_TEMPLATE.read_text(encoding="utf-8")
    # MLflow imports the loader by name and Python caches it, so only equal loaders share a name.
    loader_module = f"{LOADER_PREFIX}{name_of(loader)}"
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
        "MLmodel": as_yaml(description),
        f"{CODE_FOLDER}/{loader_module}.py": loader,
        "conda.yaml": as_yaml(conda_environment),
        "python_env.yaml": as_yaml(virtualenv),
        "requirements.txt": "".join(f"{requirement}\n" for requirement in REQUIREMENTS),
    }
