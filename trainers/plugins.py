"""Plugins, which are users' own Python files: reading them, running them and locating errors."""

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

MAX_PLUGIN_BYTES = 100_000
MODULE_PREFIX = "curriculum_search_plugin_"


class Plugin(Settings):
    """A plugin travels as its text, so workers, exports and model folders need no other file."""

    file: str
    """The path of the user's file, which is used only in messages."""
    source: str

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_bounded(path, MAX_PLUGIN_BYTES, "100 kB for a plugin")
        try:
            return cls(file=str(path), source=decode_source(content))
        except (SyntaxError, ValueError):
            raise InputError(f"{path} is not Python in UTF-8. Check it, or save it so.") from None

    @property
    def digest(self) -> str:
        return content_hash(self.source)

    def run(self) -> ModuleType:
        """Return the plugin as a module. Its code runs once in each process."""
        return _import_plugin(self)


@cache
def _import_plugin(plugin: Plugin) -> ModuleType:
    """Execute a plugin's source as a new module, and report any failure as an InputError."""
    module = ModuleType(MODULE_PREFIX + content_hash(plugin.file, plugin.source))
    module.__file__ = plugin.file
    sys.modules[module.__name__] = module  # pydantic and dataclasses look for it there
    try:
        code = compile(plugin.source, plugin.file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        problem = getattr(error, "msg", error)
        raise InputError(f"{plugin.file}, line {line}: SyntaxError: {problem}") from None
    try:
        with plugin_errors():
            exec(code, vars(module))
    except PluginError as error:
        raise InputError(str(error)) from None
    return module


@contextmanager
def plugin_errors(suspect: object = None) -> Iterator[None]:
    """Re-raise an error that came through plugin code as a PluginError with its file and line.

    Some errors, such as a wrong signature or a failed backward pass, have no plugin frame in their
    traceback. They are attributed to the function `suspect`, if a plugin defines it.
    """
    try:
        yield
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        locations = [
            f"{frame.f_code.co_filename}, line {line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
        ]
        if not locations and getattr(suspect, "__module__", "").startswith(MODULE_PREFIX):
            locations = [_definition_location(suspect)]
        if not locations:
            raise
        problem = str(error).partition("\n")[0]
        raise PluginError(f"{locations[-1]}: {type(error).__name__}: {problem}") from error


def bad_return_error(function: Callable[..., object], problem: str) -> PluginError:
    """Return the error for a plugin's function that has returned an invalid value."""
    return PluginError(f"{_definition_location(function)}: {function.__name__} {problem}.")


def _definition_location(function: Any) -> str:
    code = inspect.unwrap(function).__code__
    return f"{code.co_filename}, line {code.co_firstlineno}"


def require_trust(path: Path, trusted: bool) -> None:
    """Raise InputError unless the user has agreed to run the plugins stored at `path`."""
    if not trusted:
        raise InputError(
            f"{path} holds plugins, which are Python code that would run on this machine. If you "
            "trust them, add --trust-plugins, or from Python, trust_plugins=True."
        )
