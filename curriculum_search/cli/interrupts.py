"""Ctrl-C and SIGTERM for a process that trains."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from curriculum_search.signals import handling
from trainers.progress import Progress, Watcher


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
