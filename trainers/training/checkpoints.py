"""Checkpoints in the content-addressed store: their keys, and claims on them. No torch.

Runs that begin alike share checkpoints. A claim protects a checkpoint from the `clean` command.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from trainers.files import content_hash, file_sha256, write_json
from trainers.store import Store
from trainers.training.spec import TrainingSpec

WEIGHTS_FILE = "weights.safetensors"
OPTIMISER_FILE = "optimiser.safetensors"
STATE_FILE = "state.json"
CLAIMS_PREFIX = "claims/checkpoints"
"""The store prefix of claims, each named `<model hash>-<checkpoint name>`."""
TRACKED_PREFIX = "claims/prefixes"
"""The store prefix that lists the checkpoint prefixes whose runs all record claims."""


class Checkpoints:
    """The store keys of one training run's checkpoints and finished model.

    `original_digest` identifies the undistilled corpus, which some stages may train on instead.
    """

    def __init__(
        self,
        spec: TrainingSpec,
        corpus_digest: str,
        initial_weights_digest: str,
        original_digest: str,
    ) -> None:
        self.spec = spec
        self._original_digest = original_digest
        self._prefix_hash = spec.prefix_hash(corpus_digest, initial_weights_digest)
        self.name = self._hash_at(spec.steps)
        """The hash of the finished model."""
        self.model_key = f"models/{self.name}"
        """The key of the finished model: its weights and curve, without optimiser state."""
        self.prefix = f"checkpoints/{self._prefix_hash}"
        """The key prefix of the checkpoints of all runs that begin as this one does."""

    def key(self, step: int) -> str:
        return f"{self.prefix}/{step}-{self._hash_at(step)}"

    def _hash_at(self, step: int) -> str:
        """Return the hash of the weights at `step`, covering each corpus trained on by then."""
        weights_hash = self.spec.hash_at(self._prefix_hash, step)
        if self.spec.schedule.prefix(step).uses_targets("original"):
            return content_hash(weights_hash, self._original_digest)
        return weights_hash

    def stored_steps(self, list_names: Callable[[str], list[str]]) -> list[int]:
        """Return this run's steps that have a checkpoint, whichever run wrote it, latest first.

        `list_names` lists the store's entries under a prefix.
        """
        step_by_key = {
            f"{self.prefix}/{name}": int(name.partition("-")[0]) for name in list_names(self.prefix)
        }
        steps = {step for step in step_by_key.values() if step <= self.spec.steps}
        return sorted((step for step in steps if self.key(step) in step_by_key), reverse=True)


def publish_weights(
    store: Store, key: str, write: Callable[[Path], object], state: dict[str, Any]
) -> bool:
    """Store the files that `write` creates, plus `state`. Return False if the key already exists.

    The weights' SHA-256 is added to the state, since artefacts derived from them are keyed by it.
    """

    def write_all(folder: Path) -> None:
        write(folder)
        digests = {WEIGHTS_FILE: file_sha256(folder / WEIGHTS_FILE)}
        write_json(folder / STATE_FILE, state | {"digests": digests})

    return store.publish(key, write_all)


@dataclass
class Claims:
    """Records of the checkpoints that one run would resume from, so that `clean` leaves them.

    Unlike a lease, which ends with its process, a claim lasts until the run's model exists.
    """

    store: Store
    checkpoints: Checkpoints

    def track_prefix(self) -> None:
        """Mark the run's checkpoint prefix as covered by claims, if it is still empty.

        Checkpoints from a release without claims may belong to any run, so they stay untracked.
        """
        prefix = self.checkpoints.prefix
        if not self.store.names(prefix):
            self._write_marker(f"{TRACKED_PREFIX}/{_basename(prefix)}")

    def add(self, step: int) -> None:
        self._write_marker(self._claim_key(self.checkpoints.name, step))

    def add_for_average(self, saved_steps: set[int]) -> None:
        """Claim the last few saved checkpoints until the averaged model exists.

        Without them, checkpoint averaging would have to train the whole model again.
        """
        spec = self.checkpoints.spec
        last, *earlier = spec.averaging_steps(spec.steps)
        steps = list(takewhile(lambda step: step in saved_steps, earlier))
        # This must match the hash in `Average.key`.
        average_hash = content_hash(self.checkpoints.model_key, [last, *steps])
        for step in steps:
            self._write_marker(self._claim_key(average_hash, step))

    def release(self, step: int) -> None:
        self.store.remove(self._claim_key(self.checkpoints.name, step))

    def release_all(self) -> None:
        for name in self.store.names(CLAIMS_PREFIX):
            if name.startswith(f"{self.checkpoints.name}-"):
                self.store.remove(f"{CLAIMS_PREFIX}/{name}")

    def _claim_key(self, model_hash: str, step: int) -> str:
        return f"{CLAIMS_PREFIX}/{model_hash}-{_basename(self.checkpoints.key(step))}"

    def _write_marker(self, key: str) -> None:
        self.store.record(key, lambda: True)


def filter_unclaimed(store: Store, keys: list[str]) -> list[str]:
    """Return the checkpoint keys that no unfinished run has claimed."""
    models = set(store.names("models"))
    claims = (name.partition("-") for name in store.names(CLAIMS_PREFIX))
    claimed = {checkpoint for model, _, checkpoint in claims if model not in models}
    return [key for key in keys if _basename(key) not in claimed]


def filter_tracked(store: Store, keys: list[str]) -> list[str]:
    """Return the checkpoint keys under tracked prefixes, where runs claim all that they need."""
    prefixes = set(store.names(TRACKED_PREFIX))
    return [key for key in keys if key.split("/")[1] in prefixes]


def _basename(key: str) -> str:
    return key.rpartition("/")[2]
