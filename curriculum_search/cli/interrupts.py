"""Ctrl-C and SIGTERM for a command that can be resumed."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from curriculum_search.cli.console import INTERRUPTED, say
from curriculum_search.next_steps import own_command
from curriculum_search.signals import handling
from trainers.progress import Progress, Watcher


@contextmanager
def resumable(again: str | None = None) -> Iterator[None]:
    """`again` is the command that resumes, if it is not this process's own."""
    try:
        yield
    except KeyboardInterrupt:
        say(f"Stopped. To resume:\n  {again or own_command()}")
        raise typer.Exit(INTERRUPTED) from None


@contextmanager
def interruptible(watch: Watcher) -> Iterator[Watcher]:
    """Torch swallows an exception raised in a compiled layer's guards, which is about one
    interrupt in a hundred. The watcher that this yields raises it again."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def insist(progress: Progress) -> None:
        if interrupted:
            raise KeyboardInterrupt
        watch(progress)

    with handling({signal.SIGINT: interrupt, signal.SIGTERM: interrupt}):
        yield insist
