import signal
from contextlib import suppress

import pytest

from curriculum_search.cli.console import interruptible
from trainers.progress import Progress


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_swallowed_interrupt_comes_back_with_the_next_progress(number):
    seen, before = [], signal.getsignal(number)
    with interruptible(seen.append) as watch:
        watch(Progress("student", 1, 3))
        with suppress(KeyboardInterrupt):
            signal.raise_signal(number)
        with pytest.raises(KeyboardInterrupt):
            watch(Progress("student", 2, 3))
    assert seen == [Progress("student", 1, 3)]
    assert signal.getsignal(number) is before
