"""Checkpoints in the store, found by what a trajectory has done so far. No torch."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainers.files import digest_of, read_json, write_json
from trainers.store import Store
from trainers.training.trajectory import Trajectory

WEIGHTS_FILE = "weights.safetensors"
OPTIMISER_FILE = "optimiser.safetensors"
STATE_FILE = "state.json"

log = logging.getLogger(__name__)


class Checkpoints:
    """Where the store keeps a trajectory, given the digests of its corpus and first weights."""

    def __init__(self, trajectory: Trajectory, corpus_digest: str, start_digest: str) -> None:
        self.trajectory = trajectory
        self._prefix_name = trajectory.checkpoint_prefix(corpus_digest, start_digest)
        self.name = trajectory.name_at(self._prefix_name, trajectory.steps)
        self.model_key = f"models/{self.name}"
        """The finished model: the last weights and the curve, without the optimiser."""
        self.prefix = f"checkpoints/{self._prefix_name}"
        """Holds the checkpoints of all the trajectories that begin as this one does."""

    def key(self, step: int) -> str:
        return f"{self.prefix}/{step}-{self.trajectory.name_at(self._prefix_name, step)}"

    def stored_steps(self, names: Callable[[str], list[str]]) -> list[int]:
        """The steps that have a checkpoint, whoever wrote it. Deepest first."""
        keys = {f"{self.prefix}/{name}": int(name.partition("-")[0]) for name in names(self.prefix)}
        steps = {step for step in keys.values() if step <= self.trajectory.steps}
        return sorted((step for step in steps if self.key(step) in keys), reverse=True)


def publish_checked(
    store: Store, key: str, write: Callable[[Path], object], state: dict[str, Any]
) -> bool:
    """Publish tensor files with their digests, so that damage is noticed before it is used."""

    def write_all(folder: Path) -> None:
        write(folder)
        digests = {path.name: digest_of(path) for path in folder.iterdir()}
        write_json(folder / STATE_FILE, state | {"digests": digests})

    return store.publish(key, write_all)


def find_intact(store: Store, key: str) -> Path | None:
    """The artefact's folder. One that is damaged is named and removed, to be made again."""
    folder = store.find(key)
    if folder is None:
        return None
    try:
        digests = read_json(folder / STATE_FILE)["digests"]
        if all(digest_of(folder / name) == digest for name, digest in digests.items()):
            return folder
    except (FileNotFoundError, ValueError, KeyError):
        pass
    if store.has(key):  # or else it was only being cleaned away
        log.warning("%s/%s is damaged. It will be made again.", store.address, key)
        store.remove(key)
    return None
