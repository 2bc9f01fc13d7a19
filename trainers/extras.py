"""The libraries that only some recipes need. Each comes with an extra of this package."""

from importlib.util import find_spec

from trainers.errors import InputError

MODULES = {"fertility": "eflomal", "lexicon": "gensim"}


def require_extra(extra: str, needed_by: str) -> None:
    if not find_spec(MODULES[extra]):
        raise InputError(
            f"{needed_by} needs {MODULES[extra]}. In the checkout, run `pip install '.[{extra}]'`."
        )
