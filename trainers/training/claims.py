"""Which checkpoints the unfinished runs would resume from, so that `clean` leaves them. No torch.

A lease ends with its process. A claim is a record in the store, and holds until its model exists.
"""

from itertools import takewhile

from trainers.files import name_of
from trainers.store import Store
from trainers.training.checkpoints import Checkpoints

CLAIMS, TRACKED = "claims/checkpoints", "claims/prefixes"


class Claims:
    """One run's."""

    def __init__(self, store: Store, checkpoints: Checkpoints) -> None:
        self._store, self._checkpoints = store, checkpoints

    def begin(self) -> None:
        """Checkpoints from before there were claims may be anyone's, so their prefix is not
        tracked."""
        if not self._store.names(prefix := self._checkpoints.prefix):
            self._add(f"{TRACKED}/{_name(prefix)}")

    def add(self, step: int) -> None:
        self._add(self._key(self._checkpoints.name, step))

    def add_for_average(self, kept: set[int]) -> None:
        """Without the last few checkpoints, an average would train the whole model again."""
        trajectory = self._checkpoints.trajectory
        last, *earlier = trajectory.last_steps(trajectory.steps)
        steps = list(takewhile(kept.__contains__, earlier))
        # The name that `Average.key` gives it.
        average = name_of(self._checkpoints.model_key, [last, *steps])
        for step in steps:
            self._add(self._key(average, step))

    def release(self, step: int) -> None:
        self._store.remove(self._key(self._checkpoints.name, step))

    def release_all(self) -> None:
        for name in self._store.names(CLAIMS):
            if name.startswith(f"{self._checkpoints.name}-"):
                self._store.remove(f"{CLAIMS}/{name}")

    def _key(self, model: str, step: int) -> str:
        return f"{CLAIMS}/{model}-{_name(self._checkpoints.key(step))}"

    def _add(self, key: str) -> None:
        self._store.record(key, lambda: True)


def unclaimed(store: Store, keys: list[str]) -> list[str]:
    """Those of these checkpoints that no unfinished run has claimed."""
    models = set(store.names("models"))
    claims = (name.partition("-") for name in store.names(CLAIMS))
    claimed = {checkpoint for model, _, checkpoint in claims if model not in models}
    return [key for key in keys if _name(key) not in claimed]


def tracked(store: Store, keys: list[str]) -> list[str]:
    """Those of these checkpoints that a run would have claimed if it needed them."""
    prefixes = set(store.names(TRACKED))
    return [key for key in keys if key.split("/")[1] in prefixes]


def _name(key: str) -> str:
    return key.rpartition("/")[2]
