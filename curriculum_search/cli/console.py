"""Results go to standard output; progress, notes and errors to standard error."""

import json
import logging
import sys
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

INTERRUPTED = 130


@cache
def console(*, stderr: bool = False) -> "Console":
    """Markup is off, so that users' names and paths stay text."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 160
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    console(stderr=True).print(message, soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(value))


def show_warnings() -> None:
    class Say(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    for package in ("trainers", "curriculum_search"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [Say()], False
        logger.setLevel(logging.INFO)
