"""Garbage collection of a store's intermediate files: checkpoints, distilled parts and drafts.

Models, corpora, scores and study records are never removed. A running process holds a lease on the
key prefixes that it works under, and a stopped run has a claim on the checkpoints that it would
resume from.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from curriculum_search.space.sample import Sample
from trainers.store import Store
from trainers.training.checkpoints import Checkpoints, Claims, filter_tracked, filter_unclaimed


def prune_checkpoints(
    store: Store, checkpoints: Checkpoints, finished: Sample, pending: Iterable[Sample]
) -> None:
    """Remove the checkpoints of a `finished` sample that no other run needs.

    A checkpoint is kept if a `pending` sample would train on from it or average it, or if a stopped
    run has claimed it.
    """
    stored_steps = checkpoints.stored_steps(store.names)
    branch_steps = {
        step for sample in pending for step in sample.checkpoint_steps_needed_from(finished)
    }
    needed_steps = {
        max((step for step in stored_steps if step <= branch_step), default=0)
        for branch_step in branch_steps
    }
    Claims(store, checkpoints).release_all()  # a failed trial never gets its model
    unneeded_keys = [checkpoints.key(step) for step in set(stored_steps) - needed_steps]
    for key in filter_unclaimed(store, unneeded_keys):
        store.remove(key)


@dataclass(frozen=True)
class DiskUsage:
    """The space that one kind of artefact takes in a store, and how much of it can be freed."""

    kind: str
    """The store's top-level folder, such as `checkpoints`."""
    size: int
    """The total size in bytes."""
    reclaimable_keys: list[str]
    reclaimable_bytes: int
    resumable_bytes: int
    """The bytes that are kept only for stopped runs to resume from."""


def disk_usage(store: Store, keep_resumable: bool = True) -> list[DiskUsage]:
    """Return the disk usage of each kind of artefact in a store.

    What a running process has leased is never reclaimable. With `keep_resumable`, nor is what a
    stopped run needs to resume.
    """
    leased = store.leased_keys()
    removable_prefixes = {
        "checkpoints": [f"checkpoints/{name}" for name in store.names("checkpoints")],
        "distilled-parts": ["distilled-parts"],
        "drafts": ["drafts"],
    }
    usages = []
    for kind in store.names(""):
        prefixes = [prefix for prefix in removable_prefixes.get(kind, []) if prefix not in leased]
        keys = [f"{prefix}/{name}" for prefix in prefixes for name in store.names(prefix)]
        reclaimable = _not_needed_to_resume(store, kind, keys, leased) if keep_resumable else keys
        sizes = {key: store.size(key) for key in keys}
        reclaimable_bytes = sum(sizes[key] for key in reclaimable)
        resumable_bytes = sum(sizes.values()) - reclaimable_bytes
        size = store.size(kind)
        if size:
            usages.append(DiskUsage(kind, size, reclaimable, reclaimable_bytes, resumable_bytes))
    return usages


def _not_needed_to_resume(store: Store, kind: str, keys: list[str], leased: set[str]) -> list[str]:
    """Return those of `keys`, all of one kind of artefact, that no stopped run needs to resume."""
    if kind == "checkpoints":
        # A stopped study's queued trials have claimed nothing yet, and may start from any of them.
        if _has_stopped_study(store, leased):
            return []
        return filter_unclaimed(store, filter_tracked(store, keys))
    if kind == "distilled-parts":
        # The part `NAME-INDEX` is redundant once the whole corpus `NAME` is stored.
        merged = {f"{kind}/{name}" for name in store.names("distilled")}
        return [key for key in keys if key.rpartition("-")[0] in merged]
    return keys


def _has_stopped_study(store: Store, leased: set[str]) -> bool:
    """Return whether a study that no process has leased has a trial without an outcome."""
    study_keys = {f"studies/{name}" for name in store.names("studies")} - leased
    return any(
        set(store.names(f"{key}/trials")) - set(store.names(f"{key}/outcomes"))
        for key in study_keys
    )
