"""Users' own Python files: reading them, running them, and pointing at their faults."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from trainers.errors import InputError, PluginError
from trainers.files import content_hash, read_bounded
from trainers.settings import Settings

MAX_BYTES = 100_000
MODULE_PREFIX = "curriculum_search_plugin_"


class Plugin(Settings):
    """A plugin travels as its text, so workers, exports and model folders need no other file."""

    file: str
    """Where the user keeps it. Only messages use this."""
    source: str

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_bounded(path, MAX_BYTES, "100 kB for a plugin")
        try:
            return cls(file=str(path), source=decode_source(content))
        except (SyntaxError, ValueError):
            raise InputError(f"{path} is not Python in UTF-8. Check it, or save it so.") from None

    @property
    def digest(self) -> str:
        return content_hash(self.source)

    def run(self) -> ModuleType:
        """Run the file, once in each process."""
        return _run(self)


@cache
def _run(plugin: Plugin) -> ModuleType:
    module = ModuleType(MODULE_PREFIX + content_hash(plugin.file, plugin.source))
    module.__file__ = plugin.file
    sys.modules[module.__name__] = module  # pydantic and dataclasses look for it there
    try:
        code = compile(plugin.source, plugin.file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        line, problem = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise InputError(f"{plugin.file}, line {line}: SyntaxError: {problem}") from None
    try:
        with plugin_errors():
            exec(code, vars(module))
    except PluginError as error:
        raise InputError(str(error)) from None
    return module


@contextmanager
def plugin_errors(suspect: object = None) -> Iterator[None]:
    """Turn an error that has passed through a plugin into one that names its innermost line.

    Some errors, such as a wrong signature or a failed backward pass, have passed through no line
    of it. They are put down to the function `suspect`, if that is a plugin's.
    """
    try:
        yield
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        places = [
            f"{frame.f_code.co_filename}, line {line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
        ]
        if not places and getattr(suspect, "__module__", "").startswith(MODULE_PREFIX):
            places = [_first_line(suspect)]
        if not places:
            raise
        problem = str(error).partition("\n")[0]
        raise PluginError(f"{places[-1]}: {type(error).__name__}: {problem}") from error


def bad_return_error(function: Callable[..., object], problem: str) -> PluginError:
    """The error for a function that has returned what it should not."""
    return PluginError(f"{_first_line(function)}: {function.__name__} {problem}.")


def _first_line(function: Any) -> str:
    code = inspect.unwrap(function).__code__
    return f"{code.co_filename}, line {code.co_firstlineno}"


def require_trust(place: Path, trusted: bool) -> None:
    if not trusted:
        raise InputError(
            f"{place} holds plugins, which are Python code that would run on this machine. If you "
            "trust them, add --trust-plugins, or from Python, trust_plugins=True."
        )
