"""Signal handlers that last for one block."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def handling(handlers: Mapping[signal.Signals, Callable[..., object]]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def deferring_interrupts() -> Iterator[None]:
    """For a block that must not be left half done. Ctrl-C or SIGTERM takes effect after it."""
    received = []
    stops = signal.SIGINT, signal.SIGTERM
    with handling(dict.fromkeys(stops, lambda number, _: received.append(number))):
        yield
    if received:
        raise KeyboardInterrupt


@contextmanager
def blocking(*numbers: signal.Signals) -> Iterator[None]:
    """Processes that are started in the block never hear these. This one does, after it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
