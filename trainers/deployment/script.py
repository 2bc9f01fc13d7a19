"""The script of a converted model: translate.py, as one file that needs none of this package."""

import inspect
import json
import platform
import re
from importlib import import_module

from trainers.config.yaml import as_yaml
from trainers.deployment import translate

OWN_IMPORT = re.compile(r"^(?:#.*\n)*from (trainers\.\S+) import .*\n", re.MULTILINE)


def standalone_script() -> str:
    def source(found: re.Match[str]) -> str:
        return f"{inspect.getsource(import_module(found[1]))}\n\n"

    return OWN_IMPORT.sub(source, inspect.getsource(translate))


def mlflow_files() -> dict[str, str]:
    """With these, MLflow loads the folder as a model, through the script's `_load_pyfunc`."""
    text = json.dumps([{"type": "string"}])
    flavour = {
        "loader_module": "translate",
        "code": ".",
        "python_version": platform.python_version(),
    }
    description = {
        "flavors": {"python_function": flavour | {"env": {"virtualenv": "python_env.yaml"}}},
        "signature": {"inputs": text, "outputs": text},
    }
    environment = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    return {
        "MLmodel": as_yaml(description),
        "python_env.yaml": as_yaml(environment),
        "requirements.txt": "mlflow\nnumpy\nonnxruntime>=1.22\nsentencepiece\n",
    }
