"""Checkpoints in the store, found by what a trajectory has done so far. No torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainers.files import digest_of, name_of, write_json
from trainers.store import Store
from trainers.training.trajectory import Trajectory

WEIGHTS_FILE = "weights.safetensors"
OPTIMISER_FILE = "optimiser.safetensors"
STATE_FILE = "state.json"


class Checkpoints:
    """Where the store keeps a trajectory, given the digests of its corpus and first weights."""

    def __init__(
        self, trajectory: Trajectory, corpus_digest: str, start_digest: str, original: str = ""
    ) -> None:
        """`original` is the digest of the corpus that stages with those targets learn."""
        self.trajectory, self._original = trajectory, original
        self._prefix_name = trajectory.checkpoint_prefix(corpus_digest, start_digest)
        self.name = self._name_at(trajectory.steps)
        self.model_key = f"models/{self.name}"
        """The finished model: the last weights and the curve, without the optimiser."""
        self.prefix = f"checkpoints/{self._prefix_name}"
        """Holds the checkpoints of all the trajectories that begin as this one does."""

    def key(self, step: int) -> str:
        return f"{self.prefix}/{step}-{self._name_at(step)}"

    def _name_at(self, step: int) -> str:
        name = self.trajectory.name_at(self._prefix_name, step)
        has_learnt_it = self.trajectory.schedule.prefix(step).learns("original")
        return name_of(name, self._original) if has_learnt_it else name

    def stored_steps(self, names: Callable[[str], list[str]]) -> list[int]:
        """The steps that have a checkpoint, whoever wrote it. Deepest first."""
        keys = {f"{self.prefix}/{name}": int(name.partition("-")[0]) for name in names(self.prefix)}
        steps = {step for step in keys.values() if step <= self.trajectory.steps}
        return sorted((step for step in steps if self.key(step) in keys), reverse=True)


def publish_weights(
    store: Store, key: str, write: Callable[[Path], object], state: dict[str, Any]
) -> bool:
    """The state has the weights' digest, by which all that is made from them is named."""

    def write_all(folder: Path) -> None:
        write(folder)
        digests = {WEIGHTS_FILE: digest_of(folder / WEIGHTS_FILE)}
        write_json(folder / STATE_FILE, state | {"digests": digests})

    return store.publish(key, write_all)
