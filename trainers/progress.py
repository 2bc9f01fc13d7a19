"""How long work tells whoever is watching how far it has come."""

from collections.abc import Callable
from dataclasses import dataclass, field

Point = dict[str, float]
"""One place on a model's curves: `step`, and whatever was measured there."""


@dataclass(frozen=True)
class Progress:
    task: str
    done: int
    total: int
    points: list[Point] = field(default_factory=list)
    """The points of the curve that have not been reported yet."""
    steps_trained: int = 0
    """The steps computed since the last report, as opposed to found in the store."""


Watcher = Callable[[Progress], None]


def unwatched(progress: Progress) -> None:
    """The watcher that does nothing."""
