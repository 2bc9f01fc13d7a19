"""Progress with time left: bars in a terminal, and a plain line now and then elsewhere."""

import time
from typing import Self

from rich import progress as rich

from curriculum_search.cli.console import console, say
from curriculum_search.formatting import duration
from trainers.progress import Progress

PLAIN_SECONDS = 60


class Bars:
    def __init__(self) -> None:
        self._plain = not console(stderr=True).is_terminal
        self._bars: dict[str, rich.TaskID] = {}
        self._display = rich.Progress(
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(),
            rich.TextColumn("{task.fields[status]}", markup=False),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            speed_estimate_period=600,
            disable=self._plain,
        )

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._plain:
            self._display.stop()

    def watch(self, progress: Progress) -> None:
        self.show(progress.task, progress.done, progress.total)

    def show(self, name: str, done: float, total: float, counted: str | None = None) -> None:
        if done >= total:
            self.hide(name)
            return
        display, now = self._display, time.monotonic()
        if name not in self._bars:
            self._bars[name] = display.add_task(name, completed=int(done), status="", printed=now)
        display.update(bar := self._bars[name], completed=done, total=total)
        task = next(task for task in display.tasks if task.id == bar)
        status = counted or f"{done:,}/{total:,}"
        if task.time_remaining:
            status += f", {duration(task.time_remaining)} left"
        display.update(bar, status=status)
        if self._plain and now - task.fields["printed"] > PLAIN_SECONDS:
            display.update(bar, printed=now)
            say(f"{name}: {status}")

    def hide(self, name: str) -> None:
        if name in self._bars:
            self._display.remove_task(self._bars.pop(name))
