"""The libraries that only some recipes need. Each comes with an extra of this package."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from trainers.errors import InputError

NO_FOREIGN_CODE = {"trust_remote_code": False, "local_files_only": True}


def require_extra(extra: str, module: str, needed_by: str) -> None:
    if not find_spec(module):
        raise InputError(
            f"{needed_by} needs {module}. In the checkout, run `pip install '.[{extra}]'`."
        )


def quiet_transformers() -> Any:
    transformers = import_module("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
