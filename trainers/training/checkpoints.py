"""Checkpoints in the store: their keys, and the claims that keep `clean` from them. No torch."""

from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

from trainers.files import content_hash, file_sha256, write_json
from trainers.store import Store
from trainers.training.spec import TrainingSpec

WEIGHTS_FILE = "weights.safetensors"
OPTIMISER_FILE = "optimiser.safetensors"
STATE_FILE = "state.json"
CLAIMS, TRACKED = "claims/checkpoints", "claims/prefixes"


class Checkpoints:
    """Where the store keeps a training_spec, given the digests of its corpus and first weights."""

    def __init__(
        self, training_spec: TrainingSpec, corpus_digest: str, start_digest: str, original: str = ""
    ) -> None:
        """`original` is the digest of the corpus that stages with those targets learn."""
        self.training_spec, self._original = training_spec, original
        self._prefix_name = training_spec.checkpoint_prefix(corpus_digest, start_digest)
        self.name = self._name_at(training_spec.steps)
        self.model_key = f"models/{self.name}"
        """The finished model: the last weights and the curve, without the optimiser."""
        self.prefix = f"checkpoints/{self._prefix_name}"
        """Holds the checkpoints of all the training_specs that begin as this one does."""

    def key(self, step: int) -> str:
        return f"{self.prefix}/{step}-{self._name_at(step)}"

    def _name_at(self, step: int) -> str:
        name = self.training_spec.hash_at(self._prefix_name, step)
        has_learnt_it = self.training_spec.schedule.prefix(step).uses_targets("original")
        return content_hash(name, self._original) if has_learnt_it else name

    def stored_steps(self, names: Callable[[str], list[str]]) -> list[int]:
        """The steps that have a checkpoint, whoever wrote it. Deepest first."""
        keys = {f"{self.prefix}/{name}": int(name.partition("-")[0]) for name in names(self.prefix)}
        steps = {step for step in keys.values() if step <= self.training_spec.steps}
        return sorted((step for step in steps if self.key(step) in keys), reverse=True)


def publish_weights(
    store: Store, key: str, write: Callable[[Path], object], state: dict[str, Any]
) -> bool:
    """The state has the weights' digest, by which all that is made from them is named."""

    def write_all(folder: Path) -> None:
        write(folder)
        digests = {WEIGHTS_FILE: file_sha256(folder / WEIGHTS_FILE)}
        write_json(folder / STATE_FILE, state | {"digests": digests})

    return store.publish(key, write_all)


class Claims:
    """Records of the checkpoints that one run would resume from, so that `clean` leaves them.

    A lease ends with its process. A claim is kept in the store, and holds until its model exists.
    """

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
        training_spec = self._checkpoints.training_spec
        last, *earlier = training_spec.last_steps(training_spec.steps)
        steps = list(takewhile(kept.__contains__, earlier))
        # The name that `Average.key` gives it.
        average = content_hash(self._checkpoints.model_key, [last, *steps])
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


def filter_unclaimed(store: Store, keys: list[str]) -> list[str]:
    """Those of these checkpoints that no unfinished run has claimed."""
    models = set(store.names("models"))
    claims = (name.partition("-") for name in store.names(CLAIMS))
    claimed = {checkpoint for model, _, checkpoint in claims if model not in models}
    return [key for key in keys if _name(key) not in claimed]


def filter_tracked(store: Store, keys: list[str]) -> list[str]:
    """Those of these checkpoints that a run would have claimed if it needed them."""
    prefixes = set(store.names(TRACKED))
    return [key for key in keys if key.split("/")[1] in prefixes]


def _name(key: str) -> str:
    return key.rpartition("/")[2]
