"""Progress with time left: bars in a terminal, and a plain line now and then elsewhere."""

import time
from dataclasses import dataclass
from typing import Self

from rich import progress as rich

from curriculum_search.cli.output import console, say
from curriculum_search.units import duration
from trainers.progress import Progress

PLAIN_SECONDS = 60


@dataclass
class Bar:
    id: rich.TaskID
    first_done: float
    started: float
    printed: float


class Bars:
    def __init__(self) -> None:
        self._plain = not console(stderr=True).is_terminal
        self._bars: dict[str, Bar] = {}
        self._display = rich.Progress(
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(),
            rich.TextColumn("{task.fields[status]}", markup=False),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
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
        now = time.monotonic()
        if name not in self._bars:
            self._bars[name] = Bar(self._display.add_task(name, status=""), done, now, now)
        bar, status = self._bars[name], counted or f"{done:,}/{total:,}"
        if done > bar.first_done and now - bar.started > 2:
            status += (
                f", {duration((total - done) * (now - bar.started) / (done - bar.first_done))} left"
            )
        self._display.update(bar.id, completed=done, total=total, status=status)
        if self._plain and now - bar.printed > PLAIN_SECONDS:
            bar.printed = now
            say(f"{name}: {status}")

    def hide(self, name: str) -> None:
        if bar := self._bars.pop(name, None):
            self._display.remove_task(bar.id)
