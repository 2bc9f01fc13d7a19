"""A command's output and its handling of interrupts.

Results go to standard output. Progress, notes and errors go to standard error.
"""

import json
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

import typer

from curriculum_search.environment import signal_handlers
from curriculum_search.formatting import typed_command
from trainers.errors import TrainingError, is_out_of_memory, user_message
from trainers.plugins import plugin_errors
from trainers.progress import Progress, ProgressCallback

if TYPE_CHECKING:
    from rich.console import Console

EXIT_INTERRUPTED = 130
"""The exit status after Ctrl-C."""


@cache
def console(*, stderr: bool = False) -> "Console":
    """Return a stream's Rich console. Markup is off, so that users' names and paths stay text."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 160
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def print_stderr(message: str) -> None:
    console(stderr=True).print(message, soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(value))


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print_stderr(prefix + record.getMessage())


@contextmanager
def command_context() -> Iterator[None]:
    """Set up the current process for a command: print its log, and treat SIGTERM as Ctrl-C.

    Failures that need no traceback leave the block as InputError or TrainingError.
    """
    for package in ("trainers", "curriculum_search"):
        logger = logging.getLogger(package)
        logger.handlers = [_ConsoleHandler()]
        logger.propagate = False
        logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with plugin_errors():
            yield
    except Exception as error:
        if isinstance(error, OSError) or is_out_of_memory(error):
            raise TrainingError(user_message(error)) from None
        raise


@contextmanager
def resumable(resume_command: str | None = None) -> Iterator[None]:
    """On Ctrl-C, print the command that resumes the work, by default the one typed, and exit."""
    try:
        yield
    except KeyboardInterrupt:
        print_stderr(f"Stopped. To resume:\n  {resume_command or typed_command()}")
        raise typer.Exit(EXIT_INTERRUPTED) from None


@contextmanager
def interruptible(on_progress: ProgressCallback) -> Iterator[ProgressCallback]:
    """Yield `on_progress`, wrapped to raise KeyboardInterrupt once SIGINT or SIGTERM has come.

    Torch swallows an exception that is raised in a compiled layer's guards, which loses about one
    interrupt in a hundred. The wrapper raises it again at the next progress report.
    """
    interrupted = False

    def on_signal(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def checked_on_progress(progress: Progress) -> None:
        if interrupted:
            raise KeyboardInterrupt
        on_progress(progress)

    with signal_handlers({signal.SIGINT: on_signal, signal.SIGTERM: on_signal}):
        yield checked_on_progress
