"""The libraries that only some recipes need. Each comes with an extra of this package."""

from importlib.util import find_spec

from trainers.errors import InputError


def require_extra(extra: str, module: str, needed_by: str) -> None:
    if not find_spec(module):
        raise InputError(
            f"{needed_by} needs {module}. In the checkout, run `pip install '.[{extra}]'`."
        )
