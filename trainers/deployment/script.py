"""The script of a converted model: translate.py, as one file that needs none of this package."""

import inspect
import re
from importlib import import_module

from trainers.deployment import translate

OWN_IMPORT = re.compile(r"^(?:#.*\n)*from (trainers\.\S+) import .*\n", re.MULTILINE)


def standalone_script() -> str:
    def source(found: re.Match[str]) -> str:
        return f"{inspect.getsource(import_module(found[1]))}\n\n"

    return OWN_IMPORT.sub(source, inspect.getsource(translate))
